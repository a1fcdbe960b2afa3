"""Removes what no store and no result depends on: operations, loads, carried values, loops and arrays.

Marks from uses back to definitions (Cytron et al., 1991), so a variable that only feeds itself goes too.
The values that remain keep their identity.
"""

from __future__ import annotations

from collections import defaultdict

from attrs import evolve

from lang.middle.ir import (
    Array,
    Body,
    Fence,
    Intrinsic,
    Kernel,
    Load,
    Loop,
    Node,
    Operand,
    Store,
    Value,
    operands,
    walk,
)
from lang.signature import Role

_Item = Operand | Node | Array | None  # None is always live


def eliminate_dead_code(kernel: Kernel) -> Kernel:
    needs: defaultdict[_Item, list[_Item]] = defaultdict(list)
    _link(kernel.body, None, needs)
    parameters = [array for array in kernel.arrays if array.role not in (Role.LOCAL, Role.TABLE)]
    pending: list[_Item] = [None, kernel.result, *parameters]
    live: set[_Item] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    arrays = tuple(array for array in kernel.arrays if array in live)
    return evolve(kernel, body=_kept(kernel.body, live), arrays=arrays)


def use_counts(body: Body, *also: Operand | None) -> dict[Value, int]:
    """How often each value is read, at any depth. Reading one that is never read gives 0."""
    counts: defaultdict[Value, int] = defaultdict(int)
    for operand in (*also, *(operand for node in walk(body) for operand in operands(node))):
        if isinstance(operand, Value):
            counts[operand] += 1
    return counts


def _link(body: Body, parent: Loop | None, needs: defaultdict[_Item, list[_Item]]) -> None:
    for node in body:
        if isinstance(node, Loop):
            needs[node] += (parent, node.count, node.keep_going)
            for carried in node.carried:
                needs[carried.result].append(carried.value)
                needs[carried.value] += (node, carried.init, carried.next)
            _link(node.body, node, needs)
        elif isinstance(node, Store):
            needs[node.place.array].append(node)
            needs[node] += (parent, *operands(node))
        elif isinstance(node, Fence):
            needs[None].append(node)
            needs[node] += (parent, *operands(node))
            needs[node] += (r.place.array for r in node.regions) if isinstance(node, Intrinsic) else ()
        else:
            needs[node.result] += (*operands(node), node.place.array if isinstance(node, Load) else None)


def _kept(body: Body, live: set[_Item]) -> Body:
    kept: list[Node] = []
    for node in body:
        if (node if isinstance(node, Loop | Store | Fence) else node.result) not in live:
            continue
        if isinstance(node, Loop):
            carried = tuple(carried for carried in node.carried if carried.value in live)
            node = evolve(node, carried=carried, body=_kept(node.body, live))
        kept.append(node)
    return tuple(kept)
