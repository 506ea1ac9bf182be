"""Make mini-batches."""
