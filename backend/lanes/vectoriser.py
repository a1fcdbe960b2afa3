"""Rewrites each loop that the tuner has marked: as a loop over whole vectors, and then a tail.

The tail is one more vector under a mask where the machine has masks, and otherwise a scalar loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve, frozen

from backend.lanes.covering import CoveredBody, Coverer, Layouts
from backend.lanes.emission import LaneBuilder, StepEmitter, Variables, needed_steps, roots_of
from backend.lanes.horizontal import check_can_combine, combine_lanes
from backend.lanes.patterns import LaneTable, lane_tables
from backend.lanes.region import Region
from backend.lanes.steps import Machine, Register
from backend.select.instr_info import InstrInfo
from lang.limits import deep_recursion
from lang.middle import ir
from lang.middle.algebra import ONE, ZERO, constant_int, identities
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.dependence import written_arrays
from lang.middle.analysis.lanes import LaneAnalysis, NotVectorisable
from lang.middle.analysis.ranges import Range
from lang.middle.builder import Substitution
from lang.middle.ir import Array, Const, Kernel, Loop, LoopInfo, Operand, Value
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.middle.transforms.loop_builder import Values, bind_results


@frozen
class Vectorised:
    """A kernel with its marked loops in lanes, and what became of each."""

    kernel: Kernel
    done: dict[Loop, str]  # by the marked loop, what the listing says of it
    refused: dict[Loop, str]  # why not


def vectorise(kernel: Kernel, instr_info: InstrInfo) -> Vectorised:
    """Put each marked loop into lanes. One that the machine cannot do so is left as it is."""
    if not any(loop.info.lanes for loop in ir.loops(kernel.body)):
        return Vectorised(kernel, {}, {})
    vectoriser = _Vectoriser(kernel, instr_info)
    with deep_recursion():
        rewritten = vectoriser.run()
    rewritten = eliminate_dead_code(evolve(rewritten, addresses=vectoriser.addresses))
    return Vectorised(rewritten if vectoriser.done else kernel, vectoriser.done, vectoriser.refused)


@frozen
class _Part:
    """A covered body, with the values that stand in it for the block's number and the tail's length."""

    coverer: Coverer
    body: CoveredBody
    block: Value | None
    active: Operand | None


class _Vectoriser(LaneBuilder):
    def __init__(self, kernel: Kernel, instr_info: InstrInfo) -> None:
        super().__init__(kernel, instr_info.machine)
        self._affine, self._tables = AffineAnalysis(kernel), lane_tables(instr_info)
        self._written = frozenset(written_arrays(ir.walk(kernel.body)))
        self.addresses = dict(kernel.addresses)
        self.done: dict[Loop, str] = {}
        self.refused: dict[Loop, str] = {}

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if lanes := loop.info.lanes:
            try:  # nothing is emitted until all of it is known to be possible
                self._vectorise(loop, lanes.count, self._tables[lanes.bits], new)
                return
            except NotVectorisable as reason:
                self.refused[loop] = str(reason)
        super().visit_loop(evolve(loop, info=evolve(loop.info, lanes=None)), new)

    def _vectorise(self, loop: Loop, lanes: int, table: LaneTable, new: Substitution) -> None:
        known = self._affine.ranges(loop.bound)
        analysis = LaneAnalysis(loop, self._affine, min(lanes, max(2, known.high)))
        if lanes == 1:
            self._pack_each_iteration(analysis, table, new)
            return
        count = constant_int(loop.count)
        main = self._cover(analysis, table, lanes, None, None) if known.high >= lanes else None
        tail = None
        has_tail = (count % lanes > 0) if count is not None else (1 << known.zeros) < lanes
        if has_tail and (table.is_wide or not main):
            with suppress(*[NotVectorisable] if main else []):
                tail = self._cover_tail(analysis, table, lanes, main.body.layouts if main else None)
        first = main or tail
        if first is None:
            raise NotVectorisable("it never runs")
        for carried, opcode in analysis.reductions.items():
            check_can_combine(opcode, carried.value.type, first.coverer.graph)
        self.done[loop] = _describe(first, has_tail, tail is not None)
        self._emit(loop, lanes, main, tail, has_tail, new)

    # Covering

    def _address_of(self, array: Array) -> Value:
        return self.addresses.setdefault(array, Value(name=f"&{array.name}"))

    def _region(
        self,
        analysis: LaneAnalysis,
        lanes: int,
        first: Polynomial,
        active: Operand | None,
        block: Value | None,
    ) -> Region:
        stored = frozenset(written_arrays(analysis.accesses))
        return Region(analysis, lanes, first, active, block, self._address_of, self._written, stored)

    def _pack_each_iteration(self, analysis: LaneAnalysis, table: LaneTable, new: Substitution) -> None:
        loop = analysis.loop
        coverer = Coverer(self._region(analysis, 1, Polynomial.of(loop.index), None, None), table, {})
        covered, finals = coverer.cover_in_turn()
        roots = [
            *roots_of(covered.body),
            *(r for each in (*covered.inits.values(), *finals.values()) for r in each),
        ]
        self.done[loop] = f"neighbouring operations are packed into {_mnemonics(roots)}"
        emitter = StepEmitter(self, coverer.graph, coverer.region, new, roots)
        with self.noting(self.done[loop]):
            emitter.loop(covered)
        new.update((carried.result, emitter.value(register)) for carried, (register,) in finals.items())

    def _cover(
        self,
        analysis: LaneAnalysis,
        table: LaneTable,
        lanes: int,
        layouts: Layouts | None,
        active: Operand | None,
        start: int | None = None,
    ) -> _Part:
        """Cover the body for one block of lanes: each whole one in turn, or else the one at `start`."""
        count, most = constant_int(analysis.loop.count), self._affine.ranges(analysis.loop.bound).high
        is_main = active is None and start is None
        if is_main and count is not None and count < 2 * lanes:
            start = 0
        block = Value(name=analysis.loop.index.name) if start is None else None
        ranges = {block: Range(0, most // lanes - is_main)} if block else {}
        if isinstance(active, Value):
            ranges[active] = Range(
                1,
                min(most, lanes - 1),
                min(self._affine.ranges(analysis.loop.bound).zeros, lanes.bit_length()),
            )
        first = Polynomial.of(block) * lanes if block else Polynomial.of(start or 0)
        coverer = Coverer(
            self._region(analysis, lanes, first, active, block if is_main else None), table, ranges
        )
        body = coverer.cover_lanes(layouts, starts_at_zero=start == 0)
        if not table.is_wide:
            _mnemonics(list(roots_of(body)))
        return _Part(coverer, body, block, active)

    def _cover_tail(
        self, analysis: LaneAnalysis, table: LaneTable, lanes: int, layouts: Layouts | None
    ) -> _Part:
        count, most = constant_int(analysis.loop.count), self._affine.ranges(analysis.loop.bound).high
        if count is not None and not analysis.reductions:
            return self._cover(analysis, table, count % lanes, layouts, None, count - count % lanes)
        if not table.is_wide:
            raise NotVectorisable(f"it runs fewer than {lanes} times")
        if count is not None:
            return self._cover(analysis, table, lanes, layouts, Const(count % lanes), count - count % lanes)
        return self._cover(analysis, table, lanes, layouts, Value(name="lanes"), 0 if most < lanes else None)

    # Emitting

    def _emit(
        self,
        loop: Loop,
        lanes: int,
        main: _Part | None,
        tail: _Part | None,
        has_tail: bool,
        new: Substitution,
    ) -> None:
        first = main or tail
        assert first
        analysis, layouts = first.coverer.region.analysis, first.body.layouts
        count = self.op("max", new(loop.bound), ZERO)
        blocks = self.op("sar", count, Const(lanes.bit_length() - 1))
        left = self.op("and", count, Const(lanes - 1))
        outer = StepEmitter(self, first.coverer.graph, first.coverer.region, new, ())
        sums: Variables = {}
        for carried, opcode in analysis.reductions.items():
            neutral = Const({**identities(carried.value.type), "sadd": 0}[opcode], carried.value.type)
            registers = first.coverer.broadcaster.in_layout(neutral, layouts[carried])
            sums = {**sums, carried: list(map(outer.value, registers))}
        with self.noting(self.done[loop]):
            if main:
                info = evolve(loop.info, unrolled=loop.info.unrolled * lanes, lanes=None, max_trips=None)
                sums = self._emit_part(main, loop, blocks, info, sums, Substitution(new))
        if tail:
            own = Substitution(
                {
                    **new,
                    **{
                        v: to for v, to in ((tail.block, blocks), (tail.active, left)) if isinstance(v, Value)
                    },
                }
            )
            with self.version("the last iterations, in lanes of their own"):
                sums = self._emit_part(
                    evolve(tail, block=None), loop, self.op("gt", left, ZERO), LoopInfo(loop.span), sums, own
                )
        done = count if tail or not has_tail else self.op("sub", count, left)
        values = []
        for carried in loop.carried:
            if carried in sums:
                opcode, kind = analysis.reductions[carried], carried.value.type
                total = combine_lanes(opcode, kind, sums[carried], first.coverer.graph, self, outer.value)
                values.append(self.op(opcode, new(carried.init), total, name=carried.value.name))
            else:
                values.append(
                    self._affine(carried.value).build(self, Substitution({**new, loop.index: done}))
                )
        if has_tail and not tail:
            info = evolve(loop.info, lanes=None, max_trips=lanes - 1, requested_unroll=1)
            rest = evolve(loop, info=info, body=ir.map_loops(loop.body, _as_remainder))
            values = list(self.copy_range(_as_remainder(rest), done, left, values, new))
        bind_results(loop, values, new)

    def _emit_part(
        self, part: _Part, loop: Loop, count: Operand, info: LoopInfo, sums: Variables, new: Substitution
    ) -> Variables:
        """Emit a body under a loop of so many iterations, or bare if that is sure to be one."""
        emitter = StepEmitter(self, part.coverer.graph, part.coverer.region, new, roots_of(part.body))

        def iteration(index: Operand, values: Values) -> Values:
            if part.block:
                new[part.block] = index
            nexts = emitter.body(part.body, _regrouped(values, sums))
            return [value for carried in sums for value in nexts[carried]]

        inits = [value for values in sums.values() for value in values]
        if count == ONE:
            return _regrouped(iteration(ZERO, inits), sums)
        like = evolve(loop, carried=tuple(carried for carried, values in sums.items() for _ in values))
        return _regrouped(self.build_loop(like, count, info, inits, iteration), sums)


def _regrouped(values: Values, like: Variables) -> Variables:
    remaining = iter(values)
    return {carried: [next(remaining) for _ in registers] for carried, registers in like.items()}


def _as_remainder(loop: Loop) -> Loop:
    return evolve(loop, info=loop.info.for_remainder())


def _mnemonics(roots: Sequence[Register]) -> str:
    """Return the packed instructions behind some registers, in words, or raise if there are none."""
    recipes = (step.recipe for step in needed_steps(roots))
    names = dict.fromkeys(
        f"`{recipe.desc.instruction.mnemonic}`" for recipe in recipes if isinstance(recipe, Machine)
    )
    if not names:
        raise NotVectorisable("no packed instruction does its work for less")
    return ", ".join(names)


def _describe(part: _Part, has_tail: bool, is_masked: bool) -> str:
    region = part.coverer.region
    text = f"{region.lanes} iterations of line {region.analysis.loop.span.line} run side by side"
    sums = [carried.value.variable for carried in region.analysis.reductions if carried.value.variable]
    if sums:
        text += f", each with its own `{'`, `'.join(dict.fromkeys(sums))}`"
    if has_tail and not is_masked:
        text += ", and what is left over in a scalar loop"
    return text
