"""Cuts a long inner loop into strips of constant length, and moves the loop over the strips outwards.

    for i { s = 0; for k in 0..n { s += x[i + k] * h[k] }; y[i] = s }

becomes a pass over `i` for each strip of `k`, with `s` kept in a buffer between the passes. A strip can be
unrolled in full, and its part of `h` then stays in registers for a whole pass. This is strip-mine-and-
interchange (Wolfe, 1989) with scalar expansion. Each variable still meets the inner iterations in their
order, so the inner loop need not be a reduction.
"""

from __future__ import annotations

import math

from attrs import evolve, frozen

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import may_follow
from lang.middle.analysis.uses import backward_slice, free_operands
from lang.middle.builder import Substitution
from lang.middle.ir import Array, Body, Const, Kernel, Load, Loop, Op, Operand, Store, Value
from lang.middle.transforms.loop_builder import (
    LoopBuilder,
    Values,
    bind_results,
    buffered,
    index_from,
    inits_of,
    is_plain,
)

_MOST_VARIABLES = 2  # each costs a load and a store in every pass


def strip_mine(kernel: Kernel, width: int) -> Kernel:
    """Cut each inner loop that has invariants to keep in registers into strips of up to `width`."""
    affine = AffineAnalysis(kernel)
    chosen = {}
    for outer in ir.loops(kernel.body):
        if nest := _find_nest(outer, width, affine):
            chosen[outer] = nest
    return _StripMiner(kernel, chosen).run() if chosen else kernel


@frozen
class _Nest:
    """A loop whose body is `head`, then `inner`, then `tail`."""

    outer: Loop
    head: Body
    inner: Loop
    tail: Body
    feeders: Body  # the nodes of the head that the inner loop needs
    width: int


def _find_nest(outer: Loop, width: int, affine: AffineAnalysis) -> _Nest | None:
    inners = ir.child_loops(outer.body)
    if (
        len(inners) != 1
        or not ir.is_innermost(inner := inners[0])
        or not is_plain(outer)
        or not is_plain(inner)
    ):
        return None
    if affine.varies(inner.bound, outer) or affine.ranges.max_trips(inner) <= width:
        return None
    if not 0 < len(inner.carried) <= _MOST_VARIABLES or not _has_invariant_row(outer, inner, affine):
        return None
    position = outer.body.index(inner)
    head, tail = outer.body[:position], outer.body[position + 1 :]
    feeders = backward_slice(head, free_operands(inner))
    needed = set(ir.all_operands((*feeders, inner)))
    if any(carried.value in needed for carried in outer.carried):
        return None
    if count := constant_int(inner.count):  # strips of nearly equal length leave no stub
        width = math.ceil(count / math.ceil(count / width))
    nest = _Nest(outer, head, inner, tail, feeders, width)
    return nest if _may_run_ahead(nest, affine) else None


def _has_invariant_row(outer: Loop, inner: Loop, affine: AffineAnalysis) -> bool:
    """Return whether the inner loop loads elements that are the same in every iteration of the outer."""
    for node in inner.body:
        if isinstance(node, Load):
            start, stride = affine.address(node.place).split(inner.index)
            if affine.invariant(start, outer) and affine.invariant(stride, outer):
                return True
    return False


def _may_run_ahead(nest: _Nest, affine: AffineAnalysis) -> bool:
    """Return whether the inner loop and its feeders may run before the tails of earlier iterations."""
    if not all(isinstance(node, Op | Load) for node in (*nest.head, *nest.inner.body)):
        return False
    loads = [node for node in (*nest.feeders, *nest.inner.body) if isinstance(node, Load)]
    stores = [node for node in nest.tail if isinstance(node, Store)]
    return not any(may_follow(store, load, affine, nest.outer) for store in stores for load in loads)


class _StripMiner(LoopBuilder):
    def __init__(self, kernel: Kernel, chosen: dict[Loop, _Nest]) -> None:
        super().__init__(kernel)
        self.chosen = chosen

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if loop not in self.chosen:
            super().visit_loop(loop, new)
            return
        nest = self.chosen[loop]
        buffers = [self.add_buffer(carried.value) for carried in nest.inner.carried]

        def tile(first: Operand, length: Operand, values: Values) -> Values:
            return _Passes(self, nest, buffers, first, length, new).emit(values)

        bind_results(loop, self.in_tiles(loop, new(loop.bound), inits_of(loop, new), tile), new)


@frozen
class _Passes:
    """The passes over one tile of the outer loop, which has `length` iterations from `first` on."""

    build: LoopBuilder
    nest: _Nest
    buffers: list[Array]
    first: Operand
    length: Operand
    new: Substitution

    def emit(self, values: Values) -> Values:
        """Emit a pass for the odd iterations, for each strip, and for the tail. Return the results."""
        build, inner, width = self.build, self.nest.inner, Const(self.nest.width)
        count = build.op("max", self.new(inner.bound), ZERO)
        odd = build.op("rem", count, width)
        # Where there is sure to be a strip, the last one shares its pass with the tail.
        last = width if build.ranges(count).low >= self.nest.width else ZERO
        before_last = build.op("sub", count, last)

        def strip(index: Value, _values: Values) -> Values:
            return self._partial_pass(build.op("add", odd, build.op("mul", index, width)), width)

        build.only_if(inner, build.op("gt", odd, ZERO), (), lambda: self._partial_pass(ZERO, odd))
        strips = evolve(inner, index=index_from(inner, odd))
        build.build_loop(strips, build.op("div", before_last, width), ir.LoopInfo(inner.span), (), strip)
        return self._final_pass(before_last, last, values)

    def _partial_pass(self, start: Operand, count: Operand) -> Values:
        """Emit a pass that runs these inner iterations, and leaves the variables in the buffers."""

        def iteration(index: Value, _values: Values) -> Values:
            new = self._enter(index, self.nest.feeders, ())
            for buffer, value in zip(self.buffers, self._resume(index, start, count, new), strict=True):
                self.build.store(value, buffered(buffer, index))
            return ()

        return self.build.build_loop(self._tile(), self.length, self._info(), (), iteration)

    def _final_pass(self, start: Operand, count: Operand, inits: Values) -> Values:
        outer = self.nest.outer

        def iteration(index: Value, values: Values) -> Values:
            new = self._enter(index, self.nest.head, values)
            bind_results(self.nest.inner, self._resume(index, start, count, new), new)
            self.build.copy(self.nest.tail, new)
            return [new(carried.next) for carried in outer.carried]

        return self.build.build_loop(self._tile(), self.length, self._info(), inits, iteration)

    def _tile(self) -> Loop:
        """Return the outer loop with the index of a pass, which counts from the start of its tile."""
        return evolve(self.nest.outer, index=index_from(self.nest.outer, self.first))

    def _enter(self, index: Value, head: Body, values: Values) -> Substitution:
        """Begin an iteration of a pass, and return what the outer loop's values have become."""
        outer = self.nest.outer
        new = Substitution({**self.new, outer.index: self.build.op("add", self.first, index)})
        new.update(zip((carried.value for carried in outer.carried), values, strict=False))
        self.build.copy(head, new)
        return new

    def _resume(self, index: Value, start: Operand, count: Operand, new: Substitution) -> Values:
        """Emit `count` inner iterations from `start`, after whatever an earlier pass left in the buffers."""
        build, inner = self.build, self.nest.inner
        build.span = inner.span
        resumes = build.op("ge", start, ONE)
        values = []
        for buffer, carried in zip(self.buffers, inner.carried, strict=True):
            saved = build.load(buffered(buffer, index), resumes, carried.value.name)
            values.append(build.op("select", resumes, saved, new(carried.init)))
        return build.copy_range(inner, start, count, values, new)

    def _info(self) -> ir.LoopInfo:
        info = self.nest.outer.info.for_copy()
        note = f"one of several passes, each for a strip of {self.nest.width} iterations of the loop inside"
        return evolve(info, notes=(*info.notes, note))
