"""Sums words into a double word with no carry at each step.

Two sums of words take the place of the wide one. The first wraps, and is the low word of the answer. The
second is coarse: it adds each term divided by `2 ** shift`, or something near that. While their errors add up
to less than a word, the two together give the high word exactly. For a product `x * h` the coarse term is
`x * (h >> shift)`, so each step is two multiply-accumulates. A loop that may run for longer than the errors
allow is cut into runs, and the wide sum takes its carry once after each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from attrs import evolve, frozen

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.ranges import value_ranges
from lang.middle.analysis.reductions import reductions
from lang.middle.analysis.uses import use_counts
from lang.middle.builder import IRBuilder, Substitution, fresh
from lang.middle.ir import Carried, Const, Kernel, Loop, LoopInfo, Node, Op, Operand, Value
from lang.signature import Element
from lang.types import I32, I64

# The shifts to try, the cheapest first. With none there is no coarse sum. The middle one splits a factor.
_EXACT, _BY_FACTOR, _BY_TERM = 0, 8, 16
_LEAST_TERMS = 3  # in straight code, fewer do not repay the steps that find the high word
_LEAST_TERMS_IN_RUN = 128  # a shorter run does not repay starting the loop again
_NOTE = "its 64-bit sums take no carry at each step"


def split_sums(kernel: Kernel) -> Kernel:
    """Return the kernel with each long sum of words done without carries."""
    return _SumSplitter(kernel).rewrite(kernel)


class _Term(NamedTuple):
    opcode: str  # `add` or `sub`
    value: Operand


@frozen
class _Sum:
    """A tree of wide additions and subtractions, as its terms."""

    narrow: tuple[_Term, ...]  # those that fit a word
    wide: tuple[_Term, ...]
    shift: int
    capacity: int  # how many times the narrow terms can be added before the answer is lost


class _SumSplitter(IRBuilder):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.span, value_ranges(kernel))
        self._old = {node.result: node for node in ir.walk(kernel.body) if isinstance(node, Op)}
        self._uses = use_counts(kernel.body, *kernel.outputs)

    def visit(self, node: Node, new: Substitution) -> None:
        found = self._analyse(node.result, repeats=1) if isinstance(node, Op) and _is_wide_sum(node) else None
        if isinstance(node, Op) and found and len(found.narrow) >= _LEAST_TERMS:
            total = self._join(*self._accumulate(found, ZERO, ZERO, new), found.shift, node.result.name)
            new[node.result] = self._add_wide(total, found.wide, new)
        else:
            super().visit(node, new)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        trips = self.ranges.max_trips(loop)
        can_cut = loop.count is not None and loop.keep_going is None
        sums = {}
        for carried, reduction in reductions(loop).items():
            if carried.value.type is I64 and reduction.opcode == "add" and not reduction.linear:
                found = self._analyse(carried.next, trips)
                if found and (found.capacity >= trips or can_cut):
                    sums[carried] = found
        if not sums or loop.count is None:
            super().visit_loop(loop, new)
        elif (capacity := min(each.capacity for each in sums.values())) >= trips:
            self._emit_run(loop, sums, new)
        else:
            self._emit_runs(loop, new(loop.count), sums, capacity.bit_length() - 1, new)

    # Analysis

    def _analyse(self, root: Operand, repeats: int) -> _Sum | None:
        """Return the cheapest way to split a sum whose terms are added up to `repeats` times."""
        narrow, wide = [], []
        pending = [_Term("add", root)]
        while pending:
            term = pending.pop()
            op = self._old.get(term.value) if isinstance(term.value, Value) else None
            if op and _is_wide_sum(op) and (op.result is root or self._uses[op.result] == 1):
                right = "add" if term.opcode == op.opcode else "sub"
                pending += [_Term(right, op.args[1]), _Term(term.opcode, op.args[0])]
            elif op and self.ranges(term.value).fits(Element.I32):
                narrow.append(term)
            else:
                wide.append(term)
        if not narrow:
            return None
        has_products = any(self._factors(term.value) for term in narrow)
        for shift in (_EXACT, _BY_FACTOR, _BY_TERM) if has_products else (_EXACT, _BY_TERM):
            capacity = I32.max // sum(self._growth(term.value, shift) for term in narrow)
            if capacity and (capacity >= repeats or capacity * len(narrow) >= _LEAST_TERMS_IN_RUN):
                return _Sum(tuple(narrow), tuple(wide), shift, capacity)
        return None

    def _factors(self, term: Operand) -> tuple[Operand, ...]:
        """Return the factors of a product that does not wrap. The one with more readers comes last."""
        op = self._old.get(term) if isinstance(term, Value) else None
        if op and op.opcode == "sext":
            return self._factors(op.args[0])
        if not op or not self.ranges.is_exact_product(op):
            return ()
        return tuple(sorted(op.args, key=lambda factor: isinstance(factor, Const) or self._uses[factor]))

    def _growth(self, term: Operand, shift: int) -> int:
        """Return the most that one term adds to the coarse sum or to its error."""
        magnitude = self.ranges(term).magnitude
        if shift == _EXACT:
            return max(1, magnitude)
        error = (1 << shift) - 1
        if shift == _BY_FACTOR and (factors := self._factors(term)):
            error *= self.ranges(factors[0]).magnitude
        return max(error, ((magnitude + error) >> shift) + 1)

    # Code

    def _accumulate(
        self, found: _Sum, wrapping: Operand, coarse: Operand, new: Substitution
    ) -> tuple[Operand, Operand]:
        """Add the narrow terms to the two sums."""
        shift = Const(found.shift)
        for opcode, term in found.narrow:
            word = self._word(new(term))
            wrapping = self.op(opcode, wrapping, word, name="low sum")
            if found.shift == _BY_FACTOR and (factors := self._factors(term)):
                whole, split = (self._word(new(factor)) for factor in factors)
                estimate = self.op("mul", whole, self.op("sar", split, shift))
            else:
                estimate = self.op("sar", word, shift)
            coarse = self.op(opcode, coarse, estimate, name="coarse sum")
        return wrapping, coarse

    def _word(self, x: Operand) -> Operand:
        return x if x.type is I32 else self.op("low", x)

    def _join(self, wrapping: Operand, coarse: Operand, shift: int, name: str) -> Operand:
        """Return the wide value that the two sums stand for."""
        if shift == _EXACT:
            return self.op("sext", wrapping, name=name)
        error = self.op("sub", wrapping, self.op("shl", coarse, Const(shift)))
        scaled = self.op("add", coarse, self.op("sar", error, Const(shift)))
        return self.op("pair", wrapping, self.op("sar", scaled, Const(I32.bits - shift)), name=name)

    def _add_wide(self, total: Operand, terms: Sequence[_Term], new: Substitution) -> Operand:
        for opcode, term in terms:
            total = self.op(opcode, total, new(term))
        return total

    def _emit_run(self, loop: Loop, sums: dict[Carried, _Sum], new: Substitution) -> None:
        """Copy a loop that is short enough for its sums. Their wide variables keep only the wide terms."""
        head = self.open(loop.with_notes(_NOTE), new)
        self.copy(loop.body, new)
        parts = {}
        for carried, found in sums.items():
            wrapping, coarse = Value(name="low sum"), Value(name="coarse sum")
            self.declare(wrapping)
            self.declare(coarse)
            nexts = zip((wrapping, coarse), self._accumulate(found, wrapping, coarse, new), strict=True)
            parts[carried] = [Carried(value, ZERO, following, fresh(value)) for value, following in nexts]
            assert isinstance(carried.next, Value)
            new[carried.next] = self._add_wide(Const(0, I64), found.wide, new)
        self.close(loop, head, new, [part for both in parts.values() for part in both])
        for carried, (wrapping_sum, coarse_sum) in parts.items():
            name = carried.result.name
            narrow = self._join(wrapping_sum.result, coarse_sum.result, sums[carried].shift, name)
            rest = new(carried.init if len(sums[carried].wide) == 1 else carried.result)
            new[carried.result] = self.op("add", rest, narrow, name=name)

    def _emit_runs(
        self, loop: Loop, count: Operand, sums: dict[Carried, _Sum], log_length: int, new: Substitution
    ) -> None:
        """Copy a loop as runs of at most `2 ** log_length` iterations."""
        count = self.op("max", count, ZERO)
        runs = self.op("add", self.op("sar", self.op("sub", count, ONE), Const(log_length)), ONE)
        run, index = Value(name="run"), fresh(loop.index)
        values = [fresh(carried.value) for carried in loop.carried]
        self.enter(runs, run, values)
        first = self.op("shl", run, Const(log_length))
        length = self.op("min", self.op("sub", count, first), Const(2**log_length))

        variables = {c: evolve(c, init=value) for c, value in zip(loop.carried, values, strict=True)}
        body = (Op(loop.index, "add", (first, index), loop.span), *loop.body)
        inner = evolve(loop, index=index, count=length, carried=tuple(variables.values()), body=body)
        self._emit_run(inner, {variables[carried]: found for carried, found in sums.items()}, new)

        outer = []
        for carried, value in zip(loop.carried, values, strict=True):
            outer.append(Carried(value, new(carried.init), new(carried.result), fresh(carried.result)))
            new[carried.result] = outer[-1].result
        self.emit(Loop(run, runs, tuple(outer), self.leave(), LoopInfo(loop.span)))


def _is_wide_sum(op: Op) -> bool:
    return op.opcode in ("add", "sub") and op.result.type is I64
