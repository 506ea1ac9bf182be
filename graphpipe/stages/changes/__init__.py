"""Read only what changed since the previous run, and merge it with that run's shards."""
