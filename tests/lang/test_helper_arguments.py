"""Slices, vectors and kernels in calls: their meaning, and that compiled code and exported C keep it."""

import shutil

import pytest

from backend.options import Options
from isa.load import load_machine
from kc.build import build, seeded_inputs
from lang.diagnostics import Diagnostic
from lang.middle.ir import loops
from lang.middle.lower import lower
from tests.kc.test_c_source import assert_agrees, library
from tests.lang.support import checked, run

HELPERS = """
const SQUARES: i32[4] = [0, 1, 4, 9]
fn total(n: i32, a: i32[n]) -> i32 { var s = 0; for i in 0..n { s += a[i] }; return s }
fn tail(a: i32[4]) -> i32 { return total(2, a[2..4]) + VSUM(VLOAD(a[0..2])) * 100 }
fn copy(from: i32[2], out to: i32[2]) { VSTORE(to, VLOAD(from)) }
fn corner(m: i32[2][2]) -> i32 { return m[1][1] }
fn bump(inout t: i32[4]) -> i32 { t[0] += 10; return 1 }
fn twice(v: i32[4]) -> i32[4] { return v + v }
fn again(v: i32[4]) -> i32[4] { return twice(twice(v)) }
fn ends(v: i32[4]) -> i32 { return v[0] * 10 + v[3] }
fn unless(stop: i32, v: i32[4]) -> i32[4] { for i in 0..4 { if v[i] == stop { return v * 0 + i } }; return v }
fn spoil(v: i32[4], inout t: i32[4]) -> i32[4] { t[1] = 0; return v }
fn outer(a: i32[2], b: i32[2]) -> i32[2][2] { return OP(a, b) }
fn relu(a: i32, least: i32) -> i32 { let b = a - least; return b > 0 ? a : least }
fn nested(a: i32) -> i32 { return relu(a, 2) * 2 }
fn square(a: i32) -> i32 { return a < 4 ? SQUARES[a] : -1 }
fn ratio(a: i32, d: i32) -> i32 { return a > 9 ? a / d : a }
fn running(a: i32, inout t: i32[4]) -> i32 { t[3] += a; return t[3] }
fn seven(a: i32) -> i32 { return 7 }
kernel negate(n: i32, x: i32[n], out y: i32[n]) { for i in 0..n { y[i] = -x[i] } }
"""
INPUTS = {"n": 1, "y": [1, 2, 3, 4], "m": [[1, 2], [3, 4], [5, 6]]}
MEANINGS = [
    ("y[0] = total(2, y[n..n + 2])", [5, 2, 3, 4]),
    ("y[0] = total(4 - n, y[n..4]) + total(0, y[4..4])", [9, 2, 3, 4]),
    ("y[0] = tail(y[n - 1..n + 3])", [307, 2, 3, 4]),
    ("y[0] = corner(m[n..n + 2]) + total(1, m[n][1..2])", [10, 2, 3, 4]),
    ("copy(y[2 * n..2 * (n + 1)], y[0..2])", [3, 4, 3, 4]),
    ("copy(y[0..2], y[n..n + 2])", [1, 1, 2, 4]),
    ("VSTORE(y[n..4], VLOAD(y[0..3]) * 2)", [1, 2, 4, 6]),
    ("VSTORE(y[n..4], 1, VLOAD(y[n..4], 0, 2))", [1, 2, 2, 3]),
    ("VSTORE(y[0..2], MMV(MLOAD(m[n..n + 2]), VLOAD(y[y[0]..y[0] + 2])))", [18, 28, 3, 4]),
    ("y[1] = total(1, y[0..bump(y)])", [11, 11, 3, 4]),
    ("VSTORE(y, again(VLOAD(y) + 1))", [8, 12, 16, 20]),
    ("VSTORE(y, twice(y) - ends(twice(y)))", [-26, -24, -22, -20]),
    ("var v = VLOAD(y); let w = twice(v); v = again(v); VSTORE(y, v + w)", [6, 12, 18, 24]),
    ("VSTORE(y, unless(n + 2, VLOAD(y)) + unless(9, y))", [3, 4, 5, 6]),
    ("VSTORE(y, spoil(VLOAD(y), y) * 10 + VLOAD(y))", [11, 20, 33, 44]),
    ("y[0] = corner(outer(VLOAD(m[0]), m[n])) + total(4, VLOAD(y) * 2)", [28, 2, 3, 4]),
    ("VSTORE(y, relu(VLOAD(y), n + 2) + nested(VLOAD(y)) + seven(VLOAD(y)))", [14, 14, 16, 19]),
    ("VSTORE(y, square(VLOAD(y)) + ratio(VLOAD(y), 0))", [2, 6, 12, 3]),
    ("VSTORE(y, running(VLOAD(y), y))", [5, 7, 10, 14]),
    ("y[0] = corner(square(MLOAD(m[0..2]) - 1)) + corner(nested(MLOAD(m[1..3])))", [21, 2, 3, 4]),
    ("negate(2, m[n], y[n..n + 2])", [1, -3, -4, 4]),
]


def text(statements):
    head = "kernel k(n: i32, inout y: i32[4], m: i32[3][2])"
    return f"{HELPERS}{head} {{ negate(0, y[0..0], y[0..0]); {statements} }}"  # so `k` is outermost


@pytest.mark.parametrize(("statements", "expected"), MEANINGS)
def test_meaning(statements, expected):
    assert run(text(statements), **INPUTS)["y"] == expected


def all_meanings():
    """Return a kernel that runs each case on a row of its own, and its inputs."""
    helpers = [
        f"fn case{k}(n: i32, inout y: i32[4], m: i32[3][2]) {{ {s} }}" for k, (s, _) in enumerate(MEANINGS)
    ]
    calls = "; ".join(f"case{k}(n, y[{k}], m)" for k in range(len(MEANINGS)))
    main = f"kernel k(n: i32, inout y: i32[{len(MEANINGS)}][4], m: i32[3][2]) {{ {calls} }}"
    inputs = {"n": 1, "y": INPUTS["y"] * len(MEANINGS), "m": [1, 2, 3, 4, 5, 6]}
    return checked("\n".join([HELPERS, *helpers, main])), inputs


@pytest.mark.parametrize("target", ["vliw4", "cambricon"])
def test_compiled_code_agrees(target):
    kernel, inputs = all_meanings()
    outcome = build(kernel, load_machine(target), Options(unroll=1, effort="low")).run_checked(inputs)
    assert outcome.outputs["y"] == [entry for _, row in MEANINGS for entry in row]


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_exported_c_agrees(tmp_path):
    kernel, inputs = all_meanings()
    assert_agrees(kernel, library(kernel, tmp_path), inputs)


def test_arithmetic_helpers_fuse_into_one_loop_or_run_on_the_vector_unit():
    kernel = checked("""
        fn scale(a: i32) -> i32 { return max(a >> 2, 0) }
        fn shifted(v: i32[64], by: i32) -> i32[64] { return v + by }
        kernel k(x: i32[64], out y: i32[64]) { VSTORE(y, scale(shifted(VLOAD(x) * 3, 1))) }""")
    assert len(loops(lower(kernel).body)) == 1
    built = build(kernel, load_machine("cambricon"), Options())
    assert not built.compilation.generated.loops
    built.run_checked(seeded_inputs(kernel, {}, 0))


def test_a_kernel_does_not_hide_the_built_in_that_it_is_named_after():
    assert run("kernel abs(a: i32) -> i32 { return abs(a) }", a=-3) == {"return": 3}


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("y[0] = tail(y[n..n + 3])", r"must be an array i32\[4\], not i32\[3\]"),
        ("let v = VLOAD(y[0..n])", "constant shape"),
        ("let v = VLOAD(y[n..n - 1])", "ends 1 before it starts"),
        ("let v = VLOAD(y[bump(y)..bump(y) + 2])", "constant shape"),
        ("let v = VLOAD(y[2..5])", "reaches 1 past the end"),
        ("for i in 0..4 { y[0] = total(2, y[i..i + 2]) }", "reaches 1 past the end"),
        ("y[0] = total(1, y[-1..n])", "reaches 1 before the start"),
        ("y[0] = total(3, y[0..2])", "reaches 1 past the end"),
        ("copy(y[n..n + 2], y[n + 1..n + 3])", "passed twice"),
        ("negate(2, y, y[1..3])", "passed twice"),
        ("copy(y[0..2], m[0][0..2])", "read-only"),
        ("let a = y[0..2]", "not a value"),
        ("let a = y[0..2][1]", "cannot be indexed"),
        ("let a = VLOAD(y[0..4][0..2])", "only once"),
        ("let v = VLOAD(y); let w = VLOAD(v[0..2])", "has no slices"),
        ("let v = twice(VLOAD(m[0]))", r"not vector i32\[2\]"),
        ("let a = bump(VLOAD(y))", "takes a vector is read-only"),
        ("let v = relu(VLOAD(y), VLOAD(m[0]))", "equal shapes"),
        ("let v = unless(VLOAD(y), y)", "takes a scalar here"),
        ("let v = y + 1", "not a value"),
    ],
)
def test_the_compiler_refuses(statements, message):
    with pytest.raises(Diagnostic, match=message):
        lower(checked(text(statements)))


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("y[0] = total(2, y[n + 2..n + 4])", "the slice 3..5 is out of range for `y`"),
        ("y[0] = total(0, y[2..n])", "ends before it starts"),
        ("y[0] = total(2, y[0..n])", r"must have size \[2\], not \[1\]"),
        ("VSTORE(y[0..n], VLOAD(m[0]))", "does not fill"),
    ],
)
def test_the_interpreter_stops(statements, message):
    with pytest.raises(Diagnostic, match=message):
        run(text(statements), **INPUTS)
