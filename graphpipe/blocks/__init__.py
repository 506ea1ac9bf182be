"""Steps over blocks of NumPy arrays, run in this process or as Spark tasks."""
