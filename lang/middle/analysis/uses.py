"""Finds who reads each value: how many readers it has, and which nodes lead to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lang.middle import ir
from lang.middle.ir import Body, Node, Operand, Value


def use_counts(body: Body, *also: Operand | None) -> dict[Value, int]:
    """Return how often each value is read, at any depth or in `also`. A value that is never read gives 0."""
    counts: defaultdict[Value, int] = defaultdict(int)
    for operand in (*also, *ir.all_operands(body)):
        if isinstance(operand, Value):
            counts[operand] += 1
    return counts


def free_operands(node: Node) -> list[Operand]:
    """Return what a node, with all that it holds, reads from outside itself."""
    if not ir.child_bodies(node):
        return list(ir.operands(node))
    own = {value for each in ir.walk((node,)) for value in (*ir.block_arguments(each), *ir.results(each))}
    return [operand for operand in ir.all_operands((node,)) if operand not in own]


def backward_slice(nodes: Sequence[Node], wanted: Iterable[Operand]) -> Body:
    """Return, in their order, those of the nodes that the wanted values come from."""
    needed = set(wanted)
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(ir.results(node)):
            kept.append(node)
            needed.update(free_operands(node))
    return tuple(reversed(kept))


def arithmetic_behind(body: Body, operands: Iterable[Operand]) -> set[Operand]:
    """Return the operands, with all from which operations and loops' variables alone lead to them."""
    sources: dict[Operand, Sequence[Operand]] = {}
    for node in ir.walk(body):
        if isinstance(node, ir.Op):
            sources[node.result] = node.args
        elif isinstance(node, ir.Loop):
            for carried in node.carried:
                sources[carried.value] = (carried.init, carried.next)
                sources[carried.result] = (carried.value,)
    pending, found = list(operands), set()
    while pending:
        operand = pending.pop()
        if operand not in found:
            found.add(operand)
            pending += sources.get(operand, ())
    return found
