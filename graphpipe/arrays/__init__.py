"""NumPy and numba helpers."""
