"""What each operator and built-in means on scalars, written straight from the language's definition.

The reference interpreter and constant expressions use these. The compiler's opcodes are defined apart,
so that comparing the two is a real check.
"""

from __future__ import annotations

import math
import operator
from array import array
from collections.abc import Callable
from typing import Any

from lang.signature import Element

Number = int | float
Meaning = Callable[..., Any]

_WORD = 1 << 32
_LEAST, _GREATEST = Element.I32.limits


class ArithmeticFault(Exception):
    """The program's own error. Whoever catches it knows the place."""


def wrap(x: int) -> int:
    return x if _LEAST <= x <= _GREATEST else (x - _LEAST) % _WORD + _LEAST


def single(x: float) -> float:
    """The nearest `f32`."""
    return array("f", (x,))[0]


def narrowing(element: Element) -> Meaning:
    """What a store to such an element keeps."""
    if element is Element.F32:
        return float
    least, greatest = element.limits
    return lambda x: (x - least) % (greatest - least + 1) + least


def _saturating(element: Element) -> Callable[[int], int]:
    least, greatest = element.limits
    return lambda x: least if x < least else greatest if x > greatest else x


_sat32 = _saturating(Element.I32)
_i16 = narrowing(Element.I16)


def _quotient(a: int, b: int) -> int:
    if b == 0:
        raise ArithmeticFault("division by zero")
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _count(k: int) -> int:
    if not 0 <= k < 32:
        raise ArithmeticFault(f"a shift by {k}, which is outside 0..31")
    return k


def _qmul(a: int, b: int) -> int:
    return _sat32(2 * _i16(a) * _i16(b))


def _ratio(a: float, b: float) -> float:
    if b != 0:
        return single(a / b)
    return math.nan if a == 0 or math.isnan(a) else math.copysign(math.inf, a) * math.copysign(1, b)


def _truncate(x: float) -> int:
    return 0 if math.isnan(x) else _sat32(int(math.copysign(_WORD, x) if math.isinf(x) else x))


def _log(x: float) -> float:
    return single(math.log(x)) if x > 0 else -math.inf if x == 0 else math.nan


def _truth(compare: Meaning) -> Meaning:
    return lambda a, b: int(compare(a, b))


def _min(a: Number, b: Number) -> Number:
    return a if a < b else b


def _max(a: Number, b: Number) -> Number:
    return a if a > b else b


_EITHER: dict[tuple[str, int], Meaning] = {
    ("==", 2): _truth(operator.eq),
    ("!=", 2): _truth(operator.ne),
    ("<", 2): _truth(operator.lt),
    ("<=", 2): _truth(operator.le),
    (">", 2): _truth(operator.gt),
    (">=", 2): _truth(operator.ge),
    ("!", 1): lambda a: int(a == 0),
    ("?:", 3): lambda c, a, b: a if c else b,
    ("min", 2): _min,
    ("max", 2): _max,
    ("VGTM", 2): _max,
    ("clamp", 3): lambda x, low, high: _min(_max(x, low), high),
    ("f32", 1): single,
}

# By spelling and number of arguments.
ON_INTEGERS: dict[tuple[str, int], Meaning] = {
    **_EITHER,
    ("+", 2): lambda a, b: wrap(a + b),
    ("-", 2): lambda a, b: wrap(a - b),
    ("*", 2): lambda a, b: wrap(a * b),
    ("/", 2): lambda a, b: wrap(_quotient(a, b)),
    ("%", 2): lambda a, b: a - _quotient(a, b) * b,
    ("&", 2): operator.and_,
    ("|", 2): operator.or_,
    ("^", 2): operator.xor,
    ("<<", 2): lambda a, k: wrap(a << _count(k)),
    (">>", 2): lambda a, k: a >> _count(k),
    (">>>", 2): lambda a, k: wrap(a % _WORD >> _count(k)),
    ("&&", 2): lambda a, b: int(a != 0 and b != 0),
    ("||", 2): lambda a, b: int(a != 0 or b != 0),
    ("-", 1): lambda a: wrap(-a),
    ("~", 1): operator.invert,
    ("abs", 1): lambda a: wrap(abs(a)),
    ("mac", 3): lambda acc, a, b: wrap(acc + a * b),
    ("msu", 3): lambda acc, a, b: wrap(acc - a * b),
    **{(element.value, 1): narrowing(element) for element in Element if element is not Element.F32},
    ("sat8", 1): _saturating(Element.I8),
    ("sat16", 1): _saturating(Element.I16),
    ("sadd", 2): lambda a, b: _sat32(a + b),
    ("ssub", 2): lambda a, b: _sat32(a - b),
    ("qmul", 2): _qmul,
    ("qmac", 3): lambda acc, a, b: _sat32(acc + _qmul(a, b)),
    ("qmsu", 3): lambda acc, a, b: _sat32(acc - _qmul(a, b)),
    ("qround", 1): lambda x: _sat32(x + 0x8000) >> 16,
    ("qmul31", 2): lambda a, b: _sat32((a * b + 2**30) >> 31),
    ("mulhi", 2): lambda a, b: a * b // _WORD,
    ("ult", 2): lambda a, b: int(a % _WORD < b % _WORD),
    ("clz", 1): lambda x: 0 if x < 0 else 32 - x.bit_length(),
    ("popcount", 1): lambda x: (x % _WORD).bit_count(),
    ("bitrev", 1): lambda x: wrap(sum((x >> bit & 1) << (31 - bit) for bit in range(32))),
    ("rotl", 2): lambda x, k: wrap(x << k % 32 | x % _WORD >> (32 - k % 32)),
}

ON_FLOATS: dict[tuple[str, int], Meaning] = {
    **_EITHER,
    ("+", 2): lambda a, b: single(a + b),
    ("-", 2): lambda a, b: single(a - b),
    ("*", 2): lambda a, b: single(a * b),
    ("/", 2): _ratio,
    ("-", 1): operator.neg,
    ("abs", 1): abs,
    ("mac", 3): lambda acc, a, b: single(acc + single(a * b)),
    ("msu", 3): lambda acc, a, b: single(acc - single(a * b)),
    ("i32", 1): _truncate,
    ("exp", 1): lambda x: single(math.exp(min(x, 700.0))),
    ("log", 1): _log,
    ("sqrt", 1): lambda x: math.nan if x < 0 else single(math.sqrt(x)),
}


def meaning(name: str, arity: int, floating: bool) -> Meaning | None:
    return (ON_FLOATS if floating else ON_INTEGERS).get((name, arity))
