"""Modulo scheduling, placement and routing of a data-flow graph on a mesh, all in one search."""
