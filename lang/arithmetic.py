"""What each operator and built-in means on scalars, written straight from the language's definition.

The reference interpreter and constant expressions use these. The compiler's opcodes are defined apart,
so that comparing the two is a real check. Integer meanings take their width from the operands' type.
"""

from __future__ import annotations

import math
import operator
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

from lang.signature import Element
from lang.types import F32, I32, I64, Number, Type

Meaning = Callable[..., Any]
Meanings = dict[tuple[str, int], Meaning]  # by spelling and number of arguments

# Any other operator gives the type of its operands.
_RESULT_TYPES = {
    "f32": F32,
    **dict.fromkeys(("i64", "zext"), I64),
    **dict.fromkeys(("i32", "sat32", "clz", "==", "!=", "<", "<=", ">", ">=", "!"), I32),
}
_EXP_LIMIT = 700.0  # Python's `exp` raises a little beyond this, long after an `f32` has become infinite


class ArithmeticFault(Exception):
    """An error in the user's program, such as a division by zero. Whoever catches it knows the place."""


def meaning(name: str, arity: int, operand_type: Type) -> Meaning | None:
    """Return the function that an operator or built-in computes on this type, if it is defined there."""
    return meanings(operand_type).get((name, arity))


@cache
def meanings(operand_type: Type) -> Meanings:
    """Return every operator and built-in that is defined on this type."""
    if operand_type.is_float:
        return _ON_ANY_TYPE | _ON_FLOATS
    on_integers = _ON_ANY_TYPE | _on_integers(operand_type)
    return on_integers if operand_type is I64 else on_integers | _on_words(operand_type)


def result_type(name: str, operand_type: Type) -> Type:
    """Return the type that an operator or built-in gives for operands of this type."""
    return _RESULT_TYPES.get(name, operand_type)


def integer_literal_type(literal: int) -> Type:
    """Return `i32` for a literal that fits in 32 bits, even as an unsigned number, and otherwise `i64`."""
    return I32 if literal <= I32.mask else I64


def single(x: float) -> float:
    """Return the nearest `f32`."""
    return array("f", (x,))[0]


def narrowing(storage: Type) -> Meaning:
    """Return the function that keeps as much of a value as this type holds."""
    if storage.is_float:
        return float
    least, greatest, modulus = storage.min, storage.max, 2**storage.bits
    return lambda x: x if least <= x <= greatest else (x - least) % modulus + least


def _saturating(integer: Type) -> Callable[[int], int]:
    least, greatest = integer.min, integer.max
    return lambda x: min(max(x, least), greatest)


def _quotient(a: int, b: int) -> int:
    """Divide, rounding towards zero."""
    if b == 0:
        raise ArithmeticFault("division by zero")
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _float_quotient(a: float, b: float) -> float:
    if b != 0:
        return single(a / b)
    if a == 0 or math.isnan(a):
        return math.nan
    return math.copysign(math.inf, a) * math.copysign(1, b)


def _truncating(integer: Type) -> Meaning:
    """Return the conversion from a float, which saturates and takes NaN to 0."""
    return lambda x: 0 if math.isnan(x) else int(min(max(x, integer.min), integer.max))


def _log(x: float) -> float:
    if x > 0:
        return single(math.log(x))
    return -math.inf if x == 0 else math.nan


def _comparison(compare: Meaning) -> Meaning:
    return lambda a, b: int(compare(a, b))


# Unlike Python's own, these two give the second argument if either is NaN.
def _min(a: Number, b: Number) -> Number:
    return a if a < b else b


def _max(a: Number, b: Number) -> Number:
    return a if a > b else b


_ON_ANY_TYPE: Meanings = {
    ("==", 2): _comparison(operator.eq),
    ("!=", 2): _comparison(operator.ne),
    ("<", 2): _comparison(operator.lt),
    ("<=", 2): _comparison(operator.le),
    (">", 2): _comparison(operator.gt),
    (">=", 2): _comparison(operator.ge),
    ("!", 1): lambda a: int(a == 0),
    ("?:", 3): lambda c, a, b: a if c else b,
    ("min", 2): _min,
    ("max", 2): _max,
    ("VGTM", 2): _max,
    ("clamp", 3): lambda x, low, high: _min(_max(x, low), high),
}


def _on_integers(integer: Type) -> Meanings:
    """Return what is defined on integers of either width."""
    bits, modulus = integer.bits, 2**integer.bits
    wrap = narrowing(integer)

    def count(k: int) -> int:
        if not 0 <= k < bits:
            raise ArithmeticFault(f"a shift by {k}, which is outside 0..{bits - 1}")
        return k

    return {
        ("+", 2): lambda a, b: wrap(a + b),
        ("-", 2): lambda a, b: wrap(a - b),
        ("*", 2): lambda a, b: wrap(a * b),
        ("/", 2): lambda a, b: wrap(_quotient(a, b)),
        ("%", 2): lambda a, b: a - _quotient(a, b) * b,
        ("&", 2): operator.and_,
        ("|", 2): operator.or_,
        ("^", 2): operator.xor,
        ("<<", 2): lambda a, k: wrap(a << count(k)),
        (">>", 2): lambda a, k: a >> count(k),
        (">>>", 2): lambda a, k: wrap(a % modulus >> count(k)),
        ("&&", 2): lambda a, b: int(a != 0 and b != 0),
        ("||", 2): lambda a, b: int(a != 0 or b != 0),
        ("-", 1): lambda a: wrap(-a),
        ("~", 1): operator.invert,
        ("abs", 1): lambda a: wrap(abs(a)),
        ("mac", 3): lambda acc, a, b: wrap(acc + a * b),
        ("msu", 3): lambda acc, a, b: wrap(acc - a * b),
        ("clz", 1): lambda x: 0 if x < 0 else bits - x.bit_length(),
        ("i32", 1): narrowing(I32),
        ("i64", 1): narrowing(I64),
        ("sat32", 1): _saturating(I32),
    }


def _on_words(word: Type) -> Meanings:
    """Return the built-ins that an `i32` has and an `i64` lacks."""
    bits, modulus = word.bits, 2**word.bits
    wrap, saturate = narrowing(word), _saturating(word)
    low_half = narrowing(Element.I16.storage)

    def qmul(a: int, b: int) -> int:
        return saturate(2 * low_half(a) * low_half(b))

    def udiv(a: int, b: int) -> int:
        return _quotient(a % modulus, b % modulus)

    return {
        **{(element.value, 1): narrowing(element.storage) for element in Element if element.is_narrow},
        ("f32", 1): single,
        ("zext", 1): lambda x: x % modulus,
        ("udiv", 2): lambda a, b: wrap(udiv(a, b)),
        ("umod", 2): lambda a, b: wrap(a - udiv(a, b) * b),
        ("umulhi", 2): lambda a, b: wrap((a % modulus) * (b % modulus) // modulus),
        ("sat8", 1): _saturating(Element.I8.storage),
        ("sat16", 1): _saturating(Element.I16.storage),
        ("sadd", 2): lambda a, b: saturate(a + b),
        ("ssub", 2): lambda a, b: saturate(a - b),
        ("qmul", 2): qmul,
        ("qmac", 3): lambda acc, a, b: saturate(acc + qmul(a, b)),
        ("qmsu", 3): lambda acc, a, b: saturate(acc - qmul(a, b)),
        ("qround", 1): lambda x: saturate(x + 0x8000) >> 16,  # from Q31 to Q15
        ("qmul31", 2): lambda a, b: saturate((a * b + 2**30) >> 31),
        ("mulhi", 2): lambda a, b: a * b // modulus,
        ("ult", 2): lambda a, b: int(a % modulus < b % modulus),
        ("popcount", 1): lambda x: (x % modulus).bit_count(),
        ("bitrev", 1): lambda x: wrap(sum((x >> bit & 1) << (bits - 1 - bit) for bit in range(bits))),
        ("rotl", 2): lambda x, k: wrap(x << k % bits | x % modulus >> (bits - k % bits)),
    }


_ON_FLOATS: Meanings = {
    ("+", 2): lambda a, b: single(a + b),
    ("-", 2): lambda a, b: single(a - b),
    ("*", 2): lambda a, b: single(a * b),
    ("/", 2): _float_quotient,
    ("-", 1): operator.neg,
    ("abs", 1): abs,
    ("mac", 3): lambda acc, a, b: single(acc + single(a * b)),
    ("msu", 3): lambda acc, a, b: single(acc - single(a * b)),
    ("i32", 1): _truncating(I32),
    ("f32", 1): single,
    ("exp", 1): lambda x: single(math.exp(min(x, _EXP_LIMIT))),
    ("log", 1): _log,
    ("sqrt", 1): lambda x: math.nan if x < 0 else single(math.sqrt(x)),
}
