"""CompositionSets: one composition for each namespace or item, made by the shard that will own it."""
