"""Removes loads of what is already known, and stores that the next one to the same element replaces.

One walk keeps, for each element met so far, what it holds and the store that put it there. Nothing is assumed
about what an earlier iteration did; predictive commoning and scalar promotion see to that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from attrs import define

from lang.middle.algebra import ZERO
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, Reference, overlap, reference, written_arrays
from lang.middle.analysis.ranges import CONVERSIONS
from lang.middle.builder import IRBuilder, Substitution, zero
from lang.middle.ir import Array, Body, Fence, Kernel, Load, Loop, Node, Operand, Store, has_fence, walk
from lang.middle.transforms.simplify import Simplifier


def forward_stores(kernel: Kernel) -> Kernel:
    """Return the kernel simplified, with its redundant loads and dead stores removed."""
    return _Forwarder(kernel).run()


def as_stored(build: IRBuilder, value: Operand, array: Array) -> Operand:
    """Return what loading the value back from this array would give."""
    return build.op(array.element.value, value) if array.element.value in CONVERSIONS else value


@define
class _Content:
    """What one element is known to hold."""

    reference: Reference
    value: Operand
    guard: Operand | None  # the element is only known to hold `value` when this is not zero
    loaded: bool  # so `value` is 0 under a false guard
    unread: Store | None = None  # the store that wrote it, until something may have seen it


_Families = dict[Hashable, dict[Hashable, _Content]]  # by family, then by stream


class _Forwarder(Simplifier):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.affine = AffineAnalysis(kernel)
        self.contents: defaultdict[Array, _Families] = defaultdict(dict)
        self.replaced: set[Node] = set()  # emitted stores that a later one has made dead
        self.last: Node | None = None  # the latest node to be emitted

    def emit(self, node: Node, depth: int | None = None) -> None:
        super().emit(node, depth)
        self.last = node

    def leave(self) -> Body:
        return tuple(node for node in super().leave() if node not in self.replaced)

    def finish(self) -> Body:
        return tuple(node for node in super().finish() if node not in self.replaced)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Load):
            new[node.result] = self._visit_load(node, new)
        elif isinstance(node, Store):
            self._visit_store(node, new)
        else:
            super().visit(node, new)
            if isinstance(node, Fence) or (isinstance(node, Loop) and has_fence(node)):
                self.contents.clear()

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        written = written_arrays(walk(loop.body))
        accessed = [node.place.array for node in walk(loop.body) if isinstance(node, MemoryAccess)]
        for array in dict.fromkeys(accessed):
            for family in self.contents[array].values():
                for content in family.values():
                    content.unread = None
            if array in written:
                del self.contents[array]
        # The body starts afresh: a value kept for it from outside would hold a register throughout the loop.
        outside = self.contents
        self.contents = defaultdict(dict)
        super().visit_loop(loop, new)
        self.contents = outside

    def _visit_load(self, load: Load, new: Substitution) -> Operand:
        found = reference(load, self.affine, None)
        guard = new.optional(load.guard)
        family = self.contents[load.place.array].setdefault(found.family, {})
        known = family.get(found.stream)
        if known and known.guard in (None, guard):
            value = known.value if known.loaded else as_stored(self, known.value, load.place.array)
            if guard is None or (known.loaded and known.guard == guard):
                return value
            return self.op("select", guard, value, zero(value.type))
        if load.place.array.role.writable:
            for content in self._aliases(found):
                content.unread = None
        value = self.load(new.place(load.place), guard, load.result.name)
        family[found.stream] = _Content(found, value, guard, loaded=True)
        return value

    def _visit_store(self, store: Store, new: Substitution) -> None:
        found = reference(store, self.affine, None)
        value = new(store.value)
        guard = new.optional(store.guard)
        families = self.contents[store.place.array]
        known = families.setdefault(found.family, {}).get(found.stream)
        if guard == ZERO or (known and known.guard is None and known.value == value):
            return
        if known and known.unread:
            self.replaced.add(known.unread)
            value, guard = self._merge_stores(known, value, guard)
        for content in self._aliases(found):
            del families[content.reference.family][content.reference.stream]
        self.last = None
        self.store(value, new.place(store.place), guard)
        unread = self.last if isinstance(self.last, Store) else None
        if unread and unread.guard is None:  # the guard was found to be true
            guard = None
        if guard is not None and known and known.guard is None:
            # Replacing this store later would mean writing the old value back too, so it stays.
            value = self.op("select", guard, value, known.value)
            guard = unread = None
        families[found.family][found.stream] = _Content(found, value, guard, loaded=False, unread=unread)

    def _merge_stores(
        self, first: _Content, value: Operand, guard: Operand | None
    ) -> tuple[Operand, Operand | None]:
        """Return the value and guard of one store that does the work of two."""
        if guard is None:
            return value, None
        either = None if first.guard is None else self.op("or", first.guard, guard)
        return self.op("select", guard, value, first.value), either

    def _aliases(self, found: Reference) -> list[_Content]:
        """Return the known elements of other families that may be the same as this one."""
        aliases = []
        for key, family in self.contents[found.access.place.array].items():
            if key == found.family:
                continue
            for content in family.values():
                met = overlap(content.reference, found, self.affine, None)
                if met and met.at_zero:
                    aliases.append(content)
        return aliases
