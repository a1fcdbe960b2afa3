"""Describes an intrinsic, such as a vector instruction, to the schedulers: its timing and its dependences.

The hardware stalls where a schedule is too hopeful, so correctness needs only the order that these
dependences give. Their delays are what makes transfers overlap computation.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from attrs import evolve, frozen

from backend.mir import Access
from isa.model import Instruction, Machine, UnitUse
from lang.middle.algebra import constant_int
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.distance import dependence_distance
from lang.middle.ir import Array, Intrinsic, Load, Loop, Node, Place, Store, Value
from lang.middle.opcodes import INT_MAX

MAX_PLANNED_CYCLES = 128  # of one instruction; a schedule leaves the rest to stalls


@frozen
class IntrinsicDependence:
    """A memory dependence with an intrinsic, or the access of a run, at one end or at both."""

    source: Node
    sink: Node
    distance: int
    proven: bool
    delay: int


@frozen
class _Footprint:
    """The elements of one array that a node reads or writes."""

    node: Node
    order: int  # the node's position in its block
    writes: bool
    start: Polynomial
    length: int | None
    hull: range | None  # all the elements that it could reach in any iteration
    alternates: bool  # consecutive iterations touch different elements


def timed_instruction(intrinsic: Intrinsic, machine: Machine) -> Instruction:
    """Return an intrinsic's instruction, with the reservation table that it has on these operands."""
    instruction = machine.instructions[intrinsic.opcode]
    busy = min(intrinsic.busy, MAX_PLANNED_CYCLES)
    held = tuple(UnitUse(intrinsic.unit, cycle) for cycle in range(1, busy))
    return evolve(instruction, reservations=tuple(table + held for table in instruction.reservations))


def access_of(intrinsic: Intrinsic) -> Access:
    """Return what an intrinsic does to memory."""
    sources = tuple(region.place.array for region in intrinsic.reads)
    return Access(intrinsic.writes.place.array, True, sources, _delay(intrinsic, writes=True))


def touches_a_range(node: Node) -> bool:
    """Return whether a node reads or writes several elements, so that subscripts cannot order it."""
    return isinstance(node, Intrinsic) or (isinstance(node, Load | Store) and node.place.run is not None)


def intrinsic_dependences(
    nodes: Sequence[Node], affine: AffineAnalysis, loop: Loop | None
) -> Iterator[IntrinsicDependence]:
    """Yield the dependences of such nodes in straight code, which may be an innermost loop's body."""
    if not any(map(touches_a_range, nodes)):
        return
    footprints: defaultdict[Array, list[_Footprint]] = defaultdict(list)
    for order, node in enumerate(nodes):
        for place, length, writes in _places(node):
            start = affine.address(place)
            hull, alternates = _extent(start, length, affine, loop)
            footprints[place.array].append(_Footprint(node, order, writes, start, length, hull, alternates))
    for of_one_array in footprints.values():
        for a, b in product(of_one_array, repeat=2):
            has_range = touches_a_range(a.node) or touches_a_range(b.node)
            may_follow = a.order < b.order or loop is not None
            if not (has_range and may_follow and (a.writes or b.writes)):
                continue
            if overlap := _first_overlap(a, b, affine, loop):
                distance, proven = overlap
                yield IntrinsicDependence(a.node, b.node, distance, proven, _delay(a.node, a.writes))


def _places(node: Node) -> Iterator[tuple[Place, int | None, bool]]:
    """Yield each place that a node touches, with how many elements it touches and whether it writes them."""
    if isinstance(node, Intrinsic):
        yield node.writes.place, node.writes.length, True
        for region in node.reads:
            yield region.place, region.length, False
    elif isinstance(node, Load | Store):
        place = node.place
        yield (
            place,
            place.type.width // place.array.element.storage.bits if place.run else 1,
            isinstance(node, Store),
        )


def _extent(
    start: Polynomial, length: int | None, affine: AffineAnalysis, loop: Loop | None
) -> tuple[range | None, bool]:
    """Return a footprint's hull, and whether it alternates."""
    if length is None:
        return None, False
    low = high = start.offset
    alternates = False
    for monomial, factor in start.symbolic.terms:
        if len(monomial) > 1:
            return None, False
        (value,) = monomial
        in_turn = _alternating_values(value, affine, loop)
        one, other = in_turn or (affine.ranges(value).low, affine.ranges(value).high)
        low += min(factor * one, factor * other)
        high += max(factor * one, factor * other)
        alternates = bool(in_turn) and len(start.variables) == 1 and abs(factor * (one - other)) >= length
    if length == 0 or high - low > INT_MAX:  # so wide a range may have wrapped
        return None, alternates
    return range(low, high + length), alternates


def _alternating_values(value: Value, affine: AffineAnalysis, loop: Loop | None) -> tuple[int, int] | None:
    """Return the two constants that a carried value takes in turn, as a doubled buffer's address does."""
    if loop is None:
        return None
    for carried in loop.carried:
        if carried.value is value:
            first = constant_int(carried.init)
            total = (affine(carried.next) + Polynomial.of(value)).constant
            if first is not None and total is not None:
                return first, total - first
    return None


def _first_overlap(
    a: _Footprint, b: _Footprint, affine: AffineAnalysis, loop: Loop | None
) -> tuple[int, bool] | None:
    """Return the fewest iterations after which `b` may touch what `a` did, and whether it surely does."""
    least = 0 if a.order < b.order else 1
    if a.hull and b.hull and (a.hull.stop <= b.hull.start or b.hull.stop <= a.hull.start):
        return None
    gap = (b.start - a.start).constant
    if gap is None or a.length is None or b.length is None:
        return least, False
    if a.alternates and b.alternates and gap == 0:
        return 2 * least, True
    stride: int | None = 0
    if loop:
        linear = affine.linear(a.start, loop)
        stride = linear[1].constant if linear else None
    if stride is None:
        overlaps_at_once = least == 0 and -b.length < gap < a.length
        return (0, True) if overlaps_at_once else (1, False)
    distance = dependence_distance(
        gap=gap, stride=stride, source_size=a.length, sink_size=b.length, least=least
    )
    return None if distance is None else (distance, True)


def _delay(node: Node, writes: bool) -> int:
    """Return the cycles from a node's issue until it is done with a place that it reads or writes."""
    if not isinstance(node, Intrinsic):
        return 1 if writes else 0
    busy = min(node.busy, MAX_PLANNED_CYCLES)
    return busy + node.latency if writes else busy
