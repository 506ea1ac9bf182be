"""Read and write files anywhere."""
