"""Recognises fixed-point arithmetic in its usual spellings, and turns it into the operations that DSPs have.

| Written as | Becomes |
|---|---|
| a sum, a difference or a doubled Q15 product, saturated through `i64` | `sadd`, `ssub`, `qmul` |
| a rounded and saturated product of two Q15 numbers | `qround(qmul(a, b))` |
| a word, rounded and saturated to its upper half | `qround` |
| a rounded product that is shifted down to a word | `qmul31`, with one factor scaled |
| a 32 by 16 bit product, through `i64` or in two halves | `mulhi`, with one factor scaled |
| a word that is rounded through `i64`, lest it overflow | shifts of the word |
| a shift that rounds halves away from zero by comparing its remainder | a shift of the magnitude |

Value ranges prove each rewrite exact. An operation that the machine lacks is used only to save an `i64`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from backend.select.instr_info import InstrInfo
from backend.select.matching import PatternMatcher
from lang.middle import ir
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.ranges import Range, Ranges
from lang.middle.builder import Substitution
from lang.middle.ir import Const, Kernel, Node, Op, Operand, Value
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.simplify import Simplifier
from lang.signature import Element
from lang.types import I32, I64

_Q15, _Q31, _HALF_WORD = 15, 31, 16
_SATURATIONS = {"sat16": Element.I16, "sat32": Element.I32}


def recognise_idioms(kernel: Kernel, instr_info: InstrInfo) -> Kernel:
    """Return the kernel with its fixed-point idioms replaced, or itself if it has none."""
    operations = (node for node in ir.walk(kernel.body) if isinstance(node, Op))
    if not any(op.opcode in ("sar", "sat32", "min") for op in operations):
        return kernel
    recogniser = _IdiomRecogniser(kernel, instr_info)
    rewritten = recogniser.run()
    return cleanup(rewritten) if recogniser.has_changed else kernel


class _Product(NamedTuple):
    """Exactly `a * b / 2 ** shift`, where each factor fits a word. `b` has the narrower range."""

    a: Operand
    b: Operand
    shift: int


class _Shifted(NamedTuple):
    value: Operand
    shift: int


class _IdiomRecogniser(Simplifier):
    """Reads the old kernel, in which no part of an idiom has been rewritten yet."""

    def __init__(self, kernel: Kernel, instr_info: InstrInfo) -> None:
        super().__init__(kernel)
        self.has_changed = False
        self._instr_info = instr_info
        self._old = {node.result: node for node in ir.walk(kernel.body) if isinstance(node, Op)}
        self._new = Substitution()

    def visit(self, node: Node, new: Substitution) -> None:
        self._new = new
        word = self._replacement(node) if isinstance(node, Op) and not node.result.type.is_float else None
        if word is None or not isinstance(node, Op):
            super().visit(node, new)
            return
        self.has_changed = True
        new[node.result] = self.op("sext", word) if node.result.type is I64 else word

    def _replacement(self, op: Op) -> Operand | None:
        """Return a word that equals the operation's result."""
        name = op.result.name
        if value := self._saturated(op, Element.I16):
            return self._rounded_to_half(value, name)
        if value := self._saturated(op, Element.I32):
            return self._saturating(value, name) or self._rounded_product(value, name)
        if op.opcode == "add" and op.result.type is I32:
            a, b = op.args
            found = self._product_of_halves(a, b, name) or self._product_of_halves(b, a, name)
            return found or self._rounded_away(a, b, name) or self._rounded_away(b, a, name)
        if op.result.type is I64 and self._fits(op.result, Element.I32):
            value = op.result
            found = self._rounded_product(value, name) or self._rounded_word(value, name)
            return found or self._high_product(value, name)
        return None

    # The idioms

    def _rounded_to_half(self, value: Operand, name: str) -> Operand | None:
        rounded = self._rounded(value)
        if not rounded or not self._has_qround():
            return None
        product = self._product(*rounded)
        if product and product.shift == _Q15 and self._fits(product.a, Element.I16) and self._has("qmul"):
            word = self.op("qmul", self._word(product.a), self._word(product.b), name=name)
        elif rounded.shift == _HALF_WORD and self._fits(rounded.value, Element.I32):
            word = self._word(rounded.value)
        else:
            return None
        return self.op("sar", self.op("sadd", word, Const(1 << _Q15)), Const(_HALF_WORD), name=name)

    def _saturating(self, value: Operand, name: str) -> Operand | None:
        product = self._product(value, 0)
        if product and product.shift == -1 and self._fits(product.a, Element.I16):
            return self.op("qmul", self._word(product.a), self._word(product.b), name=name)
        for opcode, saturating in (("add", "sadd"), ("sub", "ssub"), ("neg", "ssub")):
            args = self._parts(value, opcode)
            if args and all(arg.type is I64 and self._fits(arg, Element.I32) for arg in args):
                words = [self._word(arg) for arg in args]
                return self.op(saturating, *([ZERO, *words] if opcode == "neg" else words), name=name)
        return None

    def _rounded_product(self, value: Operand, name: str) -> Operand | None:
        rounded = self._rounded(value)
        product = self._product(*rounded) if rounded else None
        return self._scaled("qmul31", _Q31, product, name) if product else None

    def _high_product(self, value: Operand, name: str) -> Operand | None:
        shifted = self._shifted(value)
        product = self._product(*shifted) if shifted else None
        return self._scaled("mulhi", I32.bits, product, name) if product else None

    def _product_of_halves(self, upper: Operand, lower: Operand, name: str) -> Operand | None:
        """Recognise `(a >> 16) * b + ((a & 0xFFFF) * b >> 16)`."""
        shifted = self._shifted(lower)
        if not shifted or shifted.shift != _HALF_WORD:
            return None
        factors, low_factors = self._parts(upper, "mul"), self._parts(shifted.value, "mul")
        for high, b in (factors, factors[::-1]) if factors else ():
            whole = self._shifted(high)
            if whole and whole.shift == _HALF_WORD and b in low_factors:
                low = low_factors[0] if low_factors[1] == b else low_factors[1]
                is_masked = self._parts(low, "and") == (whole.value, Const(0xFFFF))
                if is_masked or self._parts(low, "u16") == (whole.value,):
                    return self._scaled("mulhi", I32.bits, _Product(whole.value, b, _HALF_WORD), name)
        return None

    def _scaled(self, opcode: str, own_shift: int, product: _Product, name: str) -> Operand | None:
        """Return the product by an operation that shifts further, with a factor scaled up to match."""
        scale = own_shift - product.shift
        a, b = self.ranges(product.a), self.ranges(product.b)
        if scale < 0 or not Range(b.low << scale, b.high << scale).fits(Element.I32) or not self._has(opcode):
            return None
        if a.magnitude * b.magnitude <= I32.max or not a.fits(Element.I32):
            return None  # a plain product of words does as well
        factor = self.op("shl", self._word(product.b), Const(scale))
        return self.op(opcode, self._word(product.a), factor, name=name)

    def _rounded_word(self, value: Operand, name: str) -> Operand | None:
        rounded = self._rounded(value)
        if not rounded or not self._fits(rounded.value, Element.I32) or rounded.shift > I32.bits:
            return None
        if self.ranges(rounded.value).high + (1 << rounded.shift - 1) <= I32.max:
            return None  # the sum fits a word as it stands
        word = self._word(rounded.value)
        if rounded.shift == 1:
            return self.op("sub", word, self.op("sar", word, ONE), name=name)
        return self.op(
            "sar", self.op("add", self.op("sar", word, Const(rounded.shift - 1)), ONE), ONE, name=name
        )

    def _rounded_away(self, floor: Operand, carry: Operand, name: str) -> Operand | None:
        """Recognise `(x >> k) + ((x & mask) > (mask >> 1) + (x < 0))`, with a mask of the low `k` bits."""
        shifted, compared = (
            self._parts(floor, "sar"),
            self._parts(carry, "gt") or self._parts(carry, "lt")[::-1],
        )
        if not shifted or not compared or shifted[0].type is not I32 or not self._prefers_magnitudes():
            return None
        (x, shift), masked, limit = shifted, self._parts(compared[0], "and"), self._parts(compared[1], "add")
        if x not in masked:
            return None
        mask = masked[1] if masked[0] == x else masked[0]
        power, minus_one = self._parts(mask, "add") or (mask, ZERO)
        is_mask = minus_one == Const(-1) and self._parts(power, "shl") == (ONE, shift)
        has_half = any(self._parts(term, "sar") == (mask, ONE) for term in limit)
        if not (is_mask and has_half and any(self._parts(term, "lt") == (x, ZERO) for term in limit)):
            return None
        word = self._new(x)
        size = self.op("add", self.op("abs", word), self.op("shr", self._new(power), ONE))
        sign = self.op("sar", word, Const(I32.bits - 1))
        return self.op("sub", self.op("xor", self.op("shr", size, self._new(shift)), sign), sign, name=name)

    # Their parts

    def _parts(self, value: Operand, opcode: str) -> tuple[Operand, ...]:
        """Return the operands of the operation that gives a value, through changes of width that keep it."""
        op = self._old.get(value) if isinstance(value, Value) else None
        if op and op.opcode in ("sext", "low", "sat32") and self._fits(op.args[0], Element.I32):
            return self._parts(op.args[0], opcode)
        return op.args if op and op.opcode == opcode else ()

    def _saturated(self, op: Op, element: Element) -> Operand | None:
        """Return the value that an operation clamps to an element's range."""
        low, high = element.limits
        if _SATURATIONS.get(op.opcode) is element:
            return op.args[0]
        if op.opcode == "min" and constant_int(op.args[1]) == high and self.ranges(op.args[0]).low >= low:
            return op.args[0]
        return None

    def _shifted(self, value: Operand) -> _Shifted | None:
        args = self._parts(value, "sar")
        shift = constant_int(args[1]) if args else None
        return _Shifted(args[0], shift) if shift else None

    def _rounded(self, value: Operand) -> _Shifted | None:
        """Return `x` and `k` if the value is `x / 2 ** k`, rounded to the nearest and upwards on a tie."""
        if (shifted := self._shifted(value)) and (terms := self._parts(shifted.value, "add")):
            x, half = terms[0], 1 << shifted.shift - 1
            if constant_int(terms[1]) != half or self.ranges(x).high + half > x.type.max:
                return None
            if shifted.shift == 1 and (inner := self._shifted(x)):  # `((x >> k - 1) + 1) >> 1`
                return _Shifted(inner.value, inner.shift + 1)
            return _Shifted(x, shifted.shift)
        terms = self._parts(value, "add")
        for floor, rest in (terms, terms[::-1]) if terms else ():  # `(x >> k) + (x >> k - 1 & 1)`
            shifted, masked = self._shifted(floor), self._parts(rest, "and")
            is_one_bit = bool(masked) and constant_int(masked[1]) == 1
            if shifted and is_one_bit and self._shifted(masked[0]) == (shifted.value, shifted.shift - 1):
                return shifted
        return None

    def _product(self, value: Operand, shift: int) -> _Product | None:
        """Return the value, divided by `2 ** shift`, as a product that does not wrap."""
        value, doublings = self._halved(value)
        factors = self._parts(value, "mul")
        if not factors:
            return None
        if math.prod(self.ranges(factor).magnitude for factor in factors) > factors[0].type.max:
            return None
        (a, of_a), (b, of_b) = map(self._halved, factors)
        b, a = sorted((a, b), key=lambda factor: max(~self.ranges(factor).low, self.ranges(factor).high))
        return _Product(a, b, shift - doublings - of_a - of_b) if self._fits(a, Element.I32) else None

    def _halved(self, value: Operand) -> tuple[Operand, int]:
        """Return `x` and 1 if the value is exactly twice `x`, or else the value and 0."""
        for opcode, constant in (("shl", 1), ("mul", 2), ("add", None)):
            args = self._parts(value, opcode)
            if args and (constant_int(args[1]) == constant if constant else args[0] == args[1]):
                known, kind = self.ranges(args[0]), args[0].type
                if known.within(kind.min // 2, kind.max // 2):
                    return args[0], 1
        return value, 0

    def _fits(self, value: Operand, element: Element) -> bool:
        return self.ranges(value).fits(element)

    def _word(self, value: Operand) -> Operand:
        """Return, in the new kernel, an old value that fits a word."""
        return self._new(value) if value.type is I32 else self.op("low", self._new(value))

    # The machine

    def _has(self, opcode: str) -> bool:
        return self._instr_info.cost(opcode, (Value(), Value()), Ranges()) < math.inf

    def _prefers_magnitudes(self) -> bool:
        """Return whether to save an operation at the price of a longer chain, which `abs` allows."""
        has_abs = self._instr_info.cost("abs", (Value(),), Ranges()) < math.inf
        return has_abs and self._instr_info.is_single_issue

    def _has_qround(self) -> bool:
        biased = Op(Value(), "sadd", (Value(), Const(1 << _Q15)), self.span)
        matcher = PatternMatcher.seeing(self._instr_info, Ranges(), biased)
        matches = matcher.match_computation("sar", (biased.result, Const(_HALF_WORD)))
        return any((biased.result,) not in match.registers.values() for _, match in matches)
