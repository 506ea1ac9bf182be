"""Open a run without Spark or Java."""
