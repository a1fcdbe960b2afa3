"""Unrolls loops: in full, by a factor with a run-time remainder, or with the inner loops jammed together.

A reduction may be split among several accumulators. Unroll-and-jam follows Callahan, Cocke and Kennedy
(1988).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from attrs import evolve, frozen

from lang.diagnostics import Diagnostic
from lang.middle import ir
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.jamming import Part, sequential_variables, split_into_parts
from lang.middle.analysis.reductions import Reduction, reductions
from lang.middle.builder import Substitution, fresh, zero
from lang.middle.ir import Body, Carried, Const, Kernel, Load, Loop, LoopInfo, Node, Op, Operand, Value
from lang.middle.transforms.simplify import Simplifier

MAX_ADDED_OPERATIONS = 20_000  # operations that unrolling may add to a kernel


@frozen
class Unrolling:
    """How to unroll one loop."""

    factor: int  # 0 for all the iterations
    accumulators: int = 1  # for each reduction; more than one also computes a linear recurrence ahead
    jam: bool = False  # only for a loop that `can_jam`
    fast_math: bool = False
    in_turn: bool = False  # jammed copies take turns in straight code, as they must unless independent

    def is_full(self, count: int) -> bool:
        """Return whether a loop of this many iterations should leave no loop behind."""
        return self.factor == 0 or (count <= self.factor and not self.jam)


FULL_UNROLLING = Unrolling(0)


def unroll_loops(kernel: Kernel, plans: Mapping[Loop, Unrolling]) -> Kernel:
    """Unroll these loops, which are the kernel's own objects. With none, return the kernel itself."""
    return _Unroller(kernel, plans).run() if plans else kernel


def unroll_as_requested(kernel: Kernel) -> Kernel:
    """Do what each `unroll` in the source says."""
    plans = {}
    for loop in ir.loops(kernel.body):
        factor = loop.info.requested_unroll
        if factor is not None and factor != 1 and loop.info.unrolled == 1:
            plans[loop] = Unrolling(factor)
    return unroll_loops(kernel, plans)


def drop_unroll_requests(kernel: Kernel) -> Kernel:
    """Return the kernel as if its source had no `unroll` in it."""

    def without_request(loop: Loop) -> Loop:
        return evolve(loop, info=evolve(loop.info, requested_unroll=None))

    return evolve(kernel, body=ir.map_loops(kernel.body, without_request))


class _Unroller(Simplifier):
    def __init__(self, kernel: Kernel, plans: Mapping[Loop, Unrolling]) -> None:
        super().__init__(kernel)
        self.plans = plans
        self.operations_left = MAX_ADDED_OPERATIONS
        self.mark: Callable[[LoopInfo], LoopInfo] | None = None  # for the loops of a remainder

    def emit(self, node: Node, depth: int | None = None) -> None:
        if self.mark and isinstance(node, Loop):
            node = evolve(node, info=self.mark(node.info))
        super().emit(node, depth)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        plan, trips = self.plans.get(loop), new.optional(loop.count)
        count = constant_int(trips)
        if plan and count is not None and plan.is_full(count):
            self._charge(loop, count)
            self.unroll_fully(loop, count, new)
        elif plan and plan.factor > 1 and (trips is None or self.ranges(trips).high >= plan.factor):
            self._charge(loop, plan.factor + 1)
            self._unroll(loop, plan, new)
        else:
            super().visit_loop(loop, new)

    def _charge(self, loop: Loop, copies: int) -> None:
        """Count these copies of the body against the limit, and refuse the kernel if they pass it."""
        self.operations_left -= max(0, copies - 1) * max(1, ir.count_nodes(loop.body))
        if self.operations_left < 0:
            raise Diagnostic(
                f"unrolling this loop would add more than {MAX_ADDED_OPERATIONS:,} operations, "
                "which is the limit",
                loop.span,
                hint="give `unroll` a smaller factor, or leave it out and let the compiler choose",
            )

    def _unroll(self, loop: Loop, plan: Unrolling, new: Substitution) -> None:
        """Emit a main loop that does `factor` iterations at a time, and a remainder loop for the rest."""
        if loop.count is None:  # the copies that follow its end do nothing, so there is no remainder
            values, _ = self._emit_main_loop(loop, plan, None, new)
            new.update(zip((carried.result for carried in loop.carried), values, strict=True))
            return
        count = new(loop.count)
        factor = Const(plan.factor)
        is_power_of_two = plan.factor.bit_count() == 1
        if is_power_of_two:
            rounds = self.op("sar", count, Const(plan.factor.bit_length() - 1))
        else:
            rounds = self.op("div", count, factor)
        values, not_broken = self._emit_main_loop(loop, plan, rounds, new)
        self.span = loop.span
        done = self.op("mul", rounds, factor)
        if is_power_of_two:  # the shift rounds a negative count down, so subtracting would leave iterations
            left = self.op("rem", self.op("max", count, ZERO), factor)
        else:
            left = self.op("sub", count, done)
        self._emit_remainder(
            loop, self.op("select", not_broken, left, ZERO), plan.factor - 1, done, values, new
        )

    def _emit_main_loop(
        self, loop: Loop, plan: Unrolling, rounds: Operand | None, new: Substitution
    ) -> tuple[list[Operand], Operand]:
        """Emit the unrolled loop. Return the variables after it, and whether no `break` was taken."""
        accumulators = plan.factor if plan.jam else plan.accumulators
        split = reductions(loop, plan.fast_math) if accumulators > 1 else {}
        if plan.jam:
            split = {carried: found for carried, found in split.items() if not found.linear}
        variables = [
            _Variable(self, carried, new(carried.init), split.get(carried), accumulators)
            for carried in loop.carried
        ]
        index = fresh(loop.index)
        not_broken = Value(name="going")  # `keep_going`, carried out to the remainder
        self.enter(
            rounds, index, [not_broken, *(value for variable in variables for value in variable.values)]
        )
        first = self.op("mul", index, Const(plan.factor))
        indices = [self.op("add", first, Const(copy), name=index.name) for copy in range(plan.factor)]
        if plan.jam:
            self._copy_jammed(loop, plan, indices, variables, new)
        else:
            self._copy_in_turn(loop, indices, variables, new)
        self.span = loop.span
        carried = [each for variable in variables for each in variable.carried(plan.factor, new)]
        keep_going = new.optional(loop.keep_going)
        carried.append(Carried(not_broken, ONE, keep_going or ONE, fresh(not_broken)))
        max_trips = None if loop.info.max_trips is None else loop.info.max_trips // plan.factor
        info = evolve(loop.info, max_trips=max_trips, unrolled=loop.info.unrolled * plan.factor)
        self.emit(Loop(index, rounds, tuple(carried), self.leave(), info, keep_going))
        return [variable.result() for variable in variables], carried[-1].result if keep_going else ONE

    def _copy_in_turn(
        self, loop: Loop, indices: list[Operand], variables: list[_Variable], new: Substitution
    ) -> None:
        for copy, index in enumerate(indices):
            nexts = self.copy_iteration(loop, index, [variable[copy] for variable in variables], new)
            for variable, following in zip(variables, nexts, strict=True):
                variable[copy] = following

    def _copy_jammed(
        self,
        loop: Loop,
        plan: Unrolling,
        indices: list[Operand],
        variables: list[_Variable],
        new: Substitution,
    ) -> None:
        copies = [Substitution({**new, loop.index: index}) for index in indices]
        passes_in = sequential_variables(loop, plan.fast_math)
        reduced = [variable for variable in variables if variable.source not in passes_in]
        for copy, own in enumerate(copies):
            own.update((variable.source.value, variable[copy]) for variable in reduced)
        for position, part in enumerate(split_into_parts(loop.body)):
            passed = [variable for variable in variables if passes_in.get(variable.source) == position]
            if isinstance(part, Loop) or not passed:
                self._copy_part(part, plan, copies)
            else:
                self._pass_variables_along(part, passed, copies)
        for copy, own in enumerate(copies):
            for variable in reduced:
                variable[copy] = own(variable.source.next)

    def _pass_variables_along(self, part: Body, passed: list[_Variable], copies: list[Substitution]) -> None:
        """Copy straight code for each copy in turn, which takes these variables from the one before."""
        for copy, own in enumerate(copies):
            own.update((variable.source.value, variable[copy]) for variable in passed)
            self.copy(part, own)
            for variable in passed:
                variable[copy] = own(variable.source.next)

    def _copy_part(self, part: Part, plan: Unrolling, copies: list[Substitution]) -> None:
        """Copy a part for every copy. Node by node is best where it is legal: shared values die soon."""
        if isinstance(part, Loop):
            self._fuse_copies(part, plan, copies)
        elif plan.in_turn and not all(isinstance(node, Op | Load) for node in part):
            for own in copies:
                self.copy(part, own)
        else:
            for node in part:
                for own in copies:
                    self.copy([node], own)

    def _fuse_copies(self, loop: Loop, plan: Unrolling, copies: list[Substitution]) -> None:
        """Emit one inner loop that does the work of all its copies."""
        index = fresh(loop.index)
        count = copies[0].optional(loop.count)  # the same in every copy
        pairs = [(own, carried, fresh(carried.value)) for own in copies for carried in loop.carried]
        self.enter(count, index, (value for _, _, value in pairs))
        for own in copies:
            own[loop.index] = index
        for own, carried, value in pairs:
            own[carried.value] = value
        for part in split_into_parts(loop.body):
            self._copy_part(part, plan, copies)
        fused = tuple(Carried(value, own(c.init), own(c.next), fresh(c.result)) for own, c, value in pairs)
        info = evolve(loop.info, unrolled=loop.info.unrolled * len(copies))
        self.emit(evolve(loop, index=index, count=count, carried=fused, body=self.leave(), info=info))
        for (own, carried, _), copied in zip(pairs, fused, strict=True):
            own[carried.result] = copied.result

    def _emit_remainder(
        self,
        loop: Loop,
        count: Operand,
        max_trips: int,
        done: Operand,
        values: list[Operand],
        new: Substitution,
    ) -> None:
        """Emit a loop for the `count` iterations that follow the first `done`, starting from `values`."""
        index = fresh(loop.index)
        carried = [evolve(c, init=init) for c, init in zip(loop.carried, values, strict=True)]
        source_index = Op(loop.index, "add", (done, index), loop.span)
        rest = evolve(loop, index=index, count=count, carried=tuple(carried), body=(source_index, *loop.body))
        # A row that is sure to be left over takes long enough for its own loops to be tuned.
        around, is_substantial = self.mark, isinstance(count, Const) and not ir.is_innermost(loop)
        self.mark = around or (LoopInfo.for_copy if is_substantial else LoopInfo.for_remainder)
        super().visit_loop(evolve(rest, info=evolve(loop.info, max_trips=max_trips, requested_unroll=1)), new)
        self.mark = around


class _Variable:
    """A carried value of an unrolled loop. Index it by a copy of the body for what that copy sees."""

    def __init__(
        self,
        build: Simplifier,
        source: Carried,
        init: Operand,
        reduction: Reduction | None,
        accumulators: int,
    ) -> None:
        self.build = build
        self.source = source
        self.reduction = reduction
        self.linear = reduction.linear if reduction else ()
        self.inits = [init]
        if reduction and not self.linear:
            self.inits += [reduction.neutral(init.type)] * (accumulators - 1)
        self.values = [fresh(source.value) for _ in self.inits]
        self.results = [fresh(source.result) for _ in self.inits]
        # Ahead of a linear recurrence, the copies work from zero and the variable's share is added last.
        self.current: list[Operand] = [zero(init.type)] if self.linear else list(self.values)
        if len(self.values) == 1:
            build.ranges.known[self.values[0]] = build.ranges(source.value)

    def __getitem__(self, copy: int) -> Operand:
        return self.current[copy % len(self.current)]

    def __setitem__(self, copy: int, value: Operand) -> None:
        self.current[copy % len(self.current)] = value

    def carried(self, copies: int, new: Substitution) -> Iterable[Carried]:
        """Return what the unrolled loop carries for this variable, once the copies of the body are made."""
        if self.linear:
            gain = reduce(lambda a, b: self.build.op("mul", a, b), [self._gain(new)] * copies)
            self[0] = self.build.op("add", self[0], self.build.op("mul", self.values[0], gain))
        return map(Carried, self.values, self.inits, self.current, self.results)

    def _gain(self, new: Substitution) -> Operand:
        """Return what one iteration multiplies the variable by: its operations on 1, with nothing added."""
        share: dict[Operand, Operand] = {self.source.value: Const(1, self.source.value.type)}
        for op in self.linear:
            scales = op.opcode in ("mul", "shl")
            args = [share.get(arg, new(arg) if scales else zero(arg.type)) for arg in op.args]
            share[op.result] = self.build.op(op.opcode, *args)
        return share[self.source.next]

    def result(self) -> Operand:
        """Return the variable's value after the loop, with its accumulators combined by a tree."""
        parts: list[Operand] = list(self.results)
        while self.reduction and len(parts) > 1:
            parts = [*parts[2:], self.build.op(self.reduction.opcode, *parts[:2])]
        return parts[0]
