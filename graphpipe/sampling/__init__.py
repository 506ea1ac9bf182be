"""Draw neighbourhoods from a run's files, and gather rows. None of it needs torch or Spark."""
