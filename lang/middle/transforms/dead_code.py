"""Removes what no store and no result depends on: operations, loads, carried values, loops and arrays.

Marks from uses back to definitions (Cytron et al., 1991), so a variable that only feeds itself goes too.
The values that remain keep their identity.
"""

from __future__ import annotations

from collections import defaultdict

from attrs import evolve

from lang.middle import ir
from lang.middle.ir import (
    Array,
    Body,
    Fence,
    If,
    Intrinsic,
    Kernel,
    Load,
    Loop,
    MachineOp,
    Node,
    Op,
    Operand,
    Store,
)
from lang.signature import Role

_Item = Operand | Node | Array | None  # anything that can be live; None always is
_Needs = defaultdict[_Item, list[_Item]]  # what each item keeps alive


def eliminate_dead_code(kernel: Kernel) -> Kernel:
    """Return the kernel without whatever cannot affect its parameters or its result."""
    needs: _Needs = defaultdict(list)
    _record_needs(kernel.body, None, needs)
    for array, address in kernel.addresses.items():
        needs[address].append(array)
    parameters = [array for array in kernel.arrays if array.role not in (Role.LOCAL, Role.TABLE)]
    pending: list[_Item] = [None, *kernel.outputs, *parameters]
    live: set[_Item] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    arrays = tuple(array for array in kernel.arrays if array in live)
    addresses = {array: address for array, address in kernel.addresses.items() if array in live}
    return evolve(kernel, body=_sweep(kernel.body, live), arrays=arrays, addresses=addresses)


def _record_needs(body: Body, parent: Loop | If | None, needs: _Needs) -> None:
    """Record what each node and value of the body keeps alive. `parent` is the node whose body it is."""
    for node in body:
        if isinstance(node, Loop):
            needs[node] += (parent, node.count, node.keep_going)
            for carried in node.carried:
                needs[carried.result].append(carried.value)
                needs[carried.value] += (node, carried.init, carried.next)
            _record_needs(node.body, node, needs)
        elif isinstance(node, If):
            needs[node] += (parent, node.condition)
            for merged in node.merged:
                needs[merged.result] += (node, merged.before, merged.inside)
            _record_needs(node.body, node, needs)
        elif isinstance(node, Store):
            needs[node.place.array].append(node)
            needs[node] += (parent, *ir.operands(node))
        elif isinstance(node, Fence):
            needs[None].append(node)
            needs[node] += (parent, *ir.operands(node))
            if isinstance(node, Intrinsic):
                needs[node] += (region.place.array for region in node.regions)
        elif isinstance(node, MachineOp):
            needs[node] += ir.operands(node)
            for result in node.results:
                needs[result].append(node)
        else:
            needs[node.result] += ir.operands(node)
            if isinstance(node, Load):
                needs[node.result].append(node.place.array)


def _sweep(body: Body, live: set[_Item]) -> Body:
    """Return the body with only its live nodes and variables."""
    kept: list[Node] = []
    for node in body:
        if isinstance(node, (Op, Load)):
            if node.result in live:
                kept.append(node)
        elif node in live:
            if isinstance(node, Loop):
                node = evolve(
                    node, carried=tuple(carried for carried in node.carried if carried.value in live)
                )
            elif isinstance(node, If):
                node = evolve(node, merged=tuple(merged for merged in node.merged if merged.result in live))
            kept.append(ir.map_bodies(node, lambda child: _sweep(child, live)))
    return tuple(kept)
