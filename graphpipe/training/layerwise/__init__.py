"""Run one layer over all vertices."""
