"""Turn edge and vertex lists into Delta tables."""
