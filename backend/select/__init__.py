"""Instruction selection, steered by nothing but the meanings in the ISA file."""

from backend.select.float_support import check_floats
from backend.select.instr_builder import Toolbox
from backend.select.selection import select

__all__ = ["Toolbox", "check_floats", "select"]
