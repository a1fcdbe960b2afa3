"""Reads C with libclang, and gives the functions that a kernel reaches as `lang.c.syntax`."""
