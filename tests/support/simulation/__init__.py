"""The real drivers, coordinators and shards, in virtual time, on a hostile network.

Only what lies outside a process is modelled: the clock, the Leases, the runtime and the engine's work.
"""
