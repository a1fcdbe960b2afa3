"""Refuses `f32` arithmetic on a machine that has none, before any time is spent on the kernel."""

from __future__ import annotations

from backend.select.repertoire import repertoire_of
from isa.load import builtin_names, load_machine
from isa.model import Machine
from lang.diagnostics import Diagnostic
from lang.middle.dead import pruned
from lang.middle.ir import Kernel, Op, walk
from lang.middle.opcodes import OPCODES

_FLOATING = {opcode.name for opcode in OPCODES.values() if "f" in opcode.takes + opcode.gives}


def check_floats(kernel: Kernel, machine: Machine) -> None:
    """Only moving `f32` values about is allowed anywhere, since they travel as their bits."""
    if _has_floats(machine):
        return
    spans = [
        node.span for node in walk(pruned(kernel).body) if isinstance(node, Op) and node.opcode in _FLOATING
    ]
    if spans:
        able = ", ".join(name for name in builtin_names() if _has_floats(load_machine(name)))
        first = min(spans, key=lambda span: (span.line, span.column))
        raise Diagnostic(f"`{machine.name}` has no floating point", first, f"these targets have it: {able}")


def _has_floats(machine: Machine) -> bool:
    return any(opcode in _FLOATING for opcode, _ in repertoire_of(machine).computations)
