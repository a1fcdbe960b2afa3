"""Instruction selection, steered by nothing but the meanings in the ISA file."""

from backend.select.selection import select
from backend.select.toolbox import Toolbox

__all__ = ["Toolbox", "select"]
