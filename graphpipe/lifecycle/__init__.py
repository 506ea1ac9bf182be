"""A run's life: attempts, gates, publishing its tables, and pruning."""
