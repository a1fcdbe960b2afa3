"""Each way to divide is exact at every edge, and is taken where it is the fastest."""

import itertools

import pytest

import kc
from tests.backend.select.support import Run, machine_named, selected


def edges(bits):
    """Return the neighbours of powers of two, of either sign, and a few numbers with awkward reciprocals."""
    numbers = {0, 3, 7, 10, 641, 1000003, 0x55555555, 6700417 << (bits - 32)}
    for power in (1, bits // 2, bits // 2 - 1, bits - 2, bits - 1):
        numbers |= {(1 << power) + offset for offset in (-1, 0, 1)}
    half = 1 << (bits - 1)
    return sorted({(sign * number + half) % (2 * half) - half for number in numbers for sign in (1, -1)})


# Each kind of division: its type, its width, and how a quotient and a remainder are spelt.
KINDS = {
    "signed": ("i32", 32, "{} / {}", "{} % {}"),
    "unsigned": ("i32", 32, "udiv({}, {})", "umod({}, {})"),
    "wide": ("i64", 64, "{} / {}", "{} % {}"),
}


def dividing(kind, divisor, target):
    """Compile a kernel that divides each of `x` by some expression, for both results."""
    element, _, quotient, remainder = KINDS[kind]
    quotient, remainder = quotient.format("x[i]", divisor), remainder.format("x[i]", divisor)
    text = f"""kernel k(n: i32, d: {element}, x: {element}[n], y: {element}[n],
                        out q: {element}[n], out r: {element}[n]) {{
      for i in 0..n {{ q[i] = {quotient}; r[i] = {remainder} }}
    }}"""
    return kc.compile(text, target, unroll=1)


def assert_exact(program, kind, d, x, y, divisors):
    bits = KINDS[kind][1]
    modulus = 1 << bits
    outputs = program.run(n=len(x), d=d, x=x, y=y).outputs
    for a, b, q, r in zip(x, divisors, outputs["q"], outputs["r"], strict=True):
        if kind == "unsigned":
            a, b = a % modulus, b % modulus
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        remainder = a - quotient * b
        assert (int(q) % modulus, int(r) % modulus) == (quotient % modulus, remainder % modulus), (a, b)


def count_notes(program, words):
    return sum(any(words in note for note in loop["notes"]) for loop in program.report["loops"])


@pytest.mark.parametrize("kind", KINDS)
def test_one_loop_gives_the_quotient_and_the_remainder(kind):
    program = dividing(kind, "y[i]", "hexagon")
    assert count_notes(program, "for which the machine has no instruction") == 1
    numbers = edges(KINDS[kind][1])
    x, y = map(list, zip(*itertools.product(numbers, filter(None, numbers)), strict=True))
    assert_exact(program, kind, 0, x, y, y)


@pytest.mark.parametrize("kind", KINDS)
def test_a_short_quotient_takes_less_time(kind):
    program = dividing(kind, "y[i]", "hexagon")
    largest = (1 << KINDS[kind][1] - 1) - 1
    short, long = (program.run(n=9, d=0, x=[largest] * 9, y=[y] * 9).cycles for y in (largest // 5, 1))
    assert 2 * short < long


@pytest.mark.parametrize("kind", KINDS)
def test_an_invariant_divisor_becomes_a_reciprocal(kind):
    program = dividing(kind, "d", "hexagon")
    assert count_notes(program, "finds a reciprocal") == 1
    assert count_notes(program, "for which the machine has no instruction") == 0
    x = edges(KINDS[kind][1])
    for d in filter(None, x):
        assert_exact(program, kind, d, x, x, [d] * len(x))


@pytest.mark.parametrize("divisor", ["d", "y[i]"])
@pytest.mark.parametrize("kind", ["signed", "unsigned"])
def test_a_speculated_division_by_zero_gives_zero(kind, divisor):
    """The interpreter refuses to divide by zero, so this runs the selected code by itself."""
    _, _, quotient, remainder = KINDS[kind]
    both = f"{quotient.format('x[i]', divisor)} | {remainder.format('x[i]', divisor)}"
    text = f"kernel k(n: i32, d: i32, x: i32[n], inout y: i32[n]) {{ for i in 0..n {{ y[i] = {both} }} }}"
    x, machine = edges(32), machine_named("hexagon")
    zeros = [0] * len(x)
    assert (
        Run(selected(text, machine), machine, {"n": len(x), "d": 0, "x": x, "y": zeros}).outputs["y"] == zeros
    )


@pytest.mark.parametrize("divisor", [1, 3, 7, 16, 641, 2147483647, -1, -7, -2147483647])
@pytest.mark.parametrize("kind", ["unsigned", "wide"])
def test_a_constant_divisor_needs_no_loop(kind, divisor):
    program = dividing(kind, f"({divisor})", "hexagon")
    assert len(program.report["loops"]) == 1
    x = edges(KINDS[kind][1])
    x += [
        divisor * (each // divisor) + offset for each in x[2:-2:3] for offset in (-1, 0) if abs(divisor) < 999
    ]
    assert_exact(program, kind, 0, x, x, [divisor] * len(x))


@pytest.mark.parametrize(
    ("statement", "target"),
    [
        ("for i in 0..n { y[i] /= d }", "mesh8x8"),  # its dividers are fast enough
        ("for i in 0..n { y[i] /= d }", "openedge"),  # it has no room
        ("for i in 0..2 { y[i] /= d }", "hexagon"),
        ("for i in 0..n { if y[i] == 5 { y[i] /= d } }", "hexagon"),
    ],
)
def test_no_reciprocal_is_found_that_would_not_pay(statement, target):
    program = kc.compile(f"kernel k(n: i32, d: i32, inout y: i32[n]) {{ {statement} }}", target)
    assert count_notes(program, "finds a reciprocal") == 0
