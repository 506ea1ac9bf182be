"""The package's version. Every fingerprint covers it."""

__version__ = "0.3.0"
