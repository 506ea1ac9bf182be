"""Open a run, and offer the stages, each of which a job can call alone."""
