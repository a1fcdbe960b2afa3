"""Computes a nest's recurring values once, into arrays that the nest then reads.

That takes off a zero point, or works out a channel's rounding mask, once and not for every pixel. It also
repacks narrow elements as those that the machine's wide loads take, as a BLAS packs its panels (Goto and van
de Geijn, 2008). What follows from tables alone becomes a new table, and costs no time at all.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import product

from attrs import frozen

from lang.middle import ir
from lang.middle.algebra import constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.recurring import RecurringValues
from lang.middle.analysis.trip_counts import estimate_operations
from lang.middle.analysis.uses import backward_slice
from lang.middle.builder import Substitution
from lang.middle.ir import Body, Const, Kernel, Load, Loop, Node, Operand, Place, Value
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.loop_builder import LoopBuilder, Values, as_new_loops
from lang.middle.transforms.simplify import Simplifier
from lang.signature import Element, Role
from lang.types import I32, Number

_MOST_ELEMENTS = 16_384  # in one array
_MOST_FOLDED = 100_000  # operations that are run to make a table, as a bound on compile time


def precompute(kernel: Kernel, repack_as: Element | None = None, as_records: bool = False) -> Kernel:
    """Return the kernel with recurring values in arrays, or the kernel itself if it has none.

    With `repack_as`, each narrower array that an innermost loop reads again and again is copied as that.
    With `as_records`, the words that one iteration needs lie side by side in one array.
    """
    level = 0
    while True:  # from the outside in, so that each value leaves as many loops as it can
        affine = AffineAnalysis(kernel)
        outers = [loop for loop in ir.loops(kernel.body) if len(affine.nests[loop.index]) == level + 1]
        if not outers:
            return kernel
        batches = {}
        for loop in outers:
            batches[loop] = _find_batches(RecurringValues(loop, affine), affine, repack_as, as_records)
        if any(batches.values()):
            kernel = cleanup(_Precomputer(kernel, batches, repack_as).run())
        level += 1


@frozen
class _Batch:
    """Values that one nest of new loops computes."""

    values: tuple[Value, ...]
    nodes: Body  # all that they come from
    path: tuple[Loop, ...]  # the inner loops around them
    dimensions: tuple[Loop, ...]  # those of the path with which they vary
    shape: tuple[int, ...]
    as_records: bool


def _find_batches(
    recurring: RecurringValues, affine: AffineAnalysis, repack_as: Element | None, as_records: bool
) -> list[_Batch]:
    absorbed = set(ir.walk(tuple(recurring.paths)))
    others = (node for node in ir.walk((recurring.outer,)) if node not in absorbed)
    wanted = {operand for node in others for operand in ir.operands(node)}
    from_memory: set[Operand] = set()
    grouped: defaultdict[tuple[tuple[Loop, ...], tuple[Loop, ...]], list[Value]] = defaultdict(list)
    loaded: defaultdict[tuple[tuple[Loop, ...], tuple[Loop, ...]], list[Value]] = defaultdict(list)
    for node, path in recurring.paths.items():
        is_work = isinstance(node, Loop) or not from_memory.isdisjoint(ir.operands(node))
        if is_work or isinstance(node, Load):
            from_memory.update(ir.results(node))
        for value in ir.results(node):
            dimensions = tuple(loop for loop in path if loop in recurring.indices[value])
            if value in wanted and dimensions and (is_work or _is_narrow_stream(node, dimensions, repack_as)):
                grouped[path, dimensions].append(value)
            elif value in wanted and isinstance(node, Load) and node.place.array.element is Element.I32:
                loaded[path, dimensions].append(value)
    batches = []
    for (path, dimensions), values in grouped.items():
        shape = tuple(map(affine.ranges.max_trips, dimensions))
        if 0 < math.prod(shape) <= _MOST_ELEMENTS:
            if as_records:  # a word that is only loaded joins them, and so needs no pointer of its own
                values += loaded[path, dimensions]
            sources = backward_slice(list(recurring.paths), values)
            batches.append(_Batch(tuple(values), sources, path, dimensions, shape, as_records))
    return batches


def _is_narrow_stream(node: Node, dimensions: tuple[Loop, ...], repack_as: Element | None) -> bool:
    """Return whether an innermost loop walks through elements that are too narrow for the wide loads."""
    if not isinstance(node, Load) or repack_as is None or not ir.is_innermost(dimensions[-1]):
        return False
    return node.place.array.element.size < repack_as.size


class _Precomputer(LoopBuilder):
    def __init__(self, kernel: Kernel, batches: dict[Loop, list[_Batch]], repack_as: Element | None) -> None:
        super().__init__(kernel)
        self.batches = batches
        self.repack_as = repack_as
        self.places: dict[Value, Place] = {}  # where the old loops find each value

    def visit(self, node: Node, new: Substitution) -> None:
        super().visit(node, new)  # what is no longer needed of it is dead code
        for value in ir.results(node):
            if value in self.places:
                new[value] = self.load(new.place(self.places[value]), name=value.name)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        for batch in self.batches.get(loop, ()):
            self.span = batch.nodes[-1].span
            places = self._as_tables(batch) or self._fill_arrays(batch, loop, new)
            self.places.update(zip(batch.values, places, strict=True))
        super().visit_loop(loop, new)

    def _add_arrays(self, batch: _Batch, rows: Sequence[Sequence[Number]] = ()) -> list[Place]:
        """Add the arrays for a batch, which are tables if it has `rows`. Return the place of each value."""
        words = [value for value in batch.values if self._element(value) is Element.I32]
        record = words if batch.as_records and len(words) > 1 else []
        groups = [[value] for value in batch.values if value not in record] + ([record] if record else [])
        subscripts = tuple(loop.index for loop in batch.dimensions)
        places = {}
        for group in groups:
            columns = [batch.values.index(value) for value in group]
            data = tuple(row[column] for row in rows for column in columns) or None
            stem = "table" if rows else "record" if group is record else group[0].variable or "ready"
            shape = (*batch.shape, len(group)) if group is record else batch.shape
            array = self.add_array(stem, self._element(group[0]), shape, data)
            for position, value in enumerate(group):
                field = (Const(position),) if group is record else ()
                places[value] = Place(array, (*subscripts, *field), tuple(map(Const, shape)))
        return [places[value] for value in batch.values]

    def _element(self, value: Value) -> Element:
        """Return the narrowest element that holds the value and suits the machine's loads."""
        known, narrowest = self.ranges(value), self.repack_as or Element.I16
        low, high = narrowest.limits
        if value.type is I32 and low <= known.low and known.high <= high:
            return narrowest
        return Element.of(value.type)

    def _as_tables(self, batch: _Batch) -> list[Place]:
        """Return each value's place in a table, or none unless they all follow from constants."""
        loads = (node for node in ir.walk(batch.nodes) if isinstance(node, Load))
        if any(load.place.array.role is not Role.TABLE for load in loads):
            return []
        if math.prod(batch.shape) * estimate_operations(batch.nodes) > _MOST_FOLDED:
            return []
        folder = _Folder(self.kernel)
        rows = []
        for indices in product(*map(range, batch.shape)):
            known = Substitution(
                zip((loop.index for loop in batch.dimensions), map(Const, indices), strict=True)
            )
            folder.copy(batch.nodes, known)
            rows.append([found.value for found in map(known, batch.values) if isinstance(found, Const)])
            if len(rows[-1]) < len(batch.values):
                return []
        return self._add_arrays(batch, rows)

    def _fill_arrays(self, batch: _Batch, outer: Loop, new: Substitution) -> list[Place]:
        """Emit the loops that compute the values, and return the places that hold them."""
        places = self._add_arrays(batch)
        own = Substitution(new)

        def fill(dimensions: tuple[Loop, ...]) -> Values:
            if not dimensions:
                self.copy(as_new_loops(batch.nodes), own)
                for value, place in zip(batch.values, places, strict=True):
                    self.store(own(value), own.place(place))
                return ()
            loop = dimensions[0]

            def iteration(index: Value, _values: Values) -> Values:
                own[loop.index] = index
                return fill(dimensions[1:])

            return self.build_loop(loop, new(loop.bound), ir.LoopInfo(loop.span), (), iteration)

        # Nothing may be loaded for a loop that does not run.
        unrepeated = [loop for loop in (outer, *batch.path) if loop not in batch.dimensions]
        runs = reduce(lambda a, b: self.op("and", a, b), (self.runs(new(loop.bound)) for loop in unrepeated))
        with self.version(f"works out beforehand what each iteration at line {outer.span.line} needs"):
            self.only_if(outer, runs, (), lambda: fill(batch.dimensions))
        return places


class _Folder(Simplifier):
    """Folds code whose inputs are constants, loops and all."""

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        count = constant_int(new.optional(loop.count))
        if count is None or count > _MOST_ELEMENTS:
            super().visit_loop(loop, new)
        else:
            self.unroll_fully(loop, count, new)
