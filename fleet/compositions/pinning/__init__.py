"""What Packages and CompositionSets share: each pins its spec in a Synthesizer, whose rollouts spread it."""
