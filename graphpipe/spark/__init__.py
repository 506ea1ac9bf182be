"""Finding, starting and tuning Spark, and the work folder."""
