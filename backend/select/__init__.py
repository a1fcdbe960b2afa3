"""Instruction selection, steered by nothing but the meanings in the ISA file."""

from backend.select.float_support import check_floats
from backend.select.hardware_loops import HardwareLoops
from backend.select.instr_builder import InstrBuilder
from backend.select.selection import select_instructions

__all__ = ["HardwareLoops", "InstrBuilder", "check_floats", "select_instructions"]
