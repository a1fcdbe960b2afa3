"""Gives a kernel a key that another shares exactly when it is the same code, up to the identity of values.

Values are numbered in the order in which a walk meets them, as in LLVM's `FunctionComparator`. The variable
that each value holds and the notes on each loop are part of the key, because they reach the listing.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from lang.middle import ir


def structural_key(kernel: ir.Kernel) -> Hashable:
    """Return the key. It is meant for comparing versions of one kernel, so it knows arrays by name."""
    numbers: dict[ir.Value, Hashable] = {value: name for name, value in kernel.scalars.items()}

    def number(operands: Iterable[ir.Operand]) -> tuple[Hashable, ...]:
        numbered: list[Hashable] = []
        for operand in operands:
            if isinstance(operand, ir.Value):
                if operand not in numbers:
                    numbers[operand] = (len(numbers), operand.variable)
                numbered.append(numbers[operand])
            else:
                numbered.append(operand)
        return tuple(numbered)

    nodes: list[Hashable] = []
    for node in ir.walk(kernel.body):
        defined = number((*ir.block_arguments(node), *ir.results(node)))
        lengths = tuple(map(len, ir.child_bodies(node)))
        nodes.append((type(node).__name__, _attributes(node), defined, number(ir.operands(node)), lengths))
    result = None if kernel.result is None else number([kernel.result])
    return tuple(nodes), result


def _attributes(node: ir.Node) -> Hashable:
    """Return what distinguishes a node from another of its class, besides its values and its bodies."""
    if isinstance(node, ir.Op):
        return node.opcode
    if isinstance(node, ir.Load | ir.Store):
        return node.place.array.name, node.place.array.element, node.place.array.ways
    if isinstance(node, ir.Loop):
        return node.span.line, node.info.is_remainder, node.info.lanes, node.info.notes
    if isinstance(node, ir.Intrinsic):
        return node.opcode, tuple(region.place.array.name for region in node.regions)
    return None
