"""Modulo scheduling of bare dependence graphs. Nothing here knows a machine or an instruction.

`search.modulo_schedule` is the entry point for loops, and `list_scheduler.list_schedule` for other code.
"""
