"""Shrink the graph, level by level."""
