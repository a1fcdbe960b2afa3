"""Replaces a load by a value that an earlier iteration loaded or stored, carried along in registers.

This is scalar replacement (Callahan, Carr and Kennedy, 1990) for innermost loops. The registers are filled
before the loop from elements that lie between two that its first iteration touches, so no load can fault.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise

from attrs import evolve, frozen

from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, Reference, overlap, reference
from lang.middle.builder import Substitution, fresh
from lang.middle.ir import Carried, Kernel, Load, Loop, Node, Operand, Store, is_innermost
from lang.middle.transforms.simplify import Simplifier
from lang.middle.transforms.store_forwarding import as_stored


def reuse_loads(kernel: Kernel, reach: int) -> Kernel:
    """Carry a value for up to `reach` iterations rather than load it again."""
    return _Reuser(kernel, reach).run()


@frozen
class Reuse:
    """`load` reads what `source`, and nothing since, touched `distance` iterations before."""

    source: MemoryAccess
    load: Load
    distance: int


def reuses(loop: Loop, affine: AffineAnalysis, reach: int) -> list[Reuse]:
    found = []
    for stream in _streams(loop, affine):
        age = 0  # iterations since the value left memory or was stored
        for earlier, later in pairwise(sorted(stream, key=lambda each: -each.lag)):
            distance = earlier.lag - later.lag
            if isinstance(later.access, Load) and distance > 0 and age + distance <= reach:
                found.append(Reuse(earlier.access, later.access, distance))
                age += distance
            else:
                age = 0
    return found


def _streams(loop: Loop, affine: AffineAnalysis) -> Iterator[list[Reference]]:
    """The unguarded accesses of each stream that no other store can touch."""
    references = [reference(node, affine, loop) for node in loop.body if isinstance(node, MemoryAccess)]
    stores = [each for each in references if isinstance(each.access, Store)]
    streams: defaultdict[Hashable, list[Reference]] = defaultdict(list)
    for each in references:
        if each.stream and each.moves and each.access.guard is None:
            streams[each.stream].append(each)
    for stream in (stream for stream in streams.values() if len(stream) > 1):
        array = stream[0].access.place.array
        others = [store for store in stores if store.access.place.array is array and store not in stream]
        if not any(overlap(store, each, affine, loop) for store in others for each in stream):
            yield stream


class _Reuser(Simplifier):
    def __init__(self, kernel: Kernel, reach: int) -> None:
        super().__init__(kernel)
        self.affine = AffineAnalysis(kernel)
        self.reach = reach
        self.replaced: set[Node] = set()

    def visit(self, node: Node, new: Substitution) -> None:
        if node not in self.replaced:
            super().visit(node, new)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        found = (
            reuses(loop, self.affine, self.reach) if is_innermost(loop) and not loop.info.is_remainder else []
        )
        if not found:
            super().visit_loop(loop, new)
            return
        inits = [[self._early(each.load, k, loop, new) for k in range(each.distance)] for each in found]
        lines = [[fresh(each.load.result) for _ in range(each.distance)] for each in found]
        head = self.open(loop, new)
        for each, line in zip(found, lines, strict=True):
            for value in line:
                self.declare(value)
            new[each.load.result] = line[0]
            self.replaced.add(each.load)
        self.copy(loop.body, new)
        more: list[Carried] = []
        for each, line, starts in zip(found, lines, inits, strict=True):
            nexts = [*line[1:], self._touched(each.source, new)]
            more += map(Carried, line, starts, nexts, map(fresh, line))
        self.close(loop, head, new, more)

    def _early(self, load: Load, iteration: int, loop: Loop, new: Substitution) -> Operand:
        """What the load reads in one of the first iterations."""
        self.span = load.span
        parts = (self.affine(subscript).split(loop.index) for subscript in load.place.subscripts)
        subscripts = tuple((start + stride * iteration).build(self, new) for start, stride in parts)
        place = evolve(new.place(load.place), subscripts=subscripts)
        return self.load(place, self.runs(new(loop.count)), load.result.name)

    def _touched(self, access: MemoryAccess, new: Substitution) -> Operand:
        if isinstance(access, Load):
            return new(access.result)
        return as_stored(self, new(access.value), access.place.array)
