"""Instruction selection, steered by nothing but the meanings in the ISA file."""

from backend.select.floats import check_floats
from backend.select.selection import select
from backend.select.toolbox import Toolbox

__all__ = ["Toolbox", "check_floats", "select"]
