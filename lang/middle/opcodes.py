"""The IR's scalar operations, which are also the vocabulary of an instruction's meaning.

Every operation is total, so any may be speculated: division by zero gives 0 and shift counts are taken
modulo 32. Integers are held signed. Each meaning is a Python expression over `{0}`, `{1}` and `{2}`, which
constant folding and the simulator compile; the reference interpreter deliberately has its own.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

from attrs import frozen

Number = int | float
INT_MIN, INT_MAX = -(2**31), 2**31 - 1


@frozen
class Opcode:
    name: str
    spelling: str  # the operator or built-in in the kernel language
    takes: str  # one letter per operand: i for i32, f for f32, * for either
    gives: str
    python: str
    commutative: bool = False
    associative: bool = False


def wrap(value: int) -> int:
    return ((value + 0x80000000) & 0xFFFFFFFF) - 0x80000000


def round_f32(value: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def float_bits(value: float) -> int:
    """What a register holds for an `f32`."""
    return int(struct.unpack("<i", struct.pack("<f", value))[0])


def bits_float(bits: int) -> float:
    return float(struct.unpack("<f", struct.pack("<i", bits))[0])


def _wrapped(python: str) -> str:
    return f"((({python}) + 0x80000000) & 0xFFFFFFFF) - 0x80000000"


def _saturated(python: str) -> str:
    return f"min(max({python}, -0x80000000), 0x7FFFFFFF)"


def _low16(python: str) -> str:
    return f"((({python} + 0x8000) & 0xFFFF) - 0x8000)"


def _divide(a: int, b: int) -> int:
    return wrap(abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)) if b else 0


def _fdivide(a: float, b: float) -> float:
    return round_f32(a / b if b else a * math.copysign(math.inf, b))


# The names that the expressions below may use, beside Python's `min`, `max`, `abs`, `int` and `float`.
RUNTIME: dict[str, Callable[..., Number]] = {
    "round_f32": round_f32,
    "divide": _divide,
    "remainder": lambda a, b: wrap(a - _divide(a, b) * b) if b else 0,
    "rotate": lambda x, k: wrap((x & 0xFFFFFFFF) * 0x100000001 >> (32 - (k & 31))),
    "reverse": lambda x: wrap(int(f"{x & 0xFFFFFFFF:032b}"[::-1], 2)),
    "fdivide": _fdivide,
    "truncate": lambda x: int(min(max(x, INT_MIN), INT_MAX)) if x == x else 0,
    "exp": lambda x: math.inf if x > 100 else round_f32(math.exp(x)),
    "log": lambda x: round_f32(math.log(x)) if x > 0 else -math.inf if x == 0 else math.nan,
    "sqrt": lambda x: round_f32(math.sqrt(x)) if x >= 0 else math.nan,
}

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

_ALL = (
    Opcode("copy", "", "*", "*", "{0}"),
    Opcode("select", "?:", "i**", "*", "{1} if {0} else {2}"),
    Opcode("add", "+", "ii", "i", _wrapped("{0} + {1}"), True, True),
    Opcode("sub", "-", "ii", "i", _wrapped("{0} - {1}")),
    Opcode("mul", "*", "ii", "i", _wrapped("{0} * {1}"), True, True),
    Opcode("div", "/", "ii", "i", "divide({0}, {1})"),
    Opcode("rem", "%", "ii", "i", "remainder({0}, {1})"),
    Opcode("and", "&", "ii", "i", "{0} & {1}", True, True),
    Opcode("or", "|", "ii", "i", "{0} | {1}", True, True),
    Opcode("xor", "^", "ii", "i", "{0} ^ {1}", True, True),
    Opcode("shl", "<<", "ii", "i", _wrapped("{0} << ({1} & 31)")),
    Opcode("sar", ">>", "ii", "i", "{0} >> ({1} & 31)"),
    Opcode("shr", ">>>", "ii", "i", _wrapped("({0} & 0xFFFFFFFF) >> ({1} & 31)")),
    Opcode("neg", "-", "i", "i", _wrapped("-{0}")),
    Opcode("not", "~", "i", "i", "~{0}"),
    *(
        Opcode(prefix + name, sign, 2 * kind, "i", f"1 if {{0}} {sign} {{1}} else 0", name in ("eq", "ne"))
        for prefix, kind in (("", "i"), ("f", "f"))
        for name, sign in _COMPARISONS.items()
    ),
    Opcode("ult", "ult", "ii", "i", "1 if {0} & 0xFFFFFFFF < {1} & 0xFFFFFFFF else 0"),
    Opcode("min", "min", "ii", "i", "{0} if {0} < {1} else {1}", True, True),
    Opcode("max", "max", "ii", "i", "{0} if {0} > {1} else {1}", True, True),
    Opcode("abs", "abs", "i", "i", _wrapped("abs({0})")),
    Opcode("i8", "i8", "i", "i", "(({0} + 0x80) & 0xFF) - 0x80"),
    Opcode("u8", "u8", "i", "i", "{0} & 0xFF"),
    Opcode("i16", "i16", "i", "i", _low16("{0}")),
    Opcode("u16", "u16", "i", "i", "{0} & 0xFFFF"),
    Opcode("sat8", "sat8", "i", "i", "min(max({0}, -128), 127)"),
    Opcode("sat16", "sat16", "i", "i", "min(max({0}, -32768), 32767)"),
    Opcode("sadd", "sadd", "ii", "i", _saturated("{0} + {1}"), True),
    Opcode("ssub", "ssub", "ii", "i", _saturated("{0} - {1}")),
    Opcode("qmul", "qmul", "ii", "i", f"min(2 * {_low16('{0}')} * {_low16('{1}')}, 0x7FFFFFFF)", True),
    Opcode("qmul31", "qmul31", "ii", "i", "min(({0} * {1} + 0x40000000) >> 31, 0x7FFFFFFF)", True),
    Opcode("mulhi", "mulhi", "ii", "i", "({0} * {1}) >> 32", True),
    Opcode("clz", "clz", "i", "i", "32 - ({0} & 0xFFFFFFFF).bit_length()"),
    Opcode("popcount", "popcount", "i", "i", "({0} & 0xFFFFFFFF).bit_count()"),
    Opcode("bitrev", "bitrev", "i", "i", "reverse({0})"),
    Opcode("rotl", "rotl", "ii", "i", "rotate({0}, {1})"),
    Opcode("fadd", "+", "ff", "f", "round_f32({0} + {1})", True),
    Opcode("fsub", "-", "ff", "f", "round_f32({0} - {1})"),
    Opcode("fmul", "*", "ff", "f", "round_f32({0} * {1})", True),
    Opcode("fdiv", "/", "ff", "f", "fdivide({0}, {1})"),
    Opcode("fneg", "-", "f", "f", "-{0}"),
    Opcode("fabs", "abs", "f", "f", "abs({0})"),
    Opcode("fmin", "min", "ff", "f", "{0} if {0} < {1} else {1}"),
    Opcode("fmax", "max", "ff", "f", "{0} if {0} > {1} else {1}"),
    Opcode("exp", "exp", "f", "f", "exp({0})"),
    Opcode("log", "log", "f", "f", "log({0})"),
    Opcode("sqrt", "sqrt", "f", "f", "sqrt({0})"),
    Opcode("itof", "f32", "i", "f", "round_f32(float({0}))"),
    Opcode("ftoi", "i32", "f", "i", "truncate({0})"),
)
OPCODES = {opcode.name: opcode for opcode in _ALL}


def evaluate(name: str, *operands: Number) -> Number:
    return _compiled(name)(*operands)


@cache
def _compiled(name: str) -> Callable[..., Number]:
    names = "abc"[: len(OPCODES[name].takes)]
    scope: dict[str, Any] = dict(RUNTIME)
    function: Callable[..., Number] = eval(
        f"lambda {', '.join(names)}: {OPCODES[name].python.format(*names)}", scope
    )
    return function
