"""The work of each stage, in a folder of its own."""
