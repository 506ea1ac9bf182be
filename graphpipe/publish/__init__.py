"""Delta tables, the identity of a run, and publishing it."""
