"""Loops in packed and vector registers: the simulated text against the interpreter, and what it costs."""

import math
import struct
from pathlib import Path

import pytest

from backend.options import Options
from isa.load import load_machine
from kc.build import build, seeded_inputs
from tests.lang.support import checked

SAMPLES = Path(__file__).parents[3] / "samples" / "dsp"
HVX = load_machine("hexagon_hvx")
EDGES = (0, 1, 31, 63, 64, 65, 128, 257)

DOT_PRODUCT = """format = 1
extends = "{base}"

[[instruction]]
syntax = "dot4 {{d}}, {{a}}, {{b}}, {{c}}"
does = "d = c + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]"
{operands}
lanes = {{ a = "i8", b = "i8" }}
timing = "multiply"
"""
BYTE_DOT = """kernel k(n: i32, a: i8[n], b: i8[n]) -> i32 {
  var sum = 0
  for i in 0..n { sum += a[i] * b[i] }
  return sum
}"""


def built(text, machine=HVX, **options):
    return build(checked(text), machine, Options(**options))


def cycles(compiled, n):
    """Of a run whose outputs equal the interpreter's."""
    return compiled.run_checked(seeded_inputs(compiled.kernel, {"n": str(n)}, n)).cycles


def notes(compiled):
    return "\n".join(compiled.compilation.generated.notes)


@pytest.mark.parametrize(
    ("name", "expert"), [("dot", 0.032), ("sad", 0.023), ("fir", 0.28), ("vecadd", 0.0625)]
)
def test_an_element_costs_little_more_than_with_intrinsics(name, expert):
    compiled = built((SAMPLES / f"{name}.k").read_text())
    assert (cycles(compiled, 1920) - cycles(compiled, 384)) / (1920 - 384) <= 1.25 * expert


@pytest.mark.parametrize("align", [None, 1])
@pytest.mark.parametrize(
    "body",
    [
        "y[i] = sat16(x[i] + x[i + 1] + x[i + 2])",
        "y[i] = x[2 * i] - x[2 * i + 1]",
        "y[i] = x[3 * i] + x[3 * i + 1] - x[3 * i + 2]",
        "if x[i] > 0 { y[i] = x[i] >> 3 }",
        "y[i] = x[i] > y[i] ? x[i] : abs(y[i]) >> 1",
    ],
    ids=["window", "interleaved", "in threes", "guarded store", "condition"],
)
def test_every_tail_is_right_at_any_alignment(body, align):
    text = f"kernel k(n: i32, x: i16[3 * n + 2], inout y: i16[n]) {{ for i in 0..n {{ {body} }} }}"
    compiled = built(text, align=align, effort="low", typical=(("n", 4096),))
    assert "is vectorised" in notes(compiled)
    assert all(cycles(compiled, n) for n in EDGES)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s = s * 3 + x[i]; y[i] = s", "each iteration needs `s` from the one before"),
        ("y[x[i] & 7] = i", "`y`"),
        ("if x[i] == 0 { break }; y[i] = x[i]", "it may end early"),
    ],
)
def test_the_listing_says_why_a_loop_stays_scalar(body, reason):
    text = f"kernel k(n: i32, x: i32[n], out y: i32[n + 8]) {{\nvar s = 0\nfor i in 0..n {{ {body} }} }}"
    (note,) = [line for line in notes(built(text, effort="low")).splitlines() if "vectorised" in line]
    assert note.startswith("the loop at line 3 is not vectorised, because") and reason in note


def test_vectorising_can_be_turned_off():
    assert "vmem" not in built((SAMPLES / "vecadd.k").read_text(), vectorise=False, effort="low").assembly


@pytest.mark.parametrize(
    ("base", "operands"), [("vliw4", 'operands = { d = "r", a = "r", b = "r", c = "r" }'), ("mesh4x4", "")]
)
def test_a_users_own_dot_product_is_used_on_a_plain_loop(base, operands, tmp_path):
    path = tmp_path / "dotted.toml"
    path.write_text(DOT_PRODUCT.format(base=base, operands=operands))
    packed, plain = built(BYTE_DOT, load_machine(path)), built(BYTE_DOT, load_machine(base))
    assert "dot4" in packed.assembly
    assert all(cycles(packed, n) for n in (0, 1, 3, 4, 5, 63))
    assert cycles(packed, 1000) < 0.75 * cycles(plain, 1000)


def steps_apart(a, b):
    first, second = struct.unpack("2i", struct.pack("2f", a, b))
    return abs(first - second)


@pytest.mark.parametrize(
    ("call", "function", "ulps"),
    [
        ("3.0 / x[i]", lambda x: 3 / x, 0),
        ("sqrt(x[i])", math.sqrt, 0),
        ("exp(x[i])", math.exp, 2),
        ("log(x[i])", math.log, 2),
    ],
)
def test_hexagon_does_float_functions_in_software(call, function, ulps):
    text = f"kernel k(n: i32, x: f32[n], out y: f32[n]) {{ for i in 0..n {{ y[i] = {call} }} }}"
    given = [2.0**-20, 0.125, 0.75, 1.0, 1.5, 2.0, 7.0, 31.25, 80.0]
    inputs = {"n": len(given), "x": given, "y": [0.0] * len(given)}
    got = built(text, load_machine("hexagon"), effort="low").simulator.run(inputs).outputs["y"]
    assert max(steps_apart(y, function(x)) for x, y in zip(given, got, strict=True)) <= ulps


@pytest.mark.parametrize(
    ("elements", "term", "mnemonic"),
    [
        (("i8", "i8"), "(a[i] + 128) * b[i]", "vrmpybsu"),
        (("u8", "u8"), "abs(a[i] - b[i + d])", "vrsadub"),
        (("i16", "i16"), "i64(a[i] * b[i])", "vrmpyh"),
    ],
    ids=["zero point", "unknown alignment", "double word"],
)
def test_a_sum_in_words_uses_the_dot_product(elements, term, mnemonic):
    text = f"""kernel k(n: i32, d: i32, a: {elements[0]}[n], b: {elements[1]}[n + d]) -> i64 {{
      var sum = {"i64(0)" if "i64" in term else 0}
      for i in 0..n {{ sum += {term} }}
      return i64(sum)
    }}"""
    compiled = built(text, load_machine("hexagon"))
    assert mnemonic in compiled.assembly
    for n, d in ((0, 0), (7, 1), (8, 0), (33, 3), (64, 7)):
        assert compiled.run_checked(seeded_inputs(compiled.kernel, {"n": str(n), "d": str(d)}, n)).cycles
