"""Keeps in a register an array element that a loop always finds at the same place.

The element is loaded before the outermost loop that allows it, carried, and stored after (register promotion,
after Cooper and Lu, 1997); one that is only read is simply hoisted. Neither access can fault: the place is
proven to be inside its array, or else the access happens only if the loop would have made it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from attrs import define

from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, overlap, reference
from lang.middle.analysis.local_arrays import is_small_local
from lang.middle.builder import Substitution, zero
from lang.middle.ir import (
    Array,
    Carried,
    Kernel,
    Load,
    Loop,
    Node,
    Operand,
    Place,
    Store,
    Value,
    has_fence,
    walk,
)
from lang.middle.transforms.simplify import Simplifier
from lang.middle.transforms.store_forwarding import as_stored
from lang.signature import Role


def promote_elements(kernel: Kernel, most: int) -> Kernel:
    """Promote up to `most` elements in each nest, those that save the most accesses first."""
    return _Promoter(kernel, most).run()


@define(eq=False)
class _Cell:
    """One element, with every access that the loop makes to it."""

    accesses: list[MemoryAccess]
    value: Operand = ZERO

    @property
    def place(self) -> Place:
        return self.accesses[0].place

    @property
    def written(self) -> bool:
        return any(isinstance(access, Store) for access in self.accesses)


class _Promoter(Simplifier):
    def __init__(self, kernel: Kernel, most: int) -> None:
        super().__init__(kernel)
        self.affine = AffineAnalysis(kernel)
        self.room = most
        self.cells: dict[Node, _Cell] = {}
        self.filled: dict[Array, bool] = {}  # by array met so far, whether it was surely given its contents

    def visit(self, node: Node, new: Substitution) -> None:
        cell = self.cells.get(node)
        if isinstance(node, MemoryAccess) and node.place.array not in self.filled:
            self.filled[node.place.array] = isinstance(node, Store) and self._unconditional(node)
        if cell and isinstance(node, Load):
            new[node.result] = self.op("select", new(node.guard or ONE), cell.value, zero(cell.value.type))
        elif cell and isinstance(node, Store):
            stored = as_stored(self, new(node.value), node.place.array)
            cell.value = self.op("select", new(node.guard or ONE), stored, cell.value)
        else:
            super().visit(node, new)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        room, chosen = self.room, []
        for cell in self._promotable(loop):
            chosen.append((cell, self._fetch(cell, loop, new)))
            self.cells.update(dict.fromkeys(cell.accesses, cell))
        self._carry_through(loop, new)
        for cell, guard in chosen:
            if cell.written:
                self.span = cell.accesses[-1].span
                self.store(cell.value, new.place(cell.place), guard)
        self.room = room

    def _fetch(self, cell: _Cell, loop: Loop, new: Substitution) -> Operand:
        """Give the cell its value before the loop, and return the guard for storing it afterwards."""
        first, runs = cell.accesses[0], self.runs(new(loop.count))
        if isinstance(first, Store) and first in _certain(loop):
            cell.value = zero(cell.place.array.element.promoted)
            return runs
        guard = ONE if self._harmless(cell.place) else runs
        self.span = first.span
        cell.value = self.load(new.place(cell.place), guard, _name(cell))
        return guard

    def _carry_through(self, loop: Loop, new: Substitution) -> None:
        stores = (node for node in walk(loop.body) if isinstance(node, Store) and node in self.cells)
        inits = {self.cells[store]: self.cells[store].value for store in stores}
        values = {cell: Value(init.type, _name(cell)) for cell, init in inits.items()}
        head = self.open(loop, new)
        for cell, value in values.items():
            self.declare(value)
            cell.value = value
        self.copy(loop.body, new)
        more = {
            c: Carried(value, inits[c], c.value, Value(value.type, value.name)) for c, value in values.items()
        }
        self.close(loop, head, new, more.values())
        for cell, carried in more.items():
            cell.value = carried.result

    def _promotable(self, loop: Loop) -> Iterator[_Cell]:
        """The most used first, for as long as there is room."""
        groups: defaultdict[Hashable, list[MemoryAccess]] = defaultdict(list)
        moving: defaultdict[Array, list[MemoryAccess]] = defaultdict(list)
        for node in walk(loop.body):
            if isinstance(node, MemoryAccess) and node not in self.cells:
                if any(self.affine.varies(x, loop) for x in (*node.place.subscripts, *node.place.sizes)):
                    moving[node.place.array].append(node)
                else:
                    groups[reference(node, self.affine, None).stream].append(node)
        cells, certain = [_Cell(accesses) for accesses in groups.values()], _certain(loop)
        safe = [c for c in cells if self._harmless(c.place) or not certain.isdisjoint(c.accesses)]
        if self.kernel.core:  # another core may be using an element that this one would have left alone
            sure = {access for access in certain if isinstance(access, Store)}
            safe = [c for c in safe if not c.written or not sure.isdisjoint(c.accesses)]
        if has_fence(loop):
            safe = [cell for cell in safe if not cell.place.array.role.writable]
        for cell in sorted(safe, key=lambda cell: -len(cell.accesses)):
            cost = 0 if is_small_local(cell.place.array) else 1  # such an array may then vanish
            if cost <= self.room and self._alone(cell, cells, moving[cell.place.array], loop):
                self.room -= cost
                yield cell

    def _alone(self, cell: _Cell, cells: list[_Cell], moving: list[MemoryAccess], loop: Loop) -> bool:
        """Whether no other access can touch the element, unless both only read."""
        if not cell.place.array.role.writable:
            return True
        others = [(access, isinstance(access, Store)) for access in moving]
        others += [
            (c.accesses[0], c.written) for c in cells if c is not cell and c.place.array is cell.place.array
        ]
        own, written = reference(cell.accesses[0], self.affine, loop), cell.written
        return not any(
            (written or writes) and overlap(own, reference(other, self.affine, loop), self.affine, loop)
            for other, writes in others
        )

    def _unconditional(self, store: Store) -> bool:
        """Whether it has no guard, and the loops that it steps through are sure to run."""
        indices = (
            value for subscript in store.place.subscripts for value in self.affine(subscript).variables
        )
        nests = (self.affine.nests.get(index) for index in indices)
        return store.guard is None and all(nest and constant_int(nest[-1].count) for nest in nests)

    def _harmless(self, place: Place) -> bool:
        """Whether the element may be loaded even where the source would not have."""
        if self.kernel.core and place.array.role.writable:
            return False
        if place.array.role is Role.LOCAL and not self.filled.get(place.array):
            return False
        pairs = zip(place.subscripts, place.sizes, strict=True)
        return all(
            self.ranges(subscript).within(0, (constant_int(size) or 0) - 1) for subscript, size in pairs
        )


def _certain(loop: Loop) -> set[MemoryAccess]:
    """The accesses that any iteration is sure to make."""
    found = {node for node in loop.body if isinstance(node, MemoryAccess) and node.guard is None}
    for inner in loop.body:
        if isinstance(inner, Loop) and (inner.count == loop.count or (constant_int(inner.count) or 0) > 0):
            found |= _certain(inner)
    return found


def _name(cell: _Cell) -> str:
    loads = (access.result.name for access in cell.accesses if isinstance(access, Load))
    return next(loads, cell.place.array.name)
