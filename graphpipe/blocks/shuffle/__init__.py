"""The files that records travel in between tasks."""
