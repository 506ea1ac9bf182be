"""A class for each kind of store."""
