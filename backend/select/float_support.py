"""Refuses `f32` arithmetic on a machine that has none, before any time is spent on the kernel."""

from __future__ import annotations

from backend.select.instr_info import instr_info_of
from isa.load import builtin_names, load_machine
from isa.model import Machine
from lang.diagnostics import Diagnostic
from lang.middle.ir import Kernel, Op, walk
from lang.middle.opcodes import OPCODES
from lang.middle.transforms.dead_code import eliminate_dead_code

_FLOAT_OPCODES = {opcode.name for opcode in OPCODES.values() if "f" in opcode.takes + opcode.gives}


def check_floats(kernel: Kernel, machine: Machine) -> None:
    """Raise an error for arithmetic that the machine lacks. Any machine can move an `f32`, as its bits."""
    if _has_floats(machine):
        return
    floating = [
        node
        for node in walk(eliminate_dead_code(kernel).body)
        if isinstance(node, Op) and node.opcode in _FLOAT_OPCODES
    ]
    if floating:
        capable = ", ".join(name for name in builtin_names() if _has_floats(load_machine(name)))
        first = min((op.span for op in floating), key=lambda span: (span.line, span.column))
        raise Diagnostic(
            f"`{machine.name}` has no floating point", first, f"these targets have it: {capable}"
        )


def _has_floats(machine: Machine) -> bool:
    return any(opcode in _FLOAT_OPCODES for opcode, _ in instr_info_of(machine).computations)
