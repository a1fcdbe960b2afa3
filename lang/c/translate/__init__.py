"""Translates C's syntax to `lang.c.tree`: calls are inlined, and a pointer becomes an array and an index."""
