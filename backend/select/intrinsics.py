"""A vector instruction as the schedulers see it: how long it holds its unit, and what it waits for.

The hardware stalls where a schedule is too hopeful, so only the order that these edges give is a matter of
being right. Their delays are what makes transfers overlap computation.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from attrs import evolve, frozen

from backend.mir import Access, MemoryEdge
from isa.model import Instruction, Machine, UnitUse
from lang.middle.algebra import constant_int
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.distance import dependence_distance
from lang.middle.ir import Array, Intrinsic, Load, Loop, Node, Place, Store, Value

LONGEST = 128  # cycles of one instruction that a schedule plans for; the rest are stalls


@frozen
class Wait:
    source: Node
    sink: Node
    distance: int
    proven: bool
    delay: int


@frozen
class _Touch:
    node: Node
    order: int
    writes: bool
    start: Polynomial
    length: int | None
    hull: tuple[int, int] | None  # all the elements that it could reach in any iteration
    alternates: bool  # consecutive iterations touch different elements


def timed(bulk: Intrinsic, machine: Machine) -> Instruction:
    """The instruction, with the reservation table that it has on these operands."""
    instruction = machine.instructions[bulk.opcode]
    held = tuple(UnitUse(bulk.unit, cycle) for cycle in range(1, min(bulk.busy, LONGEST)))
    return evolve(instruction, reservations=tuple(table + held for table in instruction.reservations))


def access_of(bulk: Intrinsic) -> Access:
    target, *sources = (region.place.array for region in bulk.regions)
    return Access(target, True, tuple(sources), _delay(bulk, writes=True))


def memory_edges(found: Iterable[Wait], accesses: Mapping[Any, Access]) -> Iterator[MemoryEdge]:
    for wait in found:
        if wait.source in accesses and wait.sink in accesses:
            yield MemoryEdge(
                accesses[wait.source], accesses[wait.sink], wait.distance, wait.proven, wait.delay
            )


def waits(nodes: Sequence[Node], affine: AffineAnalysis, loop: Loop | None) -> Iterator[Wait]:
    """The dependences of the vector instructions in a straight run, or in an innermost loop's body."""
    if not any(isinstance(node, Intrinsic) for node in nodes):
        return
    touches: defaultdict[Array, list[_Touch]] = defaultdict(list)
    for order, node in enumerate(nodes):
        for place, length, writes in _places(node):
            touches[place.array].append(_touch(node, order, writes, place, length, affine, loop))
    for some in touches.values():
        for a, b in product(some, repeat=2):
            related = (a.writes or b.writes) and (
                isinstance(a.node, Intrinsic) or isinstance(b.node, Intrinsic)
            )
            if related and (a.order < b.order or loop) and (found := _meeting(a, b, affine, loop)):
                yield Wait(a.node, b.node, *found, _delay(a.node, a.writes))


def _places(node: Node) -> list[tuple[Place, int | None, bool]]:
    if isinstance(node, Intrinsic):
        return [(region.place, region.length, k == 0) for k, region in enumerate(node.regions)]
    return [(node.place, 1, isinstance(node, Store))] if isinstance(node, Load | Store) else []


def _touch(
    node: Node,
    order: int,
    writes: bool,
    place: Place,
    length: int | None,
    affine: AffineAnalysis,
    loop: Loop | None,
) -> _Touch:
    start = affine.address(place)
    low = high = start.offset
    alternates = False
    for monomial, factor in start.symbolic.terms:
        turns = _turns(monomial[0], affine, loop)
        ends = turns or (affine.ranges(monomial[0]).low, affine.ranges(monomial[0]).high)
        if len(monomial) > 1 or length is None:
            return _Touch(node, order, writes, start, length, None, False)
        low, high = low + min(factor * end for end in ends), high + max(factor * end for end in ends)
        alternates = bool(turns) and len(start.variables) == 1 and abs(factor * (ends[0] - ends[1])) >= length
    hull = (low, high + length) if length and high - low < 2**31 else None
    return _Touch(node, order, writes, start, length, hull, alternates)


def _turns(value: Value, affine: AffineAnalysis, loop: Loop | None) -> tuple[int, int] | None:
    """The two constants that a carried value takes in turn, as the address of a doubled buffer does."""
    for carried in loop.carried if loop else ():
        if carried.value is value and (first := constant_int(carried.init)) is not None:
            total = (affine(carried.next) + Polynomial.of(value)).constant
            return None if total is None else (first, total - first)
    return None


def _meeting(a: _Touch, b: _Touch, affine: AffineAnalysis, loop: Loop | None) -> tuple[int, bool] | None:
    """The fewest iterations after which `b` may touch what `a` did, and whether it surely does."""
    least = int(a.order >= b.order)
    if a.hull and b.hull and (a.hull[1] <= b.hull[0] or b.hull[1] <= a.hull[0]):
        return None
    gap = (b.start - a.start).constant
    if gap is None or a.length is None or b.length is None:
        return least, False
    if a.alternates and b.alternates and gap == 0:
        return 2 * least, True
    linear = affine.linear(a.start, loop) if loop else None
    stride = 0 if loop is None else linear[1].constant if linear else None
    if stride is None:
        return (0, True) if least == 0 and -b.length < gap < a.length else (1, False)
    distance = dependence_distance(
        gap=gap, stride=stride, source_size=a.length, sink_size=b.length, least=least
    )
    return None if distance is None else (distance, True)


def _delay(node: Node, writes: bool) -> int:
    if not isinstance(node, Intrinsic):
        return int(writes)
    return min(node.busy, LONGEST) + node.latency * writes
