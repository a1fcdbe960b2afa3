"""Widens tables of bytes, on a machine that loads several elements at once only if they are wider."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from backend.select.instr_info import instr_info_of
from isa.model import Machine
from lang.middle import ir
from lang.middle.ir import Array, Kernel, Load
from lang.middle.transforms.replace_arrays import replace_arrays
from lang.signature import Element, Role


def widest_loaded(machine: Machine) -> Element | None:
    """Return the integer element of which one instruction loads the most, if any loads several."""
    wide = [kind for kind in instr_info_of(machine).accesses if kind.lanes > 1 and not kind.store]
    signed = [kind for kind in wide if kind.element in (Element.I16, Element.I32)]
    return max(signed, key=lambda kind: kind.lanes).element if signed else None


def widen_tables(kernel: Kernel, machine: Machine, loops: Iterable[ir.Loop]) -> Kernel:
    """Return the kernel with wider elements in the tables that the innermost of these loops read."""
    element = widest_loaded(machine)
    if element is None:
        return kernel
    widened: dict[Array, Array] = {}
    for loop in filter(ir.is_innermost, loops):
        for array in (node.place.array for node in loop.body if isinstance(node, Load)):
            if array.role is Role.TABLE and array.element.size < element.size:
                widened[array] = evolve(array, element=element)
    for node in ir.walk(kernel.body):
        for array in _read_as_memory(node):
            widened.pop(array, None)
    return replace_arrays(kernel, widened)


def _read_as_memory(node: ir.Node) -> list[Array]:
    """Return the arrays of which a node takes several elements, and so depends on their size."""
    if isinstance(node, ir.Intrinsic):
        return [region.place.array for region in node.regions]
    if isinstance(node, Load) and node.result.type.lanes > 1:
        return [node.place.array]
    return []
