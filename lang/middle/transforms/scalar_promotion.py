"""Keeps in a register an array element that a loop always finds at the same place.

The element is loaded before the outermost loop that allows it, carried, and stored after (register promotion,
after Cooper and Lu, 1997); one that is only read is simply hoisted. Neither access can fault: the place is
proven to be inside its array, or else the access happens only if the loop would have made it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from attrs import define

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, overlap, reference
from lang.middle.analysis.local_arrays import is_small_local
from lang.middle.analysis.sections import filled_array
from lang.middle.builder import Substitution, fresh, zero
from lang.middle.ir import Array, Carried, Kernel, Load, Loop, Node, Operand, Place, Store, Value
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
    value: Operand = ZERO  # what it holds at the point that copying has reached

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
        self.registers_left = most  # how many more elements the current nest may keep in registers
        self.cells: dict[Node, _Cell] = {}  # by access
        self.filled: dict[Array, bool] = {}  # by array met so far, whether it was surely given its contents

    def visit(self, node: Node, new: Substitution) -> None:
        cell = self.cells.get(node)
        if isinstance(node, Loop) and (array := filled_array(node)):
            self.filled.setdefault(array, True)
        elif isinstance(node, MemoryAccess) and node.place.array not in self.filled:
            keeps_its_fill = is_small_local(node.place.array)  # a larger one's may have been found dead
            self.filled[node.place.array] = (
                keeps_its_fill and isinstance(node, Store) and self._surely_runs(node)
            )
        if cell and isinstance(node, Load):
            new[node.result] = self.op("select", new(node.guard or ONE), cell.value, zero(cell.value.type))
        elif cell and isinstance(node, Store):
            stored = as_stored(self, new(node.value), node.place.array)
            cell.value = self.op("select", new(node.guard or ONE), stored, cell.value)
        else:
            super().visit(node, new)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        registers_left = self.registers_left
        chosen = []
        # Nothing is gained by moving accesses out of a loop that only decides whether its body runs.
        for cell in () if ir.is_condition(loop) else self._choose_cells(loop):
            chosen.append((cell, self._load_before(cell, loop, new)))
            self.cells.update(dict.fromkeys(cell.accesses, cell))
        self._carry_through(loop, new)
        for cell, guard in chosen:
            if cell.written:
                self.span = cell.accesses[-1].span
                self.store(cell.value, new.place(cell.place), guard)
        self.registers_left = registers_left

    def _load_before(self, cell: _Cell, loop: Loop, new: Substitution) -> Operand:
        """Give the cell its value before the loop, and return the guard for storing it afterwards."""
        first = cell.accesses[0]
        runs = self.runs(new.optional(loop.count))
        if isinstance(first, Store) and first in _certain_accesses(loop):
            cell.value = zero(cell.place.array.element.promoted)
            return runs
        guard = ONE if self._is_safe_to_load(cell.place) else runs
        self.span = first.span
        cell.value = self.load(new.place(cell.place), guard, _cell_name(cell))
        return guard

    def _carry_through(self, loop: Loop, new: Substitution) -> None:
        """Copy the loop, with a carried variable for each promoted element that it stores to."""
        stores = (node for node in ir.walk(loop.body) if isinstance(node, Store) and node in self.cells)
        inits = {self.cells[store]: self.cells[store].value for store in stores}
        values = {cell: Value(init.type, _cell_name(cell)) for cell, init in inits.items()}
        head = self.open(loop, new)
        for cell, value in values.items():
            self.declare(value)
            cell.value = value
        self.copy(loop.body, new)
        more = {cell: Carried(value, inits[cell], cell.value, fresh(value)) for cell, value in values.items()}
        self.close(loop, head, new, more.values())
        for cell, carried in more.items():
            cell.value = carried.result

    def _choose_cells(self, loop: Loop) -> Iterator[_Cell]:
        """Yield the elements to promote in this loop, the most used first, while registers last."""
        groups: defaultdict[Hashable, list[MemoryAccess]] = defaultdict(list)
        moving: defaultdict[Array, list[MemoryAccess]] = defaultdict(list)
        for node in ir.walk(loop.body):
            if isinstance(node, MemoryAccess) and node not in self.cells:
                if any(self.affine.varies(x, loop) for x in node.place.operands):
                    moving[node.place.array].append(node)
                else:
                    groups[reference(node, self.affine, None).stream].append(node)
        cells = [_Cell(accesses) for accesses in groups.values()]
        certain = _certain_accesses(loop)
        safe = [c for c in cells if self._is_safe_to_load(c.place) or not certain.isdisjoint(c.accesses)]
        if self.kernel.core:  # another core may be using an element that this one would have left alone
            sure = {access for access in certain if isinstance(access, Store)}
            safe = [c for c in safe if not c.written or not sure.isdisjoint(c.accesses)]
        if ir.has_fence(loop):
            safe = [cell for cell in safe if not cell.place.array.role.writable]
        for cell in sorted(safe, key=lambda cell: -len(cell.accesses)):
            cost = 0 if is_small_local(cell.place.array) else 1  # such an array may then vanish
            if cost <= self.registers_left and self._has_no_alias(
                cell, cells, moving[cell.place.array], loop
            ):
                self.registers_left -= cost
                yield cell

    def _has_no_alias(self, cell: _Cell, cells: list[_Cell], moving: list[MemoryAccess], loop: Loop) -> bool:
        """Return whether no other access can touch the element, unless both only read."""
        if not cell.place.array.role.writable:
            return True
        others = [(access, isinstance(access, Store)) for access in moving]
        others += [
            (c.accesses[0], c.written) for c in cells if c is not cell and c.place.array is cell.place.array
        ]
        own = reference(cell.accesses[0], self.affine, loop)
        written = cell.written
        return not any(
            (written or writes) and overlap(own, reference(other, self.affine, loop), self.affine, loop)
            for other, writes in others
        )

    def _surely_runs(self, store: Store) -> bool:
        """Return whether the store has no guard, and the loops that it steps through are sure to run."""
        if store.guard is not None:
            return False
        for subscript in store.place.subscripts:
            for variable in self.affine(subscript).variables:
                nest = self.affine.nests.get(variable)
                if not nest or not constant_int(nest[-1].count):
                    return False
        return True

    def _is_safe_to_load(self, place: Place) -> bool:
        """Return whether the element may be loaded even where the source would not have."""
        if self.kernel.core and place.array.role.writable:
            return False
        if place.array.role is Role.LOCAL and not self.filled.get(place.array):
            return False
        if place.array.shape is None:  # its sizes may be constants here only because of a test further out
            return False
        pairs = zip(place.subscripts, place.sizes, strict=True)
        return all(
            self.ranges(subscript).within(0, (constant_int(size) or 0) - 1) for subscript, size in pairs
        )


def _certain_accesses(loop: Loop) -> set[MemoryAccess]:
    """Return the accesses that any iteration is sure to make."""
    found = {node for node in loop.body if isinstance(node, MemoryAccess) and node.guard is None}
    for inner in loop.body:
        if isinstance(inner, Loop) and (inner.count == loop.count or (constant_int(inner.count) or 0) > 0):
            found |= _certain_accesses(inner)
    return found


def _cell_name(cell: _Cell) -> str:
    loads = (access.result.name for access in cell.accesses if isinstance(access, Load))
    return next(loads, cell.place.array.name)
