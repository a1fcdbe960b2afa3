"""The IR's scalar operations, which are also the vocabulary of an instruction's meaning.

Every operation is total, so any may be speculated: division by zero gives 0, and shift counts are taken
modulo the width. Integers are held signed, and an operation takes its width from the type of its operands.

Each meaning is a Python expression that constant folding and the simulator compile. The reference
interpreter deliberately has its own, in `lang.arithmetic`.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from functools import cache
from string import Template

from attrs import frozen

from lang.types import F32, I32, I64, Number, Type

INT_MIN, INT_MAX = I32.min, I32.max
wrap = I32.wrap
_FIXED_TYPES = {"w": I32, "d": I64, "f": F32}  # by their letters in an opcode's signature


@frozen
class Opcode:
    """One primitive operation: its signature, its meaning and its algebraic properties."""

    name: str
    spelling: str  # the operator or built-in in the kernel language
    # One letter per operand: i for an integer of the operation's own width, w for a word, d for a double
    # word, f for a float, and * for any type.
    takes: str
    gives: str
    meaning: str  # over the operands {0}, {1} and {2}, and the type's $bits, $mask, $min and $max
    commutative: bool = False
    associative: bool = False
    is_comparison: bool = False  # it gives 0 or 1, whatever the type of its operands

    def python(self, integer: Type) -> str:
        """Return the meaning for integers of this type, as a format string over the operands."""
        return _instantiate(self.meaning, integer)

    def result_type(self, first: Type, last: Type) -> Type:
        """Return the type of the result, given those of the first and last operands."""
        return last if self.gives == "*" else _FIXED_TYPES.get(self.gives, first)

    def operand_types(self, own: Type) -> list[Type]:
        """Return the type of each operand, where `i` and `*` stand for `own`."""
        return [_FIXED_TYPES.get(letter, own) for letter in self.takes]


@cache
def _instantiate(meaning: str, integer: Type) -> str:
    # Python folds the constants when it compiles the text, so a meaning costs nothing for being generic.
    facts = {"bits": integer.bits, "mask": integer.mask, "min": f"({integer.min})", "max": integer.max}
    return Template(meaning).substitute(facts)


def round_f32(value: float) -> float:
    """Return the nearest `f32`, which is an infinity if the value is too large."""
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def float_bits(value: float) -> int:
    """Return the word that a register holds for an `f32`."""
    return int(struct.unpack("<i", struct.pack("<f", value))[0])


def bits_float(bits: int) -> float:
    """Return the `f32` that a register's word stands for."""
    return float(struct.unpack("<f", struct.pack("<i", bits))[0])


def _divide(a: int, b: int) -> int:
    if b == 0:
        return 0
    magnitude = abs(a) // abs(b)
    return magnitude if (a < 0) == (b < 0) else -magnitude


def _float_divide(a: float, b: float) -> float:
    return round_f32(a / b if b else a * math.copysign(math.inf, b))


def _fused_multiply_add(a: float, b: float, c: float) -> float:
    """Return `a * b + c`, rounded once. Rounding the double to odd first makes its second rounding exact."""
    product = a * b  # exact, since the factors have 24 bits each
    total = product + c
    if math.isfinite(total) and (error := math.fsum((product, c, -total))):
        is_even = total / math.ulp(total) % 2 == 0
        total = math.nextafter(total, math.copysign(math.inf, error)) if is_even else total
    return round_f32(total)


def _rotate(unsigned: int, count: int, bits: int) -> int:
    return (unsigned << bits | unsigned) >> (bits - count % bits)


def _log(x: float) -> float:
    if x > 0:
        return round_f32(math.log(x))
    return -math.inf if x == 0 else math.nan


_EXP_OVERFLOW = 100  # e to this power is past the greatest `f32`, and Python's `exp` raises further on

# The names that the meanings may use, beside Python's `min`, `max`, `abs`, `int` and `float`.
RUNTIME: dict[str, Callable[..., Number]] = {
    "round_f32": round_f32,
    "divide": _divide,
    "remainder": lambda a, b: a - _divide(a, b) * b if b else 0,
    "rotate": _rotate,
    "reverse": lambda unsigned, bits: int(f"{unsigned:0{bits}b}"[::-1], 2),
    "fdivide": _float_divide,
    "fused_multiply_add": _fused_multiply_add,
    "truncate": lambda x, least, greatest: 0 if math.isnan(x) else int(min(max(x, least), greatest)),
    "exp": lambda x: math.inf if x > _EXP_OVERFLOW else round_f32(math.exp(x)),
    "log": _log,
    "sqrt": lambda x: round_f32(math.sqrt(x)) if x >= 0 else math.nan,
}


def _wrapping(python: str) -> str:
    # Most results are small, and Python compares those far sooner than it masks them.
    return f"(w if -0x3FFFFFFF <= (w := {python}) <= 0x3FFFFFFF else ((w - $min) & $mask) + $min)"


def _saturating(python: str) -> str:
    return f"min(max({python}, $min), $max)"


def _low16(python: str) -> str:
    return f"((({python} + 0x8000) & 0xFFFF) - 0x8000)"


def _comparisons(prefix: str, takes: str) -> list[Opcode]:
    opcodes = []
    for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
        meaning = f"1 if {{0}} {sign} {{1}} else 0"
        symmetric = name in ("eq", "ne")
        opcodes.append(Opcode(prefix + name, sign, takes, "w", meaning, symmetric, is_comparison=True))
    return opcodes


_COUNT = "({1} & ($bits - 1))"  # a shift count, modulo the width

_ALL = (
    Opcode("copy", "", "*", "*", "{0}"),
    Opcode("select", "?:", "w**", "*", "{1} if {0} else {2}"),
    Opcode("add", "+", "ii", "i", _wrapping("{0} + {1}"), commutative=True, associative=True),
    Opcode("sub", "-", "ii", "i", _wrapping("{0} - {1}")),
    Opcode("mul", "*", "ii", "i", _wrapping("{0} * {1}"), commutative=True, associative=True),
    Opcode("div", "/", "ii", "i", _wrapping("divide({0}, {1})")),
    Opcode("rem", "%", "ii", "i", "remainder({0}, {1})"),
    Opcode("udiv", "udiv", "ii", "i", _wrapping("divide({0} & $mask, {1} & $mask)")),
    Opcode("urem", "umod", "ii", "i", _wrapping("remainder({0} & $mask, {1} & $mask)")),
    Opcode("and", "&", "ii", "i", "{0} & {1}", commutative=True, associative=True),
    Opcode("or", "|", "ii", "i", "{0} | {1}", commutative=True, associative=True),
    Opcode("xor", "^", "ii", "i", "{0} ^ {1}", commutative=True, associative=True),
    Opcode("shl", "<<", "iw", "i", _wrapping("{0} << " + _COUNT)),
    Opcode("sar", ">>", "iw", "i", "{0} >> " + _COUNT),
    Opcode("shr", ">>>", "iw", "i", _wrapping("({0} & $mask) >> " + _COUNT)),
    Opcode("neg", "-", "i", "i", _wrapping("-{0}")),
    Opcode("not", "~", "i", "i", "~{0}"),
    *_comparisons("", "ii"),
    *_comparisons("f", "ff"),
    Opcode("ult", "ult", "ii", "w", "1 if {0} & $mask < {1} & $mask else 0", is_comparison=True),
    Opcode("min", "min", "ii", "i", "{0} if {0} < {1} else {1}", commutative=True, associative=True),
    Opcode("max", "max", "ii", "i", "{0} if {0} > {1} else {1}", commutative=True, associative=True),
    Opcode("abs", "abs", "i", "i", _wrapping("abs({0})")),
    Opcode("i8", "i8", "i", "i", "(({0} + 0x80) & 0xFF) - 0x80"),
    Opcode("u8", "u8", "i", "i", "{0} & 0xFF"),
    Opcode("i16", "i16", "i", "i", _low16("{0}")),
    Opcode("u16", "u16", "i", "i", "{0} & 0xFFFF"),
    Opcode("sat8", "sat8", "i", "i", "min(max({0}, -128), 127)"),
    Opcode("sat16", "sat16", "i", "i", "min(max({0}, -32768), 32767)"),
    Opcode("sadd", "sadd", "ii", "i", _saturating("{0} + {1}"), commutative=True),
    Opcode("ssub", "ssub", "ii", "i", _saturating("{0} - {1}")),
    # The Q15 and Q31 formats are the language's own, whatever the width of the word that holds them.
    Opcode("qmul", "qmul", "ii", "i", f"min(2 * {_low16('{0}')} * {_low16('{1}')}, $max)", commutative=True),
    Opcode("qmul31", "qmul31", "ii", "i", "min(({0} * {1} + (1 << 30)) >> 31, $max)", commutative=True),
    Opcode("mulhi", "mulhi", "ii", "i", "({0} * {1}) >> $bits", commutative=True),
    Opcode(
        "umulhi", "umulhi", "ii", "i", _wrapping("({0} & $mask) * ({1} & $mask) >> $bits"), commutative=True
    ),
    Opcode("clz", "clz", "i", "w", "$bits - ({0} & $mask).bit_length()"),
    Opcode("popcount", "popcount", "i", "i", "({0} & $mask).bit_count()"),
    Opcode("bitrev", "bitrev", "i", "i", _wrapping("reverse({0} & $mask, $bits)")),
    Opcode("rotl", "rotl", "iw", "i", _wrapping("rotate({0} & $mask, {1}, $bits)")),
    Opcode("sext", "i64", "w", "d", "{0}"),
    Opcode("zext", "zext", "w", "d", "{0} & 0xFFFFFFFF"),
    Opcode("pair", "", "ww", "d", "{0} & 0xFFFFFFFF | {1} << 32"),  # of a low word and a high one
    Opcode("low", "i32", "d", "w", "(({0} + 0x80000000) & 0xFFFFFFFF) - 0x80000000"),
    Opcode("high", "", "d", "w", "{0} >> 32"),
    Opcode("sat32", "sat32", "d", "w", "min(max({0}, -0x80000000), 0x7FFFFFFF)"),
    Opcode("fadd", "+", "ff", "f", "round_f32({0} + {1})", commutative=True),
    Opcode("fsub", "-", "ff", "f", "round_f32({0} - {1})"),
    Opcode("fmul", "*", "ff", "f", "round_f32({0} * {1})", commutative=True),
    Opcode("ffma", "", "fff", "f", "fused_multiply_add({0}, {1}, {2})"),  # only in the meanings of ISA files
    Opcode("fdiv", "/", "ff", "f", "fdivide({0}, {1})"),
    Opcode("fneg", "-", "f", "f", "-{0}"),
    Opcode("fabs", "abs", "f", "f", "abs({0})"),
    Opcode("fmin", "min", "ff", "f", "{0} if {0} < {1} else {1}"),
    Opcode("fmax", "max", "ff", "f", "{0} if {0} > {1} else {1}"),
    Opcode("exp", "exp", "f", "f", "exp({0})"),
    Opcode("log", "log", "f", "f", "log({0})"),
    Opcode("sqrt", "sqrt", "f", "f", "sqrt({0})"),
    Opcode("itof", "f32", "i", "f", "round_f32(float({0}))"),
    Opcode("ftoi", "i32", "f", "w", "truncate({0}, $min, $max)"),
)
OPCODES = {opcode.name: opcode for opcode in _ALL}


def evaluate(name: str, *operands: Number, integer: Type = I32) -> Number:
    """Return the result of an operation whose integers, taken or given, are of the type `integer`."""
    return function_of(name, integer)(*operands)


@cache
def function_of(name: str, integer: Type = I32) -> Callable[..., Number]:
    """Return an operation as a Python function of its operands."""
    opcode = OPCODES[name]
    parameters = "abc"[: len(opcode.takes)]
    source = f"lambda {', '.join(parameters)}: {opcode.python(integer).format(*parameters)}"
    function: Callable[..., Number] = eval(source, dict(RUNTIME))
    return function
