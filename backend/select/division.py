"""Replaces each division and remainder that the machine would do slowly by the fastest way to compute it.

| Divisor | Becomes |
|---|---|
| a constant | a product by its reciprocal |
| the same throughout a loop that repays it | a product by a reciprocal that is found before the loop |
| any other, without a divider | a loop over the quotient's bits, which gives the remainder too |

What this pass leaves alone is done by an instruction or, in less code than these loops, by the prelude.
"""

from __future__ import annotations

import math

from attrs import frozen

from backend.select.circular_pointers import circular_remainders
from backend.select.conditions import Conditions
from backend.select.instr_info import InstrInfo
from backend.select.legalise import DIVISION_BY_PRODUCT_COST
from backend.select.long_division import long_division
from backend.select.prelude import expansion_cost, expansion_loops
from backend.select.reciprocals import SignedReciprocal, UnsignedReciprocal, divide_by_constant
from lang.middle import ir
from lang.middle.algebra import constant_int
from lang.middle.analysis.ranges import value_ranges
from lang.middle.analysis.trip_counts import estimate_trip_counts, typical_sizes
from lang.middle.builder import IRBuilder, Substitution, zero
from lang.middle.ir import Body, Const, Kernel, Loop, Node, Op, Operand, Value
from lang.middle.opcodes import OPCODES
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.types import I32

_QUOTIENT_OF = {"div": "div", "rem": "div", "udiv": "udiv", "urem": "udiv"}


@frozen
class Heuristics:
    """When each way to divide pays."""

    # An instruction memory smaller than this has no room for the code around these loops.
    least_bundles: int = 128
    # Finding a reciprocal takes as long as a few divisions in software, or many by a slow instruction.
    runs_to_repay_software: int = 8
    runs_to_repay_hardware: int = 128
    # Dividers that between them finish a division in fewer cycles than this leave little to gain.
    slow_divider_cycles: float = 4
    # Beside the upper half of a product, dividing by a reciprocal takes about this many operations.
    operations_beside_product: int = 5
    # It must be this much cheaper than a divider, since it also takes registers and lengthens the pipeline.
    least_gain: float = 1.5


HEURISTICS = Heuristics()


def expand_divisions(kernel: Kernel, instr_info: InstrInfo, compact: bool) -> Kernel:
    """Return the kernel with faster divisions. With `compact`, only those by constants change."""
    if not any(isinstance(node, Op) and node.opcode in _QUOTIENT_OF for node in ir.walk(kernel.body)):
        return kernel
    compact = compact or instr_info.machine.max_bundles < HEURISTICS.least_bundles
    expander = _DivisionExpander(kernel, instr_info, compact)
    expanded = expander.rewrite(kernel)
    return eliminate_dead_code(expanded) if expander.has_changed else kernel


@frozen
class _Division:
    """A quotient and its remainder."""

    opcode: str  # the quotient's
    dividend: Operand
    divisor: Operand

    @property
    def is_signed(self) -> bool:
        return self.opcode == "div"


class _DivisionExpander(IRBuilder):
    def __init__(self, kernel: Kernel, instr_info: InstrInfo, compact: bool) -> None:
        super().__init__(kernel.span, value_ranges(kernel))
        self.has_changed = False
        self._instr_info = instr_info
        self._may_loop = not compact and not self._needs_loop("clz", "shl", "shr")
        self._circular = circular_remainders(kernel, instr_info)
        self._trips = estimate_trip_counts(kernel, typical_sizes(kernel))
        self._open_loops: list[Loop] = []
        self._conditional: set[Operand | None] = set()  # these will be branched around
        self._find_conditional(Conditions(kernel, self.ranges), kernel.body, kernel.outputs)
        self._expanded: dict[_Division, tuple[Operand, Operand]] = {}
        self._reciprocals: dict[tuple[str, Operand], SignedReciprocal | UnsignedReciprocal] = {}

    def _find_conditional(
        self, conditions: Conditions, body: Body, outputs: tuple[Operand | None, ...]
    ) -> None:
        needs = conditions.needs(body, outputs)
        for node in body:
            if isinstance(node, Op) and needs.get(node.result):
                self._conditional.add(node.result)
            elif isinstance(node, Loop):
                self._find_conditional(conditions, node.body, ir.operands(node))

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        self._open_loops.append(loop)
        super().visit_loop(loop, new)
        self._open_loops.pop()
        # What was computed inside the loop cannot be used after it.
        expanded = self._expanded.items()
        self._expanded = {key: both for key, both in expanded if max(map(self.depth, both)) <= self.level}

    def visit(self, node: Node, new: Substitution) -> None:
        if not isinstance(node, Op) or node.opcode not in _QUOTIENT_OF or node.result in self._circular:
            super().visit(node, new)
            return
        division = _Division(_QUOTIENT_OF[node.opcode], *map(new, node.args))
        results = self._expanded.get(division) or self._expand(division, node)
        if results is None:
            super().visit(node, new)
            return
        self.has_changed = True
        quotient, remainder = self._expanded[division] = results
        result = new[node.result] = quotient if node.opcode == division.opcode else remainder
        known, found = self.ranges(node.result), self.ranges(result)
        if isinstance(result, Value) and known.within(found.low, found.high):
            self.ranges.known[result] = known  # the expansion hides it

    def _expand(self, division: _Division, node: Op) -> tuple[Operand, Operand] | None:
        """Return the quotient and the remainder, or None if the division is best left as it is."""
        is_wide = division.dividend.type is not I32
        if is_wide and self._fits_words(division):
            narrow = _Division("div", self.op("low", division.dividend), self.op("low", division.divisor))
            words = narrow.dividend, narrow.divisor
            results = self._expand(narrow, node) or (self.op("div", *words), self.op("rem", *words))
            return self.op("sext", results[0]), self.op("sext", results[1])

        in_software = is_wide or self._needs_loop(division.opcode)
        constant = constant_int(division.divisor)
        if is_wide and constant == 0:
            return division.divisor, division.divisor
        if constant is not None:
            is_left_to_legaliser = division.is_signed and not is_wide
            is_fast = not in_software and self._cost(division.opcode) <= DIVISION_BY_PRODUCT_COST
            if constant == 0 or is_left_to_legaliser or (is_fast and constant.bit_count() > 1):
                return None
            return self._with_remainder(division, self._by_constant(division, constant))
        if not self._may_loop and not is_wide:  # the prelude has only words
            return None
        is_always_needed = self._may_loop and node.result not in self._conditional
        if is_always_needed and self._repays_reciprocal(division, in_software):
            return self._with_remainder(division, self._by_invariant(division))
        return self._by_loop(division, OPCODES[node.opcode].spelling) if in_software else None

    # The three ways

    def _by_constant(self, division: _Division, divisor: int) -> Operand:
        x, known = division.dividend, self.ranges(division.dividend)
        if division.is_signed:
            quotient = divide_by_constant(self, self._magnitude(x), abs(divisor), known.magnitude)
            return self._with_sign(quotient, x, division.divisor)
        all_ones = (1 << x.type.bits) - 1
        if divisor < 0:  # its top bit is set, so it goes once at the most
            return self.op("xor", self.op("ult", x, division.divisor), Const(1))
        return divide_by_constant(self, x, divisor, known.high if known.low >= 0 else all_ones)

    def _by_invariant(self, division: _Division) -> Operand:
        x, divisor = division.dividend, division.divisor
        by_magnitudes = division.is_signed and x.type is not I32
        key = division.opcode, divisor
        if key not in self._reciprocals:
            with self.outside(self.depth(divisor)):
                if by_magnitudes:
                    self._reciprocals[key] = UnsignedReciprocal.of(self, self._magnitude(divisor))
                elif division.is_signed:
                    self._reciprocals[key] = SignedReciprocal.of(self, divisor)
                else:
                    self._reciprocals[key] = UnsignedReciprocal.of(self, divisor)
        if by_magnitudes:
            return self._with_sign(self._reciprocals[key].divide(self, self._magnitude(x)), x, divisor)
        return self._reciprocals[key].divide(self, x)

    def _by_loop(self, division: _Division, spelling: str) -> tuple[Operand, Operand]:
        x, divisor = division.dividend, division.divisor
        note = f"does `{spelling}`, for which the machine has no instruction"
        with self.outside(max(self.depth(x), self.depth(divisor))):
            if not division.is_signed:
                return long_division(self, x, divisor, self._instr_info, note)
            magnitudes = self._magnitude(x), self._magnitude(divisor)
            quotient, remainder = long_division(self, *magnitudes, self._instr_info, note)
        return self._with_sign(quotient, x, divisor), self._with_sign(remainder, x)

    def _with_remainder(self, division: _Division, quotient: Operand) -> tuple[Operand, Operand]:
        x, divisor = division.dividend, division.divisor
        kind = x.type
        x = self.op("select", self.op("ne", divisor, zero(kind)), x, zero(kind))
        if kind is I32 or self.ranges(divisor).magnitude > I32.max:
            return quotient, self.op("sub", x, self.op("mul", quotient, divisor))
        # The remainder is smaller than the divisor, so the upper words cancel.
        product = self.op("mul", self.op("low", quotient), self.op("low", divisor))
        extend = "zext" if self.ranges(x).low >= 0 else "sext"
        return quotient, self.op(extend, self.op("sub", self.op("low", x), product))

    # Signs

    def _magnitude(self, x: Operand) -> Operand:
        return x if self.ranges(x).low >= 0 else self.op("abs", x)

    def _with_sign(self, magnitude: Operand, *factors: Operand) -> Operand:
        """Return the magnitude, negated if an odd number of the factors are negative."""
        kind = magnitude.type
        signs: Operand = zero(kind)
        for factor in factors:
            if self.ranges(factor).low < 0:
                signs = self.op("xor", signs, factor)
        mask = self.op("sar", signs, Const(kind.bits - 1))
        return self.op("sub", self.op("xor", magnitude, mask), mask)

    # Choices

    def _fits_words(self, division: _Division) -> bool:
        """Return whether the operands of a wide division fit a word each, and so does its quotient."""
        dividend, divisor = self.ranges(division.dividend), self.ranges(division.divisor)
        may_overflow = dividend.low == I32.min and divisor.low <= -1 <= divisor.high
        return dividend.within(I32.min, I32.max) and divisor.within(I32.min, I32.max) and not may_overflow

    def _repays_reciprocal(self, division: _Division, in_software: bool) -> bool:
        if (division.opcode, division.divisor) in self._reciprocals:
            return True
        product = "mulhi" if division.is_signed else "umulhi"
        if self._needs_loop("mul", product):
            return False
        loops = self._open_loops[self.depth(division.divisor) : self.depth(division.dividend)]
        runs = math.prod(self._trips[loop] * loop.info.unrolled for loop in loops)
        if in_software:
            return runs >= HEURISTICS.runs_to_repay_software
        cost = self._cost(product) + HEURISTICS.operations_beside_product
        to_beat = max(
            cost * HEURISTICS.least_gain, HEURISTICS.slow_divider_cycles * self._instr_info.issue_width
        )
        is_cheaper = self._cost(division.opcode) > to_beat
        return is_cheaper and runs >= HEURISTICS.runs_to_repay_hardware

    def _cost(self, opcode: str) -> float:
        return expansion_cost(self._instr_info, opcode, _any_words(opcode), self.ranges)

    def _needs_loop(self, *opcodes: str) -> bool:
        """Return whether the machine needs a loop for any of these operations on words."""
        return any(expansion_loops(self._instr_info, each, _any_words(each), self.ranges) for each in opcodes)


def _any_words(opcode: str) -> tuple[Operand, ...]:
    return tuple(Value() for _ in OPCODES[opcode].takes)
