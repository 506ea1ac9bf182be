"""Improve an assignment, and keep it within the limits."""
