"""Compiled loops over one block: plain functions of flat arrays and a seed."""
