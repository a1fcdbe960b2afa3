"""Lists the ways to write one lane's operation, so that a machine's lanes need not have that very one.

These are to vectors what `prelude.k` is to words. They build from halves, since vector multipliers do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from backend.select import strength_reduction
from backend.select.matching import SIGN_BIT, Spelling, spellings_of
from lang.middle.algebra import INVERSE, ONE, ZERO, constant_int
from lang.middle.builder import IRBuilder
from lang.middle.ir import Const, Op, Operand
from lang.middle.opcodes import OPCODES
from lang.signature import Element
from lang.types import I32, I64

_HALF = Const(16)


class Speller:
    """Writes its new operations in a scratch builder exactly as given, so that none folds back."""

    def __init__(self, scratch: IRBuilder, is_varying: Callable[[Operand], bool], masks_shifts: bool) -> None:
        self._scratch, self._is_varying, self._masks_shifts = scratch, is_varying, masks_shifts
        self._op = scratch.raw
        self._known: dict[Op, list[Spelling]] = {}
        self._halves: set[Operand] = set()  # products that are not split again

    def __call__(self, op: Op) -> list[Spelling]:
        if op not in self._known:
            own = self._with_masked_count(op)
            others = self._rewritings(op) if op.result.type is I32 and op.args[0].type is not I64 else ()
            each = (
                spellings_of(*one) if one[1][0].type is I32 else _commuted(*one) for one in (own, *others)
            )
            self._known[op] = list(dict.fromkeys(spelling for several in each for spelling in several))
        return self._known[op]

    def _with_masked_count(self, op: Op) -> Spelling:
        if op.opcode in ("shl", "sar", "shr") and not self._masks_shifts:
            highest = Const(op.result.type.bits - 1)
            return op.opcode, (op.args[0], self._scratch.op("and", op.args[1], highest))
        return op.opcode, op.args

    def _rewritings(self, op: Op) -> Iterator[Spelling]:
        for rules in (self._of_products, self._of_limits, self._of_conditions, self._of_bits):
            yield from rules(op.opcode, op.args, op)

    def _root(self, value: Operand) -> Spelling:
        op = self._scratch.definition(value)
        return (op.opcode, op.args) if op else ("copy", (value,))

    def _fits(self, value: Operand, element: Element) -> bool:
        return self._scratch.ranges(value).fits(element)

    def _of_products(self, opcode: str, args: tuple[Operand, ...], whole: Op) -> Iterator[Spelling]:
        op, constant = self._op, constant_int(args[-1])
        if opcode == "mul" and whole.result not in self._halves:
            if not all(self._fits(arg, Element.I16) for arg in args):
                a, b = args
                by_high, by_low = op("mul", a, op("sar", b, _HALF)), op("mul", a, op("u16", b))
                self._halves.update((by_high, by_low))
                yield "add", (op("shl", by_high, _HALF), by_low)
        elif opcode == "qmul":
            product = op("mul", *(self._scratch.op("i16", arg) for arg in args))
            yield "sadd", (product, product)
        elif opcode == "qmul31":
            rounded = op("add", op("sar", self._upper_bits(*args), Const(14)), Const(1, I64))
            yield "sat32", (op("sar", rounded, ONE),)
        elif opcode == "mulhi" and any(self._scratch.ranges(arg).low > I32.min for arg in args):
            yield "sar", (op("sat32", op("sar", self._upper_bits(*args), Const(15))), ONE)
        elif opcode == "div" and constant:
            yield self._root(strength_reduction.divide(self._scratch, args[0], constant))
        elif opcode == "rem" and constant:
            yield "sub", (args[0], op("mul", op("div", *args), args[1]))

    def _upper_bits(self, a: Operand, b: Operand) -> Operand:
        """Return `a * b >> 16` as a double word, from a product by each half of `b`."""
        op, wide = self._op, self._op("sext", a)
        by_low = op("low", op("sar", op("mul", wide, op("sext", op("u16", b))), _HALF))
        return op("add", op("sext", by_low), op("mul", wide, op("sext", op("sar", b, _HALF))))

    def _of_limits(self, opcode: str, args: tuple[Operand, ...], _whole: Op) -> Iterator[Spelling]:
        op, x = self._op, args[0]
        if opcode in ("sat8", "sat16"):
            low, high = (Element.I8 if opcode == "sat8" else Element.I16).limits
            yield "min", (op("max", x, Const(low)), Const(high))
        if opcode == "sat8" and not self._fits(x, Element.I16):
            yield "sat8", (op("sat16", x),)
        elif opcode == "abs":
            yield "max", (x, op("neg", x))
        elif opcode in ("min", "max"):
            yield "select", (op("gt", *args), *(args if opcode == "max" else args[::-1]))

    def _of_conditions(self, opcode: str, args: tuple[Operand, ...], _whole: Op) -> Iterator[Spelling]:
        op = self._op
        if opcode in ("ne", "ge", "le"):
            yield "eq", (op(INVERSE[opcode], *args), ZERO)
        elif opcode == "xor" and args[1] == ONE and self._scratch.ranges(args[0]).boolean:
            yield "eq", (args[0], ZERO)
        elif opcode == "select":
            condition, chosen, otherwise = args
            if not self._is_varying(condition):
                ones = self._scratch.op("neg", self._scratch.op("ne", condition, ZERO))
                yield "xor", (otherwise, op("and", op("xor", chosen, otherwise), ones))
            elif not self._scratch.ranges(condition).boolean:
                yield "select", (op("eq", condition, ZERO), otherwise, chosen)

    def _of_bits(self, opcode: str, args: tuple[Operand, ...], _whole: Op) -> Iterator[Spelling]:
        op, x, constant = self._op, args[0], constant_int(args[-1])
        if opcode in ("i8", "i16"):
            spare = Const(I32.bits - Element(opcode).storage.bits)
            yield "sar", (op("shl", x, spare), spare)
        elif opcode == "rotl":
            count, rest = (
                self._scratch.op("and", k, Const(SIGN_BIT))
                for k in (args[1], self._scratch.op("neg", args[1]))
            )
            yield "or", (op("shl", x, count), op("shr", x, rest))
        elif opcode in ("shr", "sar") and constant is not None and self._scratch.ranges(x).low >= 0:
            yield "sar" if opcode == "shr" else "shr", args


def _commuted(opcode: str, args: tuple[Operand, ...]) -> list[Spelling]:
    """Return an operation on double words, and the same with its operands swapped if they may be."""
    return [(opcode, args), (opcode, args[::-1])] if OPCODES[opcode].commutative else [(opcode, args)]
