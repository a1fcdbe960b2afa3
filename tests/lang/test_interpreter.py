import itertools
import math
from functools import partial
from pathlib import Path

import pytest

from lang.arithmetic import ArithmeticFault, meanings, single
from lang.check import check
from lang.diagnostics import Diagnostic
from lang.files import read_source
from lang.inputs import read_cases
from lang.interpreter import interpret
from lang.middle.decompose import decompose
from lang.middle.opcodes import evaluate
from lang.outputs import difference
from lang.types import F32, I32, Kind, Type
from tests.lang.support import run

SAMPLES = sorted(path.with_suffix(".k") for path in (Path(__file__).parents[2] / "samples").glob("*/*.jsonl"))


@pytest.mark.parametrize("path", [path for path in SAMPLES if path.exists()], ids=lambda path: path.stem)
def test_samples_give_their_stored_outputs(path):
    kernel = check(read_source(path))
    for case in read_cases(path.with_suffix(".jsonl"), kernel.signature):
        assert case.expected
        assert (
            difference(kernel.signature, case.inputs, interpret(kernel, case.inputs), case.expected) is None
        )


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 << 1 == 14 & 1 ^ 2 | 4", 7),
        ("n ? 1 : 0 ? 2 : 3", 1),
        ("-7 / 2 * 10 + -7 % 2", -31),
        ("0x80000000 / -n", -(2**31)),
        ("-n >>> 28", 15),
        ("n == 0 && 1 / (n - 1)", 0),
        ("qmul(-32768, 0x18000)", 2**31 - 1),
        ("qmul31(0x80000000, 0x80000000)", 2**31 - 1),
        ("rotl(0x80000001, -n)", -(2**30)),
        ("i32(1e30) + i32(0.0 / 0.0) + i32(-2.9)", 2**31 - 3),
        ("i32(f32(n) * 3000000000 / 1e9)", 3),
        ("i32(n ? 2 : 0.5)", 2),
        ("16777216.0 + f32(n) == 16777216", 1),
        ("VSUM(VSPLAT(n, 5) << 1)", 10),
    ],
)
def test_expressions(expression, value):
    assert run(f"kernel k(n: i32) -> i32 {{ return {expression} }}", n=1) == {"return": value}


@pytest.mark.parametrize("scalar", [I32, F32, Type(Kind.SIGNED, 64)], ids=str)
def test_the_compilers_opcodes_mean_what_the_language_does(scalar):
    floating = scalar.is_float
    integer = I32 if floating else scalar
    integers = [0, 1, -1, 5, 31, 200, -32768, 40000, integer.max, integer.min]
    floats = [0.0, -0.0, 1.5, -2.25, single(3e38), single(1e-40), 95.0, math.inf, -math.inf, math.nan]
    for (name, arity), function in meanings(scalar).items():
        for args in itertools.product(floats if floating else integers, repeat=arity):
            try:
                wanted = function(*args)
            except ArithmeticFault:
                continue
            got = decompose(name, args, scalar, partial(evaluate, integer=integer), lambda n: n)
            assert repr(got) == repr(wanted), (name, args)


def test_layout_is_free_where_the_language_says():
    text = """
        fn step(inout s: i32[2],) { s[0] += 1; }   // a keyword only after a range
        kernel k(in: i32, out out: i32[2])
        {
          for i in in..0 step -1
          { if i & 1 { step(out) }
            else
            { out[
                1] += i }
          }
        }"""
    assert run(text, **{"in": 4}) == {"out": [2, 6]}


def test_a_compound_store_works_out_its_place_once():
    text = "fn next(inout c: i32[1]) -> i32 { c[0] += 1; return c[0] }"
    text += "\nkernel k(out c: i32[1], out y: i8[3]) { y[next(c)] += 200 }"
    assert run(text) == {"c": [1], "y": [0, -56, 0]}


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("y[0][n] = 1", "index 2 is out of range for `y`, whose size is 2"),
        ("y[0][0] = 1 % (n - 2)", "division by zero"),
        ("y[0][0] = 1 << -n", "a shift by -2"),
        ("VSTORE(y[1], n - 1, VLOAD(y[0]))", "a run of 2 from 1 is out of range"),
        ("f(n + 1, y[0])", r"must have size \[3\], not \[2\]"),
        ("for i in 0..1000000000 { y[0][0] = i }", "limit of 50,000,000 steps"),
        ("for i in 0..100000 { for j in 0..50000 * n { y[0][0] = i } }", "limit of 50,000,000 steps"),
    ],
)
def test_faults_name_their_line(statement, message):
    with pytest.raises(Diagnostic, match=message) as caught:
        run(f"fn f(k: i32, a: i32[k]) {{}}\nkernel k(n: i32, out y: i32[2][2]) {{\n{statement}\n}}", n=2)
    assert caught.value.span.line == 3
