"""Turns a loop and the short loop inside it into one, so that a pipeline fills once and not for every row.

Iteration `t` of the new loop does row `t / n` and column `t - n * (t / n)`, which is loop coalescing
(Polychronopoulos, 1987). Where the rows of an array lie end to end the quotient cancels from its address, and
flattening costs nothing. Code before the inner loop is repeated in every iteration, and code after it takes
effect only in a row's last.
"""

from __future__ import annotations

from attrs import evolve

from lang.limits import MAX_ELEMENTS
from lang.middle import ir
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.affine import INDEX_TYPE, AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, written_arrays
from lang.middle.analysis.uses import use_counts
from lang.middle.builder import Substitution, zero
from lang.middle.ir import Body, Carried, Kernel, Load, Loop, Op, Operand, Store, Value
from lang.middle.transforms.loop_builder import (
    LoopBuilder,
    Values,
    bind_results,
    inits_of,
    is_plain,
    primed_index,
)


def flatten_nests(kernel: Kernel) -> Kernel:
    """Flatten each innermost loop with the loop around it, or return the kernel itself if none can be."""
    affine = AffineAnalysis(kernel)
    chosen = [loop for loop in ir.loops(kernel.body) if _can_flatten(loop, affine)]
    return _Flattener(kernel, chosen).run() if chosen else kernel


def _split(outer: Loop) -> tuple[Body, Loop, Body]:
    """Return the code before the only inner loop, that loop, and the code after it."""
    (inner,) = ir.child_loops(outer.body)
    position = outer.body.index(inner)
    return outer.body[:position], inner, outer.body[position + 1 :]


def _can_flatten(outer: Loop, affine: AffineAnalysis) -> bool:
    if len(ir.loops(outer.body)) != 1 or outer.info.is_remainder:
        return False
    head, inner, tail = _split(outer)
    if not is_plain(outer) or not is_plain(inner) or affine.varies(inner.bound, outer):
        return False
    written = written_arrays(inner.body)
    for node in head:
        if not isinstance(node, Op) and not (isinstance(node, Load) and node.place.array not in written):
            return False
    # An empty row still runs the code around it, and would have no iteration in which to do so.
    is_perfect = not tail and len(_passed_through(outer, inner)) == len(outer.carried)
    if not is_perfect and affine.ranges(inner.bound).low < 1:
        return False
    return _product_fits(outer, inner, affine)


def _passed_through(outer: Loop, inner: Loop) -> dict[Carried, Carried]:
    """Return each inner variable that runs on from row to row, with the outer one that holds it."""
    uses = use_counts(outer.body, *ir.operands(outer))
    found = {}
    for holder in outer.carried:
        for carried in inner.carried:
            if (carried.init, carried.result) == (holder.value, holder.next) and uses[holder.value] == 1:
                found[carried] = holder
    return found


def _product_fits(outer: Loop, inner: Loop, affine: AffineAnalysis) -> bool:
    """Return whether the product of the counts cannot wrap. No loop walks further than an array reaches."""
    rows, columns = affine.ranges.max_trips(outer), affine.ranges.max_trips(inner)
    for node in ir.walk(outer.body):
        if isinstance(node, MemoryAccess) and node.guard is None:
            strides = [_strides(subscript, outer, inner, affine) for subscript in node.place.subscripts]
            if (True, False) in strides and (False, True) in strides:
                return True
            if any(by_row for by_row, _ in strides):
                rows = min(rows, MAX_ELEMENTS)
            if any(by_column for _, by_column in strides):
                columns = min(columns, MAX_ELEMENTS)
    return rows * columns <= INDEX_TYPE.max


def _strides(subscript: Operand, outer: Loop, inner: Loop, affine: AffineAnalysis) -> tuple[bool, bool]:
    """Return whether the subscript is known to step steadily with the outer loop, and with the inner."""
    rest, by_row = affine(subscript).split(outer.index)
    rest, by_column = rest.split(inner.index)
    if by_row.constant is None or by_column.constant is None or not affine.invariant(rest, outer):
        return False, False
    return 0 < abs(by_row.constant) < MAX_ELEMENTS, 0 < abs(by_column.constant) < MAX_ELEMENTS


class _Flattener(LoopBuilder):
    def __init__(self, kernel: Kernel, chosen: list[Loop]) -> None:
        super().__init__(kernel)
        self.chosen = chosen

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if loop not in self.chosen:
            super().visit_loop(loop, new)
            return
        _, inner, _ = _split(loop)
        through = _passed_through(loop, inner)
        restarted = tuple(carried for carried in inner.carried if carried not in through)
        columns = self.op("max", new(inner.bound), ZERO)
        count = self.op("mul", self.op("max", new(loop.bound), ZERO), columns)

        def iteration(index: Value, values: Values) -> Values:
            own = Substitution(new)
            own.update(zip((carried.value for carried in loop.carried + restarted), values, strict=True))
            return self._emit_iteration(loop, through, index, columns, own)

        # The first iteration restarts the inner variables, so any first value will do for them.
        inits = [*inits_of(loop, new), *(zero(carried.value.type) for carried in restarted)]
        info = evolve(inner.info.for_copy(), max_trips=None)
        like = evolve(inner, index=primed_index(inner), carried=loop.carried + restarted)
        results = self.build_loop(like, count, info, inits, iteration)
        bind_results(loop, results[: len(loop.carried)], new)

    def _emit_iteration(
        self, outer: Loop, through: dict[Carried, Carried], index: Value, columns: Operand, new: Substitution
    ) -> Values:
        """Emit one iteration, and return the next values of the outer variables, then of the others."""
        head, inner, tail = _split(outer)
        row = new[outer.index] = self.op("div", index, columns, name=outer.index.name)
        # Written as a difference, and not as a remainder, the column cancels against the row in an address.
        column = self.op("sub", index, self.op("mul", row, columns), name=inner.index.name)
        self.copy(head, new)

        is_first = self.op("eq", column, ZERO)
        values = []
        for carried in inner.carried:
            init = new(carried.init)
            values.append(
                init if carried in through else self.op("select", is_first, init, new(carried.value))
            )
        bind_results(inner, self.copy_iteration(inner, column, values, new), new)

        is_last = self.op("eq", column, self.op("sub", columns, ONE))
        for node in tail:
            if isinstance(node, Load | Store):
                guard = is_last if node.guard is None else self.op("select", is_last, new(node.guard), ZERO)
                node = evolve(node, guard=guard)
            self.copy([node], new)
        nexts = []
        for carried in outer.carried:
            changes = ONE if carried in through.values() else is_last
            nexts.append(self.op("select", changes, new(carried.next), new(carried.value)))
        return [*nexts, *(new(carried.result) for carried in inner.carried if carried not in through)]
