"""Scalar loops on a machine with vector and matrix units: the simulated text against the interpreter."""

from pathlib import Path

import pytest

from backend.options import Options
from kc.build import build
from lang.check import check
from lang.files import read_source
from tests.backend.test_vector import CAMBRICON, CRAMPED, built, cycles

FRAMES = Path(__file__).parents[2] / "samples" / "frames"
COUNTS = (0, 1, 7, 8, 23, 24, 255, 256, 257, 700)


def loop(body):
    return f"""kernel k(n: i32, c: i32, x: i16[n + 9], h: i8[3][3], w: i8[n][9], inout y: i32[n]) -> i32 {{
      var total = c
      for i in 0..n {{ {body} }}
      return total
    }}"""


@pytest.mark.parametrize(
    ("body", "mnemonic"),
    [
        ("y[i] = sat16(x[i] * c + y[i])", "VSAT.H"),
        ("y[i] = x[i] > c ? x[i + 1] : y[i]", "VSEL"),
        ("if c > 0 { y[i] = x[i] }", "VSTORE"),
        ("total += x[i] * y[i]", "VSUM"),
        ("total = max(total, y[i])", "VMAX"),
        ("var s = 0; for k in 0..9 { s += w[i][k] * (x[k] - 3) }; y[i] = s", "MMV"),
        ("for j in 0..3 { for k in 0..3 { y[i] += x[i + 3 * j + k] * h[j][k] } }", "VLOAD.H"),
        ("var s = 1; for j in 0..3 { for k in 0..3 { s += x[i + 3 * j + k] * h[k][j] } }; y[i] = s", "VMM"),
        ("var s = c; for k in 0..9 { if k > (c & 7) { s += x[i + k] * x[k] } }; y[i] = s", "VMM"),
        (
            "var a = 1; var b = y[i]\n"
            "for k in 0..(c & 3) { let t = a; a = b; b = t + x[i + k] }; y[i] = a - b",
            "VSV",
        ),
    ],
)
def test_a_loop_goes_to_the_units_and_is_right_at_every_count(body, mnemonic):
    compiled = built(loop(body), effort="low")
    assert mnemonic in compiled.assembly.split()
    assert all(cycles(compiled, n=n, c=n % 7 - 2) for n in COUNTS)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y[i] = i", "it computes with its own index"),
        ("y[i] = w[i][0]", "it does not go through `w` element by element"),
        ("y[i] = clz(x[i])", "the vector unit has no `clz`"),
        ("if x[i] > 0 { y[i] = c }", "it stores to `y` in some iterations only"),
        ("total ^= x[i]", "the vector unit cannot join the lanes of `total`"),
    ],
)
def test_the_listing_says_why_a_loop_stays_scalar(body, reason):
    compiled = built(loop(body), effort="low")
    assert f"the loop at line 3 is not vectorised, because {reason}" in compiled.compilation.generated.notes
    assert cycles(compiled, n=40)


def test_small_scratchpads_get_short_tiles():
    compiled = built(loop("y[i] += x[i] * c"), CRAMPED, effort="low")
    assert "VMS" in compiled.assembly.split()
    assert cycles(compiled, n=700) < 700


def test_a_convolution_as_loops_is_as_fast_as_one_written_with_vectors():
    compiled = build(check(read_source(FRAMES / "pointwise.k")), CAMBRICON, Options())
    assert compiled.assembly.count("MLOAD.B") == 1  # the weights stay in the scratchpad
    assert cycles(compiled, n=125) < 1.1 * 3345
