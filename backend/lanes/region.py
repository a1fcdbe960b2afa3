"""Describes one vectorised body: which iterations its lanes run, and the streams of memory that they walk."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from attrs import frozen

from lang.middle.analysis.affine import Polynomial
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.lanes import LaneAnalysis, NotVectorisable, is_always_in_bounds
from lang.middle.ir import Array, Body, Load, Loop, Operand, Place, Store, Value


@frozen(eq=False)
class Region:
    """The body of a loop for `lanes` of its iterations, from `first` on."""

    analysis: LaneAnalysis
    lanes: int
    first: Polynomial
    active: Operand | None  # in a tail, how many lanes are real iterations: at least one, and not all
    block: Value | None  # in a loop over such bodies, its index
    address_of: Callable[[Array], Value]
    written: frozenset[Array]  # anywhere in the kernel
    stored: frozenset[Array]  # in the loop

    def at_lane(self, polynomial: Polynomial, lane: Polynomial | int = 0) -> Polynomial:
        """Return what a polynomial in the loop's index comes to in one lane."""
        index = self.analysis.loop.index
        rest, factor = polynomial.split(index)
        return rest + factor * (self.first + lane)


@frozen(eq=False)
class Stream:
    """The accesses that differ only by a constant offset, with nothing between them that orders them."""

    array: Array
    base: Polynomial  # in elements, for the first lane, less each member's offset
    stride: int
    guard: Operand | None  # uniform
    members: dict[MemoryAccess, int]  # in program order, with their offsets
    may_hoist: bool


def find_streams(region: Region) -> dict[MemoryAccess, Stream]:
    """Return the stream of each access. One whose subscripts are not linear raises `NotVectorisable`."""
    streams: dict[MemoryAccess, Stream] = {}
    _gather(region.analysis.loop.body, region, streams)
    return streams


def uniform_guard(access: MemoryAccess, analysis: LaneAnalysis) -> Operand | None:
    """Return the guard that an access keeps in lanes. Any other becomes a choice between values."""
    guard = access.guard
    if guard is None:
        return None
    if guard in analysis.varying and not analysis.is_in_bounds(access.place):
        name = access.place.array.name
        raise NotVectorisable(f"only a condition keeps some iterations from reaching outside `{name}`")
    is_needless = (
        isinstance(access, Load) and analysis.is_zero_unseen(access) and analysis.is_in_bounds(access.place)
    )
    return None if guard in analysis.varying or is_needless else guard


def blending_load(store: Store) -> Load:
    """Return a load of what a store overwrites, so that the lanes in which it is off can write that back."""
    return Load(Value(store.value.type, store.place.array.name), store.place, None, store.span)


def stream_of(members: list[MemoryAccess], guard: Operand | None, region: Region) -> Stream:
    """Return the stream that these accesses make."""
    analysis, array = region.analysis, members[0].place.array
    if array.element.storage.bits > 32 or array.element.storage.is_float or array.ways > 1:
        raise NotVectorisable(
            f"the machine's lanes do not take the `{array.element.value}` elements of `{array.name}`"
        )
    addresses = [region.at_lane(analysis.affine.address(member.place)) for member in members]
    offsets = {member: address.offset for member, address in zip(members, addresses, strict=True)}
    is_safe = all(_is_safe_anywhere(member.place, region) for member in members)
    return Stream(array, addresses[0].symbolic, analysis.stride(members[0]), guard, offsets, is_safe)


def _is_safe_anywhere(place: Place, region: Region) -> bool:
    return place.array not in region.written and is_always_in_bounds(place, region.analysis.affine)


def _gather(body: Body, region: Region, streams: dict[MemoryAccess, Stream]) -> None:
    analysis = region.analysis
    groups: defaultdict[tuple[Operand | None, Hashable], list[MemoryAccess]] = defaultdict(list)
    versions: Counter[Array] = Counter()
    latest: dict[Array, Hashable] = {}  # the key of the last store to each array, if no load has followed it
    loops = 0
    for node in body:
        if isinstance(node, Loop):
            _gather(node.body, region, streams)
            loops += 1
        elif isinstance(node, MemoryAccess):
            array, guard = node.place.array, uniform_guard(node, analysis)
            is_store = isinstance(node, Store)
            key = (
                is_store,
                array,
                analysis.affine.address(node.place).symbolic,
                node.guard if is_store else guard,
            )
            # Loads happen at the first of their stream, and stores at the last.
            if (is_store or array in latest) and latest.get(array) != key:
                versions[array] += 1
            if is_store:
                latest[array] = key
            else:
                latest.pop(array, None)
            groups[guard, (key, versions[array], loops)].append(node)
    for (guard, _), members in groups.items():
        if any(not analysis.varying.isdisjoint((*m.place.operands, *_data(m))) for m in members) or (
            isinstance(members[0], Load)
            and members[0].place.array.element.is_narrow
            and members[0].place.array.ways == 1
        ):
            streams.update(dict.fromkeys(members, stream_of(members, guard, region)))


def _data(access: MemoryAccess) -> tuple[Operand, ...]:
    value = access.result if isinstance(access, Load) else access.value
    return (value,) if access.guard is None else (value, access.guard)
