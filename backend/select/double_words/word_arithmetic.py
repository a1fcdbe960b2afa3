"""Builds each operation on double words from operations on words.

The sequences are the usual ones of multiple-precision arithmetic (Warren, "Hacker's Delight", chapters 2 and
8). Both halves are always built. Dead-code elimination then drops a half that nobody reads.
"""

from __future__ import annotations

from typing import NamedTuple

from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.builder import IRBuilder
from lang.middle.ir import Const, Operand
from lang.types import I32, I64

_BITS = Const(I32.bits)
_SIGN_BIT = Const(I32.bits - 1)


class Words(NamedTuple):
    """The two halves of an `i64`."""

    low: Operand
    high: Operand

    @staticmethod
    def of(number: int) -> Words:
        return Words(Const(I32.wrap(number)), Const(number >> I32.bits))


class WordArithmetic:
    """Emits through a builder. Every word that it makes goes by `name`."""

    def __init__(self, build: IRBuilder, has_unsigned_product: bool) -> None:
        self.name = ""
        self._build = build
        self._has_unsigned_product = has_unsigned_product

    def _op(self, opcode: str, *args: Operand) -> Operand:
        return self._build.op(opcode, *args, name=self.name)

    def extend(self, word: Operand) -> Words:
        """Return a word with its sign extended."""
        return Words(word, self._op("sar", word, _SIGN_BIT))

    def is_extended(self, x: Words) -> bool:
        """Return whether the high word only repeats the sign of the low one."""
        return x == self.extend(x.low)

    def select(self, condition: Operand, yes: Words, no: Words) -> Words:
        return Words(*(self._op("select", condition, *sides) for sides in zip(yes, no, strict=True)))

    def apply(self, opcode: str, a: Words, b: Words | None = None) -> Words:
        """Return the result of an operation that takes double words and gives one."""
        if opcode in ("copy", "not"):
            return Words(self._op(opcode, a.low), self._op(opcode, a.high))
        if opcode == "neg":
            return self._subtract(Words.of(0), a)
        if opcode == "abs":
            sign = self._op("sar", a.high, _SIGN_BIT)
            return self._subtract(self.apply("xor", a, Words(sign, sign)), Words(sign, sign))
        assert b is not None
        if opcode in ("and", "or", "xor"):
            return Words(self._op(opcode, a.low, b.low), self._op(opcode, a.high, b.high))
        if opcode == "min":
            return self.select(self._less(a, b), a, b)
        if opcode == "max":
            return self.select(self._less(a, b), b, a)
        return {"add": self._add, "sub": self._subtract, "mul": self._multiply}[opcode](a, b)

    def _add(self, a: Words, b: Words) -> Words:
        low = self._op("add", a.low, b.low)
        # Either addend shows the carry. If a product is not read again, it can be fused into the sum.
        is_product = bool(self._build.match(a.low, "mul"))
        carry = ZERO if ZERO in (a.low, b.low) else self._op("ult", low, b.low if is_product else a.low)
        return Words(low, self._op("add", self._op("add", a.high, b.high), carry))

    def _subtract(self, a: Words, b: Words) -> Words:
        borrow = ZERO if b.low == ZERO else self._op("ult", a.low, b.low)
        return Words(self._op("sub", a.low, b.low), self._op("sub", self._op("sub", a.high, b.high), borrow))

    def _multiply(self, a: Words, b: Words) -> Words:
        low = self._op("mul", a.low, b.low)
        if self._has_unsigned_product and not (self.is_extended(a) or self.is_extended(b)):
            high, a_rest, b_rest = self._op("umulhi", a.low, b.low), a.high, b.high
        else:
            high, a_rest, b_rest = self._op("mulhi", a.low, b.low), self._rest(a), self._rest(b)
        for word, rest in ((a.low, b_rest), (b.low, a_rest)):
            high = self._op("add", high, self._op("mul", word, rest))
        return Words(low, high)

    def _rest(self, x: Words) -> Operand:
        """Return the high word of what is left once the low one, read as signed, is taken away."""
        if self.is_extended(x):
            return ZERO
        return self._op("add", x.high, self._op("shr", x.low, _SIGN_BIT))

    def shift(self, opcode: str, x: Words, count: Operand) -> Words:
        """Return a shift by a count that is taken modulo 64. Each word's own is taken modulo 32."""
        toward_high = opcode == "shl"
        source, target = (x.low, x.high) if toward_high else (x.high, x.low)
        inward, outward = ("shl", "shr") if toward_high else ("shr", "shl")

        shifted = self._op(opcode, source, count)
        known = constant_int(count)
        if known is None:  # two steps, since a shift by 32 would be one by nothing
            crossing = self._op(outward, self._op(outward, source, ONE), self._op("xor", count, _SIGN_BIT))
        else:
            crossing = self._op(outward, source, Const(-known % I32.bits)) if known % I32.bits else ZERO
        joined = self._op("or", self._op(inward, target, count), crossing)
        fill = self._op("sar", source, _SIGN_BIT) if opcode == "sar" else ZERO

        by_little = Words(shifted, joined) if toward_high else Words(joined, shifted)
        by_much = Words(fill, shifted) if toward_high else Words(shifted, fill)
        return self.select(self._op("and", count, _BITS), by_much, by_little)

    def compare(self, opcode: str, a: Words, b: Words) -> Operand:
        if self.is_extended(a) and self.is_extended(b):
            return self._op(opcode, a.low, b.low)
        if opcode in ("eq", "ne"):
            return self._op(opcode, self._op("or", *self.apply("xor", a, b)), ZERO)
        if opcode in ("gt", "le"):
            a, b = b, a
        less = self._less(a, b, "ult" if opcode == "ult" else "lt")
        return self._op("xor", less, ONE) if opcode in ("le", "ge") else less

    def _less(self, a: Words, b: Words, on_high_words: str = "lt") -> Operand:
        by_high = self._op(on_high_words, a.high, b.high)
        if b.low == ZERO:
            return by_high
        return self._op("select", self._op("eq", a.high, b.high), self._op("ult", a.low, b.low), by_high)

    def count_leading_zeros(self, x: Words) -> Operand:
        of_low = self._op("add", self._op("clz", x.low), Const(I64.bits - I32.bits))
        return self._op("select", self._op("ne", x.high, ZERO), self._op("clz", x.high), of_low)

    def saturate(self, x: Words) -> Operand:
        limit = self._op("xor", self._op("sar", x.high, _SIGN_BIT), Const(I32.max))
        return self._op("select", self._op("eq", x.high, self.extend(x.low).high), x.low, limit)
