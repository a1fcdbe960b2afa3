"""Finds which loads and stores may touch the same element, and how many iterations apart.

Subscripts are tested one dimension at a time, with the ZIV, SIV and GCD tests of Goff, Kennedy and
Tseng (1991). A symbolic distance is bounded by what is known of its terms. Whatever these cannot decide is a
dependence, marked as assumed. A dependence that follows from others is left out, so that a body with many
accesses to one array still has few edges.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum
from functools import reduce
from itertools import islice, product

from attrs import frozen

from lang.limits import MAX_ELEMENTS, MAX_STEPS
from lang.middle.algebra import constant_int
from lang.middle.analysis.affine import INDEX_TYPE, AffineAnalysis, Polynomial
from lang.middle.analysis.linear_bounds import Interval, Relation
from lang.middle.ir import Array, Load, Loop, Node, Store, Value, walk

MemoryAccess = Load | Store
_MODULUS: int = 2**INDEX_TYPE.bits  # subscripts wrap around at this
_MAX_STRIDE = math.isqrt(_MODULUS)  # a longer one might wrap around within a loop, so it proves nothing
_MAX_OFFSET = _MODULUS // 8  # two larger ones might be neighbours, on either side of the wrap


class DependenceKind(Enum):
    """A read after a write, a write after a read, or a write after a write."""

    TRUE = "true"
    ANTI = "anti"
    OUTPUT = "output"


@frozen
class Dependence:
    """`sink`, `distance` iterations on, may touch what `source` did. An assumed distance is the least."""

    source: MemoryAccess
    sink: MemoryAccess
    distance: int
    proven: bool

    @property
    def kind(self) -> DependenceKind:
        if isinstance(self.source, Load):
            return DependenceKind.ANTI
        return DependenceKind.TRUE if isinstance(self.sink, Load) else DependenceKind.OUTPUT


@frozen(eq=False)
class Reference:
    """An access as one loop sees it.

    With constant strides it walks a stream of elements, and iteration `i` touches element `i + lag` of it.
    Two streams of one `family` share no element.
    """

    access: MemoryAccess
    subscripts: tuple[Polynomial, ...]
    family: Hashable | None = None
    stream: Hashable | None = None
    lag: int = 0
    moves: bool = True


@frozen
class Overlap:
    """The distances from one access to another at which they may meet: just `only`, or else several."""

    only: int | None = None
    at_zero: bool = True
    proven: bool = False
    nearest: int | None = 1  # of several, the least that is above zero, if any is

    @property
    def carried_distance(self) -> int | None:
        """Return the shortest distance above zero, if there is one."""
        if self.only is None:
            return self.nearest
        return self.only if self.only > 0 else None


def reference(access: MemoryAccess, affine: AffineAnalysis, loop: Loop | None) -> Reference:
    """Describe an access as this loop sees it or, without a loop, as straight-line code does."""
    subscripts = tuple(map(affine, access.place.subscripts))
    dimensions = []  # the offset and the stride of each
    for subscript in subscripts:
        stride = _constant_stride(subscript, affine, loop)
        if stride is None or (stride and abs(subscript.offset) > _MAX_OFFSET):
            return Reference(access, subscripts)
        dimensions.append((subscript.offset, stride))
    lag = next((offset // stride for offset, stride in dimensions if stride), 0)
    family = (access.place.array, *(subscript.symbolic for subscript in subscripts))
    stream = (family, *(offset - lag * stride for offset, stride in dimensions))
    return Reference(access, subscripts, family, stream, lag, moves=any(stride for _, stride in dimensions))


def overlap(a: Reference, b: Reference, affine: AffineAnalysis, loop: Loop | None) -> Overlap | None:
    """Return the distances at which `b` may touch what `a` did, or None if it never does.

    Without a loop, only `at_zero` means anything. With one that has inner loops, only the other distances do.
    """
    if a.family is not None and a.family == b.family:
        if a.stream != b.stream:
            return None
        return _overlap_at(a.lag - b.lag, True, affine, loop) if a.moves else Overlap(proven=True)
    only = None
    at_zero = True
    nearest: int | None = 1
    for x, y in zip(a.access.place.subscripts, b.access.place.subscripts, strict=True):
        if affine.ranges(x).is_disjoint(affine.ranges(y)):
            return None
        found = _test_dimension(affine(x), affine(y), affine, loop)
        if found and found.only is None:
            found = _bound_distance(found, affine(x), affine(y), (a, b), affine, loop)
        if found is None:
            return None
        if found.only is not None:
            if only not in (None, found.only):  # two dimensions call for different distances
                return None
            only = found.only
        at_zero = at_zero and found.at_zero
        nearest = nearest and found.nearest and max(nearest, found.nearest)
    if only is None:
        return Overlap(None, at_zero, nearest=nearest)
    if only == 0 and not at_zero:
        return None
    return _overlap_at(only, a.subscripts == b.subscripts, affine, loop)


def dependences(nodes: Iterable[Node], affine: AffineAnalysis, loop: Loop | None = None) -> list[Dependence]:
    """Return the dependences among a straight run of nodes.

    Given the innermost loop whose body they are, those that cross its iterations are included.
    """
    found: list[Dependence] = []
    for accesses in written_arrays(nodes).values():
        references = [reference(access, affine, loop) for access in accesses]
        found += _array_dependences(references, affine, loop)
    return found


def carried_by(loop: Loop, affine: AffineAnalysis) -> list[Dependence]:
    """Return, for each array that has one, a dependence between different iterations of a loop of any depth.

    With none, memory lets the iterations run in any order, or at once. Carried values are not looked at.
    """
    found: list[Dependence] = []
    for accesses in written_arrays(walk(loop.body)).values():
        found += islice(_carried_dependences(accesses, affine, loop), 1)
    return found


def may_follow(earlier: MemoryAccess, later: MemoryAccess, affine: AffineAnalysis, loop: Loop) -> bool:
    """Return whether `later` may depend on what `earlier` did in an earlier iteration of the loop."""
    if earlier.place.array is not later.place.array or Store not in (type(earlier), type(later)):
        return False
    if _may_wrap_around(earlier, affine, loop) or _may_wrap_around(later, affine, loop):
        return True
    a, b = reference(earlier, affine, loop), reference(later, affine, loop)
    met = overlap(a, b, affine, loop)
    return bool(met and met.carried_distance) and not _stay_in_own_tiles(a, b, affine, loop)


def written_arrays(nodes: Iterable[Node]) -> dict[Array, list[MemoryAccess]]:
    """Return the accesses, in order, to each array that these nodes store to."""
    found: defaultdict[Array, list[MemoryAccess]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, MemoryAccess):
            found[node.place.array].append(node)
    return {array: some for array, some in found.items() if any(isinstance(a, Store) for a in some)}


def _constant_stride(subscript: Polynomial, affine: AffineAnalysis, loop: Loop | None) -> int | None:
    if loop is None:
        return 0
    linear = affine.linear(subscript, loop)
    stride = linear[1].constant if linear else None
    return stride if stride is not None and abs(stride) <= _MAX_STRIDE else None


def _overlap_at(distance: int, proven: bool, affine: AffineAnalysis, loop: Loop | None) -> Overlap | None:
    """Return an overlap at just this distance, unless the loop is too short for it."""
    if distance and loop and abs(distance) >= affine.ranges.max_trips(loop):
        return None
    return Overlap(distance, distance == 0, proven)


def _test_dimension(
    x: Polynomial, y: Polynomial, affine: AffineAnalysis, loop: Loop | None
) -> Overlap | None:
    """Return the distances at which two subscripts may be equal, or None if they never are."""
    difference = x - y
    gap = difference.constant
    undecided = Overlap(at_zero=not gap)
    first, second = _constant_stride(x, affine, loop), _constant_stride(y, affine, loop)
    if first is None or second is None:
        return undecided
    if first == second and gap is not None:
        if first == 0:  # the ZIV test
            return None if gap else undecided
        return None if gap % first else Overlap(gap // first)  # the strong SIV test
    if loop and first == second != 0 and _out_of_reach(difference, abs(first), affine, loop):
        return None
    if (
        loop
        and {abs(first), abs(second)} == {0, 1}
        and _never_meets(difference, first - second, affine, loop)
    ):
        return None
    # The GCD test. Of the common divisor only its power of two survives wrapping.
    divisor = reduce(math.gcd, (c for _, c in difference.symbolic.terms), math.gcd(first, second))
    power_of_two = divisor & -divisor
    return None if difference.offset % power_of_two else undecided


def _never_meets(difference: Polynomial, stride: int, affine: AffineAnalysis, loop: Loop) -> bool:
    """Return whether a subscript that steps by one misses a fixed one, as `k` misses `j` for `k < j`.

    This is the weak-zero SIV test: the walk starts beyond the fixed subscript, or ends short of it.
    """
    if loop.count is None:
        return False
    ahead = difference.split(loop.index)[0] * stride
    short_by = (ahead + affine.count_if_any(loop)) * -1
    margins = ((ahead - 1).constant, short_by.constant)
    return any(margin is not None and 0 <= margin < _MAX_OFFSET for margin in margins)


def _bound_distance(
    undecided: Overlap,
    x: Polynomial,
    y: Polynomial,
    pair: tuple[Reference, Reference],
    affine: AffineAnalysis,
    loop: Loop | None,
) -> Overlap | None:
    """Narrow the distances of two subscripts that have one stride, by bounds on the gap between them.

    So `a[k]` is never read again as `a[n + k]`, if `n` is not negative.
    """
    gap = x - y
    stride = _constant_stride(x, affine, loop)
    if gap.constant is not None or stride is None or stride != _constant_stride(y, affine, loop):
        return undecided
    # They meet at distance `d` if the gap wraps to `stride * d`.
    reach = abs(stride) * (affine.ranges.max_trips(loop) - 1) if loop else 0
    given = (
        [relation for each in pair for relation in _subscript_relations(each, affine, loop)] if loop else []
    )
    walked = affine.bounds(gap, Interval(-reach, reach), given)
    distances = walked.divided_by(stride or 1)
    if distances.is_empty:
        return None
    if not stride:
        return undecided
    nearest = max(1, distances.low) if distances.high > 0 else None
    return Overlap(None, distances.low <= 0 <= distances.high, nearest=nearest)


def _subscript_relations(found: Reference, affine: AffineAnalysis, loop: Loop) -> Iterator[Relation]:
    """Yield what holds if the loop runs at all, because its first iteration's subscripts are in range."""
    if found.access.guard is not None or found.access not in loop.body or found.access.place.array.is_open:
        return
    inside = Interval(0, MAX_ELEMENTS - 1)
    for subscript, size in zip(found.subscripts, found.access.place.sizes, strict=True):
        if linear := affine.linear(subscript, loop):
            yield Relation(linear[0].form, inside)
            yield Relation((affine(size) - linear[0] - 1).form, inside)


def _out_of_reach(difference: Polynomial, stride: int, affine: AffineAnalysis, loop: Loop) -> bool:
    """Return whether the loop ends before it walks that far, as with `a[j]` and `a[j + n]` for `j < n`."""
    if loop.keep_going is not None and affine.ranges.max_trips(loop) * stride > _MODULUS // 2:
        return False  # a loop that breaks may have a count that no array bounds, and then its length wraps
    if loop.count is None:
        return False
    lengths = [affine(loop.count) * stride]
    op = affine.definitions.get(loop.count) if isinstance(loop.count, Value) else None
    if op and op.opcode in ("sar", "div"):  # the count of an unrolled loop
        amount = constant_int(op.args[1]) or 0
        if 0 < amount < INDEX_TYPE.bits:
            divisor = 1 << amount if op.opcode == "sar" else amount
            if stride % divisor == 0:
                lengths.append(affine(op.args[0]) * (stride // divisor))
    for length, sign in product(lengths, (1, -1)):
        margin = difference * sign - length
        if margin.constant is not None:
            if margin.constant > -stride:
                return True
        # A margin that is only bounded must also be too short to wrap round to the walk's other end.
        elif affine.bounds(margin).low > -stride and affine.ranges.max_trips(loop) * stride <= _MODULUS // 8:
            return True
    return False


def _array_dependences(
    references: list[Reference], affine: AffineAnalysis, loop: Loop | None
) -> Iterator[Dependence]:
    """Yield one array's dependences, but not those that others imply. Sets of references are bit masks."""
    conflicts = _possible_conflicts(references)
    earlier = [0] * len(references)  # what is already ordered before each one, within an iteration
    successors: list[list[int]] = [[] for _ in references]
    for j, sink in enumerate(references):
        untested = conflicts[j] & ((1 << j) - 1)
        while untested:
            i = untested.bit_length() - 1  # the nearest first, since it implies the most
            met = overlap(references[i], sink, affine, loop)
            if met and met.at_zero:
                earlier[j] |= earlier[i] | 1 << i
                successors[i].append(j)
                proven = met.proven or references[i].subscripts == sink.subscripts
                yield Dependence(references[i].access, sink.access, 0, proven)
            untested &= ~(earlier[j] | 1 << i)
    if loop is not None:
        yield from _across_iterations(references, conflicts, successors, affine, loop)


def _across_iterations(
    references: list[Reference],
    conflicts: list[int],
    successors: list[list[int]],
    affine: AffineAnalysis,
    loop: Loop,
) -> Iterator[Dependence]:
    """Yield the loop-carried dependences that do not follow from `successors`, those within an iteration."""
    later = [1 << i for i in range(len(references))]  # each one, and what is ordered after it
    for i in reversed(range(len(references))):
        for j in successors[i]:
            later[i] |= later[j]
    covered = [0] * len(references)  # what is already ordered after each one, in the next iteration
    for i in reversed(range(len(references))):
        for j in successors[i]:
            covered[i] |= covered[j]
        untested = conflicts[i] & ~(later[i] | covered[i])
        while untested:
            j = (untested & -untested).bit_length() - 1  # the earliest first, since it implies the most
            met = overlap(references[i], references[j], affine, loop)
            if met and met.carried_distance:
                if met.carried_distance == 1:
                    covered[i] |= later[j]
                yield Dependence(references[i].access, references[j].access, met.carried_distance, met.proven)
            untested &= ~(covered[i] | 1 << j)


def _possible_conflicts(references: list[Reference]) -> list[int]:
    """Return, for each reference, a bit mask of those that it has to be tested against."""
    families: defaultdict[Hashable, int] = defaultdict(int)
    streams: defaultdict[Hashable, list[int]] = defaultdict(list)
    stores = 0
    for i, found in enumerate(references):
        if isinstance(found.access, Store):
            stores |= 1 << i
        if found.family is not None:
            families[found.family] |= 1 << i
            streams[found.stream].append(i)
    everything = (1 << len(references)) - 1
    conflicts = [everything & ~families[found.family] for found in references]
    for members in streams.values():
        for group in _store_to_store_groups(members, references):
            mask = sum(1 << i for i in group)
            for i in group:
                conflicts[i] |= mask
    # Two loads never conflict.
    return [mask if stores >> i & 1 else mask & stores for i, mask in enumerate(conflicts)]


def _store_to_store_groups(members: list[int], references: list[Reference]) -> list[list[int]]:
    """Group a stream's accesses, in the order that an element meets them, from each store to the next."""
    if not references[members[0]].moves:
        return [members]
    groups: list[list[int]] = [[]]
    for i in sorted(members, key=lambda i: -references[i].lag):
        groups[-1].append(i)
        if isinstance(references[i].access, Store):
            groups.append([i])
    return groups


def _carried_dependences(
    accesses: list[MemoryAccess], affine: AffineAnalysis, loop: Loop
) -> Iterator[Dependence]:
    references = [reference(access, affine, loop) for access in accesses]
    store = next(access for access in accesses if isinstance(access, Store))
    for access in accesses:
        if _may_wrap_around(access, affine, loop):
            yield Dependence(store, access, 1, False)
    for a, conflicts in zip(references, _possible_conflicts(references), strict=True):
        for j, b in enumerate(references):
            met = overlap(a, b, affine, loop) if conflicts >> j & 1 else None
            if met and met.carried_distance and not _stay_in_own_tiles(a, b, affine, loop):
                yield Dependence(a.access, b.access, met.carried_distance, met.proven)


def _may_wrap_around(access: MemoryAccess, affine: AffineAnalysis, loop: Loop) -> bool:
    """Return whether a subscript may leave its array while it is guarded off, and wrap back into it."""
    if access.guard is None:
        return False
    iterations = min(affine.ranges.max_trips(loop), MAX_STEPS)
    for subscript, size in zip(access.place.subscripts, access.place.sizes, strict=True):
        stride = abs(affine(subscript).split(loop.index)[1].constant or 0)
        fits_the_array = (
            loop.count is not None and (affine(size) - affine(loop.count) * stride).constant is not None
        )
        if stride * iterations > _MODULUS - MAX_ELEMENTS and not fits_the_array:
            return True
    return False


def _stay_in_own_tiles(a: Reference, b: Reference, affine: AffineAnalysis, loop: Loop) -> bool:
    """Return whether each iteration keeps to a stretch of its own, as `x[i * n + j]` does for `j < n`."""
    for x, y in zip(a.subscripts, b.subscripts, strict=True):
        x_rest, stride = x.split(loop.index)
        y_rest, y_stride = y.split(loop.index)
        first, second = _extent(x_rest, affine, loop), _extent(y_rest, affine, loop)
        if first and second and stride == y_stride and affine.invariant(stride, loop):
            widths = (first[1] - second[0], second[1] - first[0])
            for step in (stride, stride * -1):
                margins = [(step - width).constant for width in widths]
                if all(margin is not None and margin > 0 for margin in margins):
                    return True
    return False


def _extent(position: Polynomial, affine: AffineAnalysis, loop: Loop) -> tuple[Polynomial, Polynomial] | None:
    """Return the least and greatest value over one iteration of the loop, if they are known."""
    below = above = Polynomial()
    varying = [value for value in position.variables if affine.varies(value, loop)]
    for value in varying:
        position, factor = position.split(value)
        inner = affine.nests[value][-1]
        step = factor.constant
        if inner.count is None:
            return None
        last = affine.count_if_any(inner) - 1
        if step is None or value is not inner.index or not affine.invariant(last, loop):
            return None
        if step > 0:
            above += last * step
        else:
            below += last * step
    return position + below, position + above
