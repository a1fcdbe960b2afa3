"""Each usual spelling of a fixed-point operation becomes that operation, and keeps its value."""

import itertools

import pytest

from backend.select import select_instructions
from backend.select.idioms import recognise_idioms
from backend.select.instr_info import instr_info_of
from lang.check import check
from lang.diagnostics import Source
from lang.interpreter import interpret
from lang.middle.ir import Op
from lang.middle.lower import lower
from lang.middle.optimise import optimise
from lang.types import I32
from tests.backend.select.support import Run, machine_named

EDGES = (0, 1, -1, 0x4000, -32768, 32767, 0x12348000, -0x0ABCDEF1, I32.max, I32.min)
Q15 = {"qmul", "sadd", "sar"}
CLAMP = "s > 0x7FFFFFFF ? 0x7FFFFFFF : s < -0x7FFFFFFF - 1 ? -0x7FFFFFFF - 1 : {}"

# `a` and `b` are any words, `p` and `q` their low halves, and `s` their wide sum.
SPELLINGS = [
    ("sat16(p * q + 16384 >> 15)", Q15),
    ("sat16((p * q >> 14) + 1 >> 1)", Q15),
    ("min(p * q + (1 << 14) >> 15, 32767)", Q15),
    ("clamp((p * q >> 15) + (p * q >> 14 & 1), -32768, 32767)", Q15),
    ("sat16(2 * i64(p) * q + 0x8000 >> 16)", Q15),
    ("sat16(i64(a) + 0x8000 >> 16)", {"sadd", "sar"}),
    ("sat16((a >> 15) + 1 >> 1)", {"sadd", "sar"}),
    ("sat32(s)", {"sadd"}),
    ("i32(clamp(s, -0x7FFFFFFF - 1, 0x7FFFFFFF))", {"sadd"}),
    (CLAMP.format("i32(s)"), {"sadd"}),
    (f"i32({CLAMP.format('s')})", {"sadd"}),
    ("a >= 32768 ? 32767 : a < -32768 ? -32768 : a", {"sat16"}),
    ("sat32(i64(a) - b)", {"ssub"}),
    ("sat32(-i64(a))", {"ssub"}),
    ("sat32(i64(p * q) << 1)", {"qmul"}),
    ("sat32(i64(a) * b + (1 << 30) >> 31)", {"qmul31"}),
    ("sat32(i64(a) * q + 16384 >> 15)", {"qmul31", "shl"}),
    ("i32((i64(a) * q >> 15) + 1 >> 1)", {"qmul31", "shl"}),
    ("i32(i64(a) * b >> 32)", {"mulhi"}),
    ("i32(i64(a) * q >> 16)", {"mulhi", "shl"}),
    ("(a >> 16) * q + ((a & 0xFFFF) * q >> 16)", {"mulhi", "shl"}),
    ("(q * u16(a) >> 16) + q * (a >> 16)", {"mulhi", "shl"}),
    ("i32(i64(a) + 128 >> 8)", {"sar", "add"}),
    ("i32(i64(a) + 1 >> 1)", {"sar", "sub"}),
]
# Each differs from an idiom at some input, because it wraps or does not saturate.
NEAR_MISSES = [
    "sat16(2 * p * q + 0x8000 >> 16)",
    "sat16(a + 0x8000 >> 16)",
    "p * q + 16384 >> 15",
    "sat16(a * q + 16384 >> 15)",
    "i32(i64(a) * b + (1 << 30) >> 31)",
    "i32(i64(a) * q + 16384 >> 15)",
    "sat32(i64(a + b))",
    "(a >> 16) * b + ((a & 0xFFFF) * b >> 16)",
    "a > 100 ? 100 : max(a, 200)",
]


def opcodes_after_checking(expression, target="mesh4x4"):
    lets = "let p = i16(a); let q = i16(b); let s = i64(a) + b"
    checked = check(Source("k.k", f"kernel k(a: i32, b: i32) -> i32 {{ {lets}; return {expression} }}"))
    machine = machine_named(target)
    kernel = recognise_idioms(optimise(lower(checked)), instr_info_of(machine))
    code = select_instructions(kernel, machine)
    for a, b in itertools.product(EDGES, repeat=2):
        assert Run(code, machine, {"a": a, "b": b}).outputs == interpret(checked, {"a": a, "b": b}), (a, b)
    return {node.opcode for node in kernel.body if isinstance(node, Op)} - {"i16"}


@pytest.mark.parametrize(("expression", "opcodes"), SPELLINGS)
def test_a_spelling_is_recognised(expression, opcodes):
    assert opcodes_after_checking(expression) == opcodes


@pytest.mark.parametrize("expression", NEAR_MISSES)
def test_a_near_miss_keeps_its_own_meaning(expression):
    assert not opcodes_after_checking(expression) & {"qmul", "qmul31", "mulhi", "sadd"}


@pytest.mark.parametrize(
    ("mask", "test", "is_idiom"),
    [("(1 << K) - 1", "a < 0", True), ("(1 << K) - 2", "a < 0", False), ("(1 << K) - 1", "b < 0", False)],
)
def test_a_shift_that_rounds_away_from_zero_works_on_the_magnitude(mask, test, is_idiom):
    expression = f"(a >> K) + ((a & {mask}) > ({mask} >> 1) + ({test}))".replace("K", "(b & 31)")
    assert ("abs" in opcodes_after_checking(expression, "gap8")) == is_idiom
