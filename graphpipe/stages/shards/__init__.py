"""The shard format: its writers and its check."""
