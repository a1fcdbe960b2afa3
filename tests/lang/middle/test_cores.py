"""Kernels divided among cores. The simulator stops on a data race, so a missing barrier fails too."""

from pathlib import Path

import pytest

from backend.options import Options
from isa.load import load_machine
from kc.build import build, seeded_inputs
from lang.check import check
from lang.diagnostics import Source
from lang.files import read_source
from lang.middle.ir import Barrier, walk
from lang.middle.lower import lower
from lang.middle.optimise import optimise
from lang.middle.transforms.parallelise import parallelise

SAMPLES = Path(__file__).parents[3] / "samples"


def kernel_of(body):
    head = "kernel k(n: i32, x: i16[n + 1], f: f32[n], inout a: i32[n + 1], inout b: i32[n + 1]) -> i32 {"
    return check(Source("k.k", f"{head}\n{body}\n}}"))


def spread_of(body, **options):
    return parallelise(optimise(lower(kernel_of(body))), 8, **options)


def fold(statement, first=5):
    return f"var s = {first}\nfor i in 0..n {{ {statement} }}\nreturn s"


DIVIDED = {
    "sum": (fold("s += x[i]; s -= a[i]"), 1),
    "min": (fold("s = min(s, x[i])"), 1),
    "max from below zero": (fold("s = max(s, -abs(x[i]) - 1)", -70000), 1),
    "max of bytes": (fold("s = max(s, u8(x[i]))", 0), 1),
    "conditional sum": (fold("if x[i] > 0 { s += a[i] }"), 1),
    "sum over a nest": (fold("for j in 0..i { s += x[j] * a[i] }"), 1),
    "induction": (fold("a[i] = s; s += x[0]"), 0),
    "downwards": ("for i in n..0 step -3 { a[i] += x[i] }\nreturn 0", 0),
    "unrelated loops": ("for i in 0..n { a[i] = x[i] }\nfor i in 0..n { b[i] = x[i] }\nreturn 0", 0),
    "phases": ("for i in 0..n { a[i] = x[i] }\nfor i in 0..n { b[i] = a[n - i] }\nreturn b[0]", 2),
    "a value from core 0": ("a[0] += 1\nlet m = a[n]\nfor i in 0..n { b[i] = m }\nreturn m", 1),
    "a serial loop between": (
        "for i in 0..n { a[i] = x[i] }\nvar h = 1\nfor i in 0..n { h = h * h + a[i] }\n"
        "for i in 0..n { a[i] += h }\nreturn h",
        2,
    ),
    "time steps": (
        "var e = 0\nfor t in 0..9 {\nfor i in 1..n { b[i] = a[i - 1] + a[i + 1] + e }\n"
        "for i in 1..n { a[i] = b[i] >> 1 }\ne = e * 3 + a[n >> 1]\n}\nreturn e",
        4,
    ),
    "a private array": ("for i in 0..n { var t: i32[8]\nt[x[i] & 7] = i\nb[i] = t[a[i] & 7] }\nreturn 0", 0),
}


@pytest.mark.parametrize("name", DIVIDED)
def test_divided_kernels_are_right_for_any_count(name):
    body, barriers = DIVIDED[name]
    divided, _ = spread_of(body)
    assert divided.core
    assert sum(isinstance(node, Barrier) for node in walk(divided.body)) == barriers
    kernel = kernel_of(body)
    cores = 3 if len(name) % 2 else 8
    built = build(kernel, load_machine("dynamiq8"), Options(cores=cores, unroll=1))
    assert built.program.cores == cores
    for n in (0, 1, 7, 8, 9, 50):
        built.run_checked(seeded_inputs(kernel, {"n": str(n)}, n))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "for i in 0..n { a[i + 1] += a[i] }\nreturn 0",
            "one iteration later, line 2 reads an element of `a`",
        ),
        ("for i in 0..n { a[x[i]] = i }\nreturn 0", "output dependence, assumed"),
        ("var t: i32[8]\nfor i in 0..n { t[x[i] & 7] += 1 }\nreturn t[0]", "an element of `t`"),
        (fold("s += x[i]; a[i] = s"), "needs `s` from the one before"),
        (fold("s = sadd(s, a[i])"), "not a plain reduction"),
        (fold("s = x[i] - s"), "not a plain reduction"),
        (fold("s = max(s + x[i], 0)"), "not a plain reduction"),
        (fold("s += s + x[i]"), "not a plain reduction"),
        (fold("if x[i] > 0 { s = 0 } else { s += x[i] }"), "not a plain reduction"),
        (fold("if x[i] == 0 { break }; s += x[i]"), "`break`"),
        ("var s = 0.0\nfor i in 0..n { s += f[i] }\nreturn i32(s)", "--fast-math"),
        ("for i in 0..min(n, 9) { a[i] = 0 }\nreturn 0", "too little work"),
    ],
)
def test_the_note_says_what_kept_a_loop_on_one_core(body, reason):
    kernel, notes = spread_of(body)
    assert kernel.core is None
    assert reason in notes[-1]


def test_fast_math_divides_a_float_sum():
    _, notes = spread_of("var s = 0.0\nfor i in 0..n { s += f[i] }\nreturn i32(s)", fast_math=True)
    assert notes == ("the loop at line 3 is divided among 8 cores; `s` is combined by fadd",)


def test_eight_cores_take_under_a_fifth_of_the_cycles():
    kernel, machine = check(read_source(SAMPLES / "dsp/dot.k")), load_machine("dynamiq8")
    inputs = seeded_inputs(kernel, {"n": "4096"}, 0)
    one, eight = (build(kernel, machine, Options(cores=cores)).run_checked(inputs).cycles for cores in (1, 8))
    assert one >= 5 * eight


def test_a_loop_that_keeps_its_barriers_but_loses_its_inner_loop_pipelines_without_a_race():
    text = """kernel k(n: i32, m: i32, inout y: i16[n + 8]) {
      for i in 0..8 step 2 { var s = 0; for j in 0..m { s += abs(y[1] - 1) }; y[3] = s }
    }"""
    built = build(check(Source("k.k", text)), load_machine("dynamiq8"), Options(cores=6))
    assert built.run_checked(seeded_inputs(built.kernel, {"n": "9", "m": "3"}, 0)).cycles > 0
