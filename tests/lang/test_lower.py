"""Lowered code against the reference interpreter, and the loops that vectors become."""

import math
from pathlib import Path

import pytest

from lang.diagnostics import Diagnostic
from lang.interpreter import interpret
from lang.middle.ir import Load, Loop, walk
from lang.middle.lower import lower
from lang.middle.optimise import optimise
from lang.middle.verifier import verify_ir
from lang.signature import Role
from lang.sizes import shape_of
from tests.lang.middle.support import Run, assert_same, first, lowered, random_kernel
from tests.lang.support import checked, random_vector_kernel

SAMPLES = Path(__file__).parents[2] / "samples"


def assert_agrees(text, *sizes):
    source = checked(text)
    kernel = lower(source)
    verify_ir(kernel)
    for n in sizes:
        inputs = dict.fromkeys(kernel.scalars, n)
        arrays = [parameter for parameter in source.signature.parameters if parameter.sizes]
        for parameter, array in zip(arrays, kernel.arrays, strict=False):
            inputs[array.name] = [first(array, at) for at in range(math.prod(shape_of(parameter, inputs)))]
        outputs = interpret(source, inputs)
        changed = {"return": outputs.pop("return", None)}
        for name, data in outputs.items():
            changed |= {(name, at): value for at, value in enumerate(data) if value != inputs[name][at]}
        for leave_early in (False, True):
            assert Run(kernel, n, leave_early).outputs == changed, f"n = {n}\n{text}"


def test_random_scalar_kernels():
    for seed in range(120):
        assert_agrees(random_kernel(seed), 0, 3)


def test_random_vector_kernels():
    for seed in range(150):
        assert_agrees(random_vector_kernel(seed), 0, 1, 3)


@pytest.mark.parametrize(
    "body",
    [
        "for i in 0..1000 { if i >= n { break }; s += x[i] }",
        "for i in 0..n { s += 1; if x[i] > 0 { s *= 2; if x[i] & 2 { break }; s -= 7 } else { y[i] = s } }",
        "for i in 0..n { if x[i] & 1 { y[i] = 1 } else { s = i; break }; if x[i] & 4 { break }; s ^= x[i] }",
        "for i in 0..n { for j in i..n { if x[j] < 0 { break }; s += j }; if s > 9 { break }; y[i] = s }",
        "for i in 0..n { s = i; break; y[i] = 3 }",
        "for i in 0..n { if x[i] & 1 { for j in 0..i { s += x[j] } } else { for j in 0..3 { s ^= j + i } } }",
        "for i in 0..n { y[i] = i > 0 && x[i - 1] > 0 || i + 1 < n && x[i + 1] < 0 }",
        "for i in 0..n { if x[i] & 1 { var t: i8[3]; t[i % 3] = x[i]; s += t[0] } }",
        "for i in 0..n step 3 { if i + 1 < n { s += x[i + 1] } }",
    ],
)
def test_control_flow(body):
    head = "kernel k(n: i32, x: i16[n], inout y: i32[n]) -> i32"
    assert_agrees(f"{head} {{ var s = 1; {body}; return s }}", 0, 1, 4, 7, 12)


@pytest.mark.parametrize(
    "span",
    [
        "0..n step 0x30000000",
        "-n..n step 0x50000001",
        "-n..n step 0x40000000",
        "n..-n step -0x7FFFFFFF",
        "n..-n step 0x80000000",
        "5..min(n, 9)",
        "n - 3..n",
    ],
)
def test_trip_counts_at_the_ends_of_i32(span):
    text = f"kernel k(n: i32) -> i32 {{ var s = 0; for i in {span} {{ s = 3 * s + i + 1 }}; return s }}"
    assert_agrees(text, -(2**31), -(2**31) + 1, -5, 0, 7, 0x50000001, 2**31 - 1)


def test_a_load_keeps_its_guard_only_where_it_could_stray():
    text = (
        "kernel k(n: i32, x: i32[n], out y: i32[n]) { for i in 0..n { y[i] = i > 0 ? x[i] - x[i - 1] : 0 } }"
    )
    assert [node.guard is None for node in walk(lowered(text).body) if isinstance(node, Load)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("name", "loops", "temporaries"),
    [("dense", 2, 0), ("sgd_step", 2, 0), ("shift_up", 1, 0), ("avgpool", 3, 0), ("rnn_cell", 5, 1)],
)
def test_vector_expressions_fuse(name, loops, temporaries):
    kernel = lowered((SAMPLES / "ml" / f"{name}.k").read_text())
    assert sum(isinstance(node, Loop) for node in walk(kernel.body)) == loops
    assert sum(array.role is Role.LOCAL for array in kernel.arrays) == temporaries


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[4] = 0", "index 4 is out of range: it reaches 1 past the end of `y`, whose size is 4"),
        ("y[0] = x[n]", "index `n` is out of range"),
        ("for i in 0..n { y[0] += x[i + 1] }", "1 past the end of `x`"),
        ("for i in 0..n { y[0] += x[i - 2] }", "2 before the start of `x`"),
        ("for i in 0..2 { for j in 0..3 { y[2 * i + j] = 1 } }", "1 past the end of `y`"),
        ("VSTORE(y, 2, VSPLAT(0, 3))", "a run of 3 from 2 is out of range"),
        ("if n > 0 { y[0] = n / 0 }", "division by zero"),
        ("y[0] = n << 32", "a shift by 32"),
        ("for i in 0..33 { y[0] += n >> i }", "outside 0..31"),
    ],
)
def test_certain_faults_are_refused(body, message):
    with pytest.raises(Diagnostic, match=message):
        lowered(f"kernel k(n: i32, x: i32[n], out y: i32[4]) {{ {body} }}")


@pytest.mark.parametrize(
    "body",
    [
        "if 0 { y[9] = 1 / 0 }",
        "for i in 0..0 { y[9] = 1 }",
        "for i in 0..n { for j in i + 1..n { y[0] += x[i + 1] } }",
        "for i in 0..9 { if i == 4 { break }; y[i] = 1 }",
        "for i in 0..5 step 3 { y[i] = 1 }",
    ],
)
def test_faults_that_are_never_reached_are_not(body):
    assert_agrees(f"kernel k(n: i32, x: i32[n], out y: i32[4]) {{ {body} }}", 0, 3)


@pytest.mark.parametrize("size", [4, 40])
def test_optimising_never_reads_a_local_before_it_is_filled(size):
    inside = f"var t: i32[{size}]; t[x[i] & 1] = i; let v = VLOAD(t) + 1; s += t[2] + v[3] + VSUM(v)"
    body = f"for i in 0..n {{ if x[i] > 0 {{ {inside}; for j in 0..2 {{ t[3] += s; s ^= t[3] }} }} }}"
    kernel = lowered(f"kernel k(n: i32, x: i16[n]) -> i32 {{ var s = 0; {body}; return s }}")
    assert_same(kernel, optimise(kernel))
