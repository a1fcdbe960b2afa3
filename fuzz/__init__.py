"""Fuzzers for kc: `python -m fuzz --help`. They are not installed with it."""
