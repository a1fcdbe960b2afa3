"""Transformations of the IR. Each takes a kernel and returns one with the same meaning."""
