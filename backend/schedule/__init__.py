"""Modulo scheduling of bare dependence graphs. Nothing here knows a machine or an instruction."""
