"""Which loads and stores may touch the same element, and how many iterations apart.

Subscripts are tested one dimension at a time, with the ZIV, strong SIV and GCD tests of Goff, Kennedy and
Tseng (1991). Whatever they cannot decide is a dependence, marked as assumed. A dependence that follows from
others is left out, so that a body with many accesses to one array still has few edges.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum
from functools import reduce

from attrs import frozen

from lang.limits import MAX_ELEMENTS, MAX_STEPS
from lang.middle.algebra import constant_int
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.ir import Array, Load, Loop, Node, Store, Value, walk

MemoryAccess = Load | Store
LONGEST_STRIDE = 2**16  # a longer one might wrap around within a loop, so nothing is concluded from it
LARGEST_OFFSET = 2**29  # two larger ones might be neighbours, on either side of the wrap


class DependenceKind(Enum):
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
    """The distances from one access to another at which they may meet: just `only`, or else any."""

    only: int | None = None
    at_zero: bool = True
    proven: bool = False

    def least(self, sign: int) -> int | None:
        """The shortest distance of this sign, as a magnitude."""
        return 1 if self.only is None else self.only * sign if self.only * sign > 0 else None


def reference(access: MemoryAccess, affine: AffineAnalysis, loop: Loop | None) -> Reference:
    subscripts = tuple(map(affine, access.place.subscripts))
    strides = [_stride(subscript, affine, loop) for subscript in subscripts]
    known = [(p.offset, stride) for p, stride in zip(subscripts, strides, strict=True) if stride is not None]
    lag_may_wrap = any(stride and abs(offset) > LARGEST_OFFSET for offset, stride in known)
    if len(known) < len(subscripts) or lag_may_wrap:
        return Reference(access, subscripts)
    lag = next((offset // stride for offset, stride in known if stride), 0)
    family = (access.place.array, *(subscript.symbolic for subscript in subscripts))
    stream = (family, *(offset - lag * stride for offset, stride in known))
    return Reference(access, subscripts, family, stream, lag, any(strides))


def overlap(a: Reference, b: Reference, affine: AffineAnalysis, loop: Loop | None) -> Overlap | None:
    """When `b` may touch what `a` did, or None if never.

    Without a loop, only `at_zero` means anything. With one that has inner loops, only the other distances do.
    """
    if a.family is not None and a.family == b.family:
        if a.stream != b.stream:
            return None
        return _at(a.lag - b.lag, True, affine, loop) if a.moves else Overlap(proven=True)
    only, at_zero = None, True
    for x, y in zip(a.access.place.subscripts, b.access.place.subscripts, strict=True):
        left, right = affine.ranges(x), affine.ranges(y)
        apart = left.high < right.low or right.high < left.low
        found = None if apart else _dimension(affine(x), affine(y), affine, loop)
        if found is None or (None not in (only, found.only) and only != found.only):
            return None
        only, at_zero = only if found.only is None else found.only, at_zero and found.at_zero
    if only is None:
        return Overlap(None, at_zero)
    return _at(only, a.subscripts == b.subscripts, affine, loop) if only or at_zero else None


def dependences(nodes: Iterable[Node], affine: AffineAnalysis, loop: Loop | None = None) -> list[Dependence]:
    """Among a straight run of nodes; given the innermost loop whose body that is, across iterations too."""
    return [
        dependence
        for accesses in written_arrays(nodes).values()
        for dependence in _among([reference(access, affine, loop) for access in accesses], affine, loop)
    ]


def carried_by(loop: Loop, affine: AffineAnalysis) -> list[Dependence]:
    """For each array that has one, a dependence between different iterations of a loop of any depth.

    With none, memory lets the iterations run in any order, or at once. Carried values are not looked at.
    """
    firsts = (
        next(_crossing(found, affine, loop), None) for found in written_arrays(walk(loop.body)).values()
    )
    return [dependence for dependence in firsts if dependence]


def written_arrays(nodes: Iterable[Node]) -> dict[Array, list[MemoryAccess]]:
    """The accesses, in order, to each array that these nodes store to."""
    found: defaultdict[Array, list[MemoryAccess]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, MemoryAccess):
            found[node.place.array].append(node)
    return {array: some for array, some in found.items() if any(isinstance(a, Store) for a in some)}


def _stride(subscript: Polynomial, affine: AffineAnalysis, loop: Loop | None) -> int | None:
    if loop is None:
        return 0
    linear = affine.linear(subscript, loop)
    stride = linear[1].constant if linear else None
    return stride if stride is not None and abs(stride) <= LONGEST_STRIDE else None


def _at(distance: int, proven: bool, affine: AffineAnalysis, loop: Loop | None) -> Overlap | None:
    if distance and loop and abs(distance) >= affine.ranges.most(loop):
        return None
    return Overlap(distance, distance == 0, proven)


def _dimension(x: Polynomial, y: Polynomial, affine: AffineAnalysis, loop: Loop | None) -> Overlap | None:
    difference = x - y
    gap = difference.constant
    undecided = Overlap(at_zero=not gap)
    first, second = _stride(x, affine, loop), _stride(y, affine, loop)
    if first is None or second is None:
        return undecided
    if first == second and gap is not None:
        if first == 0:
            return None if gap else undecided
        return None if gap % first else Overlap(gap // first)
    if loop and first == second != 0 and _out_of_reach(difference, abs(first), affine, loop):
        return None
    # Of the common divisor only its power of two survives wrapping.
    divisor = reduce(math.gcd, (c for _, c in difference.symbolic.terms), math.gcd(first, second))
    return None if difference.offset % (divisor & -divisor) else undecided


def _out_of_reach(difference: Polynomial, stride: int, affine: AffineAnalysis, loop: Loop) -> bool:
    """Whether the loop ends before it walks that far, as with `a[j]` and `a[j + n]` for `j` below `n`."""
    if loop.keep_going is not None and affine.ranges.most(loop) * stride > 2**31:
        return False  # a loop that breaks may have a count that no array bounds, and then its length wraps
    lengths = [affine(loop.count) * stride]
    op = affine.definitions.get(loop.count) if isinstance(loop.count, Value) else None
    if op and op.opcode in ("sar", "div") and 0 < (by := constant_int(op.args[1]) or 0) < 32:
        divisor = 1 << by if op.opcode == "sar" else by  # the count of an unrolled loop
        if stride % divisor == 0:
            lengths.append(affine(op.args[0]) * (stride // divisor))
    margins = ((difference * sign - length).constant for length in lengths for sign in (1, -1))
    return any(margin is not None and margin > -stride for margin in margins)


def _among(references: list[Reference], affine: AffineAnalysis, loop: Loop | None) -> Iterator[Dependence]:
    """One array's dependences. Sets of references are bit masks."""
    rivals = _rivals(references)
    earlier = [0] * len(references)  # what is already ordered before each one, within an iteration
    successors: list[list[int]] = [[] for _ in references]
    for j, sink in enumerate(references):
        untested = rivals[j] & ((1 << j) - 1)
        while untested := untested & ~earlier[j]:
            i = untested.bit_length() - 1
            untested ^= 1 << i
            if (met := overlap(references[i], sink, affine, loop)) and met.at_zero:
                earlier[j] |= earlier[i] | 1 << i
                successors[i].append(j)
                proven = met.proven or references[i].subscripts == sink.subscripts
                yield Dependence(references[i].access, sink.access, 0, proven)
    if loop is None:
        return
    later = [1 << i for i in range(len(references))]
    for i in reversed(range(len(references))):
        later[i] = reduce(int.__or__, (later[j] for j in successors[i]), later[i])
    covered = [0] * len(references)  # what is already ordered after each one, in the next iteration
    for i in reversed(range(len(references))):
        covered[i] = reduce(int.__or__, (covered[j] for j in successors[i]), 0)
        untested = rivals[i] & ~later[i]
        while untested := untested & ~covered[i]:
            j = (untested & -untested).bit_length() - 1
            untested ^= 1 << j
            if (met := overlap(references[i], references[j], affine, loop)) and (distance := met.least(1)):
                covered[i] |= later[j] if distance == 1 else 0
                yield Dependence(references[i].access, references[j].access, distance, met.proven)


def _rivals(references: list[Reference]) -> list[int]:
    """For each reference, those that it has to be tested against."""
    families: defaultdict[Hashable, int] = defaultdict(int)
    streams: defaultdict[Hashable, list[int]] = defaultdict(list)
    stores = 0
    for i, found in enumerate(references):
        stores |= isinstance(found.access, Store) << i
        if found.family is not None:
            families[found.family] |= 1 << i
            streams[found.stream].append(i)
    everything = (1 << len(references)) - 1
    rivals = [everything & ~families[found.family] for found in references]
    for members in streams.values():
        for group in _neighbours(members, references):
            mask = sum(1 << i for i in group)
            for i in group:
                rivals[i] |= mask
    return [mask if stores >> i & 1 else mask & stores for i, mask in enumerate(rivals)]


def _neighbours(members: list[int], references: list[Reference]) -> list[list[int]]:
    """A stream's accesses in the order that an element meets them, from each store to the next."""
    if not references[members[0]].moves:
        return [members]
    groups: list[list[int]] = [[]]
    for i in sorted(members, key=lambda i: -references[i].lag):
        groups[-1].append(i)
        if isinstance(references[i].access, Store):
            groups.append([i])
    return groups


def _crossing(accesses: list[MemoryAccess], affine: AffineAnalysis, loop: Loop) -> Iterator[Dependence]:
    references = [reference(access, affine, loop) for access in accesses]
    store = next(access for access in accesses if isinstance(access, Store))
    for access in accesses:
        if _may_wrap_around(access, affine, loop):
            yield Dependence(store, access, 1, False)
    for a, rivals in zip(references, _rivals(references), strict=True):
        for b in (b for j, b in enumerate(references) if rivals >> j & 1):
            met = overlap(a, b, affine, loop)
            if met and (distance := met.least(1)) and not _own_tiles(a, b, affine, loop):
                yield Dependence(a.access, b.access, distance, met.proven)


def _may_wrap_around(access: MemoryAccess, affine: AffineAnalysis, loop: Loop) -> bool:
    """Return whether a subscript may leave its array while it is guarded off, and wrap back into it."""
    if access.guard is None:
        return False
    iterations = min(affine.ranges.most(loop), MAX_STEPS)
    for subscript, size in zip(access.place.subscripts, access.place.sizes, strict=True):
        stride = abs(affine(subscript).split(loop.index)[1].constant or 0)
        fits_the_array = (affine(size) - affine(loop.count) * stride).constant is not None
        if stride * iterations > 2**32 - MAX_ELEMENTS and not fits_the_array:
            return True
    return False


def _own_tiles(a: Reference, b: Reference, affine: AffineAnalysis, loop: Loop) -> bool:
    """Whether each iteration keeps to a stretch of its own, as `x[i * n + j]` does for `j` below `n`."""
    for x, y in zip(a.subscripts, b.subscripts, strict=True):
        (x_rest, stride), (y_rest, other) = x.split(loop.index), y.split(loop.index)
        first, second = _extent(x_rest, affine, loop), _extent(y_rest, affine, loop)
        if first and second and stride == other and affine.invariant(stride, loop):
            reaches = (first[1] - second[0], second[1] - first[0])
            if any(all(((stride * sign - r).constant or 0) > 0 for r in reaches) for sign in (1, -1)):
                return True
    return False


def _extent(position: Polynomial, affine: AffineAnalysis, loop: Loop) -> tuple[Polynomial, Polynomial] | None:
    """The least and greatest value over one iteration of the loop."""
    ends = [Polynomial(), Polynomial()]
    for value in (value for value in position.variables if affine.varies(value, loop)):
        position, factor = position.split(value)
        inner, step = affine.nests[value][-1], factor.constant
        last = affine(inner.count) - 1
        if step is None or value is not inner.index or not affine.invariant(last, loop):
            return None
        ends[step > 0] += last * step
    return position + ends[0], position + ends[1]
