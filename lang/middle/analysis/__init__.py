"""Analyses of the IR. Each answers questions about a kernel, and changes nothing."""
