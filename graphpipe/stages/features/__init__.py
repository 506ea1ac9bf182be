"""Fit the transforms of features, and gather each vertex's attributes."""
