"""From a reason to synthesize to output that is stored."""
