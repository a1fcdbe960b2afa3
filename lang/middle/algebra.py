"""The identities that the builder applies to every operation.

None brings in a kind of operation that was not there, bar `add` for the `sub` of a constant and a mirrored
comparison. So a back end can expand what its machine lacks without seeing the expansion folded back.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from lang.middle.analysis.ranges import CONVERSIONS, SATURATIONS
from lang.middle.ir import Const, Operand
from lang.middle.opcodes import OPCODES, evaluate
from lang.types import I32, Type

if TYPE_CHECKING:
    from lang.middle.builder import IRBuilder

ZERO, ONE = Const(0), Const(1)
# The comparison that gives the same result with its operands swapped.
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
MIRRORED |= {f"f{name}": f"f{mirror}" for name, mirror in MIRRORED.items()}
# The comparison of integers that gives the opposite result.
INVERSE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_SHIFTS = ("shl", "sar", "shr", "rotl")
_ON_EQUAL_OPERANDS = {
    **dict.fromkeys(("sub", "xor", "ssub", "ne", "lt", "gt", "ult"), 0),
    **dict.fromkeys(("eq", "le", "ge"), 1),
}


def identities(integer: Type) -> dict[str, int]:
    """Return the identity element, in this type, of each associative opcode."""
    return {"add": 0, "mul": 1, "and": -1, "or": 0, "xor": 0, "min": integer.max, "max": integer.min}


NEUTRAL = identities(I32)


@cache
def _right_identities(integer: Type) -> dict[str, int]:
    return identities(integer) | {"sub": 0, "div": 1, "sadd": 0, "ssub": 0} | dict.fromkeys(_SHIFTS, 0)


def constant_int(operand: Operand | None) -> int | None:
    """Return the operand's value, if it is an integer constant."""
    return operand.value if isinstance(operand, Const) and isinstance(operand.value, int) else None


def canonicalise(opcode: str, args: tuple[Operand, ...]) -> tuple[str, tuple[Operand, ...]]:
    """Return the same operation with its constant on the right."""
    if len(args) == 2 and isinstance(args[0], Const) and (opcode in MIRRORED or OPCODES[opcode].commutative):
        return MIRRORED.get(opcode, opcode), args[::-1]
    return opcode, args


def simplify(build: IRBuilder, opcode: str, args: tuple[Operand, ...]) -> Operand | None:
    """Return a simpler operand that equals a canonical operation, or None if no identity applies."""
    constants = [arg.value for arg in args if isinstance(arg, Const)]
    if len(constants) == len(args):
        result = OPCODES[opcode].result_type(args[0].type, args[-1].type)
        integer = I32 if args[0].type.is_float else args[0].type
        return Const(evaluate(opcode, *constants, integer=integer), result)
    if opcode == "select":
        return _simplify_select(build, *args)
    if len(args) == 1:
        return _simplify_unary(build, opcode, args[0])
    constant = constant_int(args[1])
    found = None if constant is None else _simplify_with_constant(build, opcode, args[0], constant)
    return found or _simplify_binary(build, opcode, *args)


def _simplify_select(build: IRBuilder, condition: Operand, yes: Operand, no: Operand) -> Operand | None:
    known = build.ranges(condition)
    if yes == no or known.low > 0 or known.high < 0:
        return yes
    if condition == ZERO:
        return no
    if (inner := build.match(yes, "select")) and inner[0] == condition:
        return build.op("select", condition, inner[1], no)
    if (inner := build.match(no, "select")) and inner[0] == condition:
        return build.op("select", condition, yes, inner[2])
    return None


def _simplify_unary(build: IRBuilder, opcode: str, x: Operand) -> Operand | None:
    element = CONVERSIONS.get(opcode) or SATURATIONS.get(opcode)
    if opcode == "copy" or (element and build.ranges(x).fits(element)):
        return x
    if opcode in ("low", "high", "sat32") and (word := _word_of(build, opcode, x)):
        return word
    if opcode == "abs" and build.ranges(x).low >= 0:
        return x
    if opcode in ("neg", "not", "fneg", "bitrev") and (inner := build.match(x, opcode)):
        return inner[0]
    return None


def _word_of(build: IRBuilder, opcode: str, wide: Operand) -> Operand | None:
    """Return the word that an operation takes out of a double word, if that was just made from it."""
    if halves := build.match(wide, "pair"):
        return {"low": halves[0], "high": halves[1]}.get(opcode)
    if (word := build.match(wide, "sext")) and opcode != "high":
        return word[0]
    if (word := build.match(wide, "zext")) and opcode == "low":
        return word[0]
    return None


def _simplify_with_constant(build: IRBuilder, opcode: str, x: Operand, constant: int) -> Operand | None:
    """Simplify a binary operation whose right operand is an integer constant."""
    known = build.ranges(x)
    integer = I32 if x.type.is_float else x.type  # a float's bits, once a back end works on those
    if _right_identities(integer).get(opcode) == constant:
        return x
    if opcode == "ne" and constant == 0 and known.boolean and integer is I32:
        return x
    if opcode == "sub":
        return build.op("add", x, Const(integer.wrap(-constant), integer))
    if opcode in _SHIFTS and not 0 <= constant < integer.bits:
        return build.op(opcode, x, Const(constant % integer.bits))
    if opcode == "or" and (constant == -1 or (constant == 1 and known.boolean)):
        return Const(constant, integer)
    if opcode == "and":
        # The bits that may be set in `x`: those below its greatest value, bar its known low zeros.
        possible = (1 << known.high.bit_length()) - 1 if known.low >= 0 else -1
        possible &= -(1 << known.zeros)
        if possible & constant == 0:
            return Const(0, integer)
        if possible & constant == possible:
            return x
    # Two operations in a row, each with a constant, may be one.
    if (inner := build.match(x, opcode)) and (first := constant_int(inner[1])) is not None:
        if OPCODES[opcode].associative:
            both = evaluate(opcode, first, constant, integer=integer)
            return build.op(opcode, inner[0], Const(both, integer))
        if opcode in _SHIFTS and first >= 0 and first + constant < integer.bits:
            return build.op(opcode, inner[0], Const(first + constant))
    if opcode == "add" and (inner := build.match(x, "sub")) and (first := constant_int(inner[0])) is not None:
        return build.op("sub", Const(integer.wrap(first + constant), integer), inner[1])
    return None


def _simplify_binary(build: IRBuilder, opcode: str, x: Operand, y: Operand) -> Operand | None:
    if x == y:
        if opcode in ("and", "or", "min", "max"):
            return x
        if opcode in _ON_EQUAL_OPERANDS:
            return Const(_ON_EQUAL_OPERANDS[opcode], OPCODES[opcode].result_type(x.type, y.type))
        return None
    if opcode in ("min", "max"):
        for small, large in ((x, y), (y, x)):
            if build.ranges(small).high <= build.ranges(large).low:
                return small if opcode == "min" else large
    if opcode == "sub" and (inner := build.match(x, "add")) and y in inner:
        return inner[1] if inner[0] == y else inner[0]
    if opcode == "add":
        for one, other in ((x, y), (y, x)):
            if (inner := build.match(one, "sub")) and inner[1] == other:
                return inner[0]
    return None
