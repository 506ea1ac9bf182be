"""Degrees, skew statistics and salted joins."""
