"""Replaces a load by a value that an earlier iteration loaded or stored, carried along in registers.

This is scalar replacement (Callahan, Carr and Kennedy, 1990) for innermost loops. The registers are filled
before the loop from elements that lie between two that its first iteration touches, so no load can fault.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise, product

from attrs import evolve, frozen

from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, Reference, overlap, reference
from lang.middle.builder import Substitution, fresh
from lang.middle.ir import Carried, Kernel, Load, Loop, Node, Operand, Store, is_hot_innermost
from lang.middle.transforms.simplify import Simplifier
from lang.middle.transforms.store_forwarding import as_stored


def reuse_loads(kernel: Kernel, max_distance: int) -> Kernel:
    """Carry a value for up to `max_distance` iterations rather than load it again."""
    return _Reuser(kernel, max_distance).run()


@frozen
class _Reuse:
    """`load` reads what `source`, and nothing since, touched `distance` iterations before."""

    source: MemoryAccess
    load: Load
    distance: int


def _find_reuses(loop: Loop, affine: AffineAnalysis, max_distance: int) -> list[_Reuse]:
    found = []
    for stream in _unaliased_streams(loop, affine):
        age = 0  # iterations since the value left memory or was stored
        for earlier, later in pairwise(sorted(stream, key=lambda ref: -ref.lag)):
            distance = earlier.lag - later.lag
            if isinstance(later.access, Load) and distance > 0 and age + distance <= max_distance:
                found.append(_Reuse(earlier.access, later.access, distance))
                age += distance
            else:
                age = 0
    return found


def _unaliased_streams(loop: Loop, affine: AffineAnalysis) -> Iterator[list[Reference]]:
    """Yield the unguarded accesses of each stream that no other store can touch."""
    references = [reference(node, affine, loop) for node in loop.body if isinstance(node, MemoryAccess)]
    stores = [ref for ref in references if isinstance(ref.access, Store)]
    streams: defaultdict[Hashable, list[Reference]] = defaultdict(list)
    for ref in references:
        if ref.stream and ref.moves and ref.access.guard is None:
            streams[ref.stream].append(ref)
    for stream in streams.values():
        if len(stream) == 1:
            continue
        array = stream[0].access.place.array
        others = [store for store in stores if store.access.place.array is array and store not in stream]
        if not any(overlap(store, ref, affine, loop) for store, ref in product(others, stream)):
            yield stream


class _Reuser(Simplifier):
    def __init__(self, kernel: Kernel, max_distance: int) -> None:
        super().__init__(kernel)
        self.affine = AffineAnalysis(kernel)
        self.max_distance = max_distance
        self.replaced: set[Node] = set()

    def visit(self, node: Node, new: Substitution) -> None:
        if node not in self.replaced:
            super().visit(node, new)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        found = _find_reuses(loop, self.affine, self.max_distance) if is_hot_innermost(loop) else []
        if not found:
            super().visit_loop(loop, new)
            return
        inits = [[self._preload(reuse.load, k, loop, new) for k in range(reuse.distance)] for reuse in found]
        # A delay line holds the values of the next `distance` iterations, and shifts along in reuse.
        delay_lines = [[fresh(reuse.load.result) for _ in range(reuse.distance)] for reuse in found]
        head = self.open(loop, new)
        for reuse, line in zip(found, delay_lines, strict=True):
            for value in line:
                self.declare(value)
            new[reuse.load.result] = line[0]
            self.replaced.add(reuse.load)
        self.copy(loop.body, new)
        more: list[Carried] = []
        for reuse, line, starts in zip(found, delay_lines, inits, strict=True):
            nexts = [*line[1:], self._accessed_value(reuse.source, new)]
            more += map(Carried, line, starts, nexts, map(fresh, line))
        self.close(loop, head, new, more)

    def _preload(self, load: Load, iteration: int, loop: Loop, new: Substitution) -> Operand:
        """Load, before the loop, what the load reads in one of the first iterations."""
        self.span = load.span
        parts = (self.affine(subscript).split(loop.index) for subscript in load.place.subscripts)
        subscripts = tuple((start + stride * iteration).build(self, new) for start, stride in parts)
        place = evolve(new.place(load.place), subscripts=subscripts)
        return self.load(place, self.runs(new.optional(loop.count)), load.result.name)

    def _accessed_value(self, access: MemoryAccess, new: Substitution) -> Operand:
        """Return what the element holds just after this access."""
        if isinstance(access, Load):
            return new(access.result)
        return as_stored(self, new(access.value), access.place.array)
