"""Fetch rows by global id."""
