"""Partition the coarsest level, on the driver."""
