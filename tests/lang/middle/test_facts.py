"""What sizes and promises say of the parameters, and what the passes make of it."""

import itertools
import random

import pytest

from lang.diagnostics import Diagnostic
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import dependences
from lang.middle.analysis.facts import signature_facts
from lang.middle.analysis.linear_bounds import Form
from lang.middle.transforms.cleanup import cleanup
from lang.promises import check_promises
from lang.sizes import shape_of
from lang.types import I32
from tests.lang.middle.support import Run, hot, lowered
from tests.lang.support import checked

MOST = 2**24


def signature(size, promise):
    return checked(f"kernel k(n: i32, m: i32, x: i8[{size}]) {{ assume({promise}) }}").signature


@pytest.mark.parametrize(
    ("size", "promise", "interval", "divisor"),
    [
        ("n", "1", (0, MOST), 1),
        ("n + 31", "1", (-31, MOST - 31), 1),
        ("8 - n", "1", (8 - MOST, 8), 1),
        ("4 * n", "1", (I32.min, 2**30 + MOST // 4), 1),  # 4 * -2**30 wraps to 0
        ("4 * n", "n >= -9 && n < 1 << 28", (0, MOST // 4), 1),
        ("n", "n % 4 == 0 && n <= 63 && n", (4, 60), 4),
        ("n", "!(n & 7) && 0 == n % 3 && !(n > 50)", (0, 48), 24),
        ("1", "n == 16 || n == 24", (16, 24), 8),
        ("1", "n - 1 >= 0", (I32.min, I32.max), 1),  # so is the least integer
        ("m", "n < m && n > 0 && m <= 9", (1, 8), 1),
        ("m", "m == 0 || n > 5", (I32.min, I32.max), 1),
        ("m", "(m == 0 || n > 5) && m > 0", (6, I32.max), 1),
        ("n", "n < 0", (I32.min, I32.max), 1),  # no call is possible
    ],
)
def test_bounds_and_divisors(size, promise, interval, divisor):
    facts = signature_facts(signature(size, promise))
    assert (facts.intervals["n"], facts.divisors["n"]) == (interval, divisor)


def random_sum(rng):
    return rng.choice(["n", "m", "n + {}", "{} - m", "n - m", "n + m + {}", "2 * n", "m << 2", "{}"]).format(
        rng.choice([0, 1, 3, -4, I32.max, I32.min])
    )


def random_condition(rng, depth=2):
    if depth and rng.random() < 0.6:
        parts = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
        return rng.choice(["({} && {})", "({} && {})", "({} || {})", "!({} || {})"]).format(*parts)
    if rng.random() < 0.2:
        return rng.choice(["n % 4 == 0", "m % -3 == 0", "(n & 5) == 0", "n % 2 != 0", "m"])
    return f"{random_sum(rng)} {rng.choice(['<', '<=', '==', '!=', '>=', '>'])} {random_sum(rng)}"


def test_facts_hold_in_every_call_that_is_allowed():
    rng = random.Random(0)
    values = [-4, -1, 0, 1, 3, 4, 12, 2**30, -(2**30), I32.max, I32.min, I32.min + 1]
    allowed = 0
    for _ in range(150):
        try:
            promised = signature(random_sum(rng), random_condition(rng))
        except Diagnostic:
            continue
        facts = signature_facts(promised)
        for n, m in itertools.product(values, values):
            scalars = {"n": n, "m": m}
            try:
                check_promises(promised, scalars)
                shape_of(promised.parameters[2], scalars)
            except Diagnostic:
                continue
            allowed += 1
            assert n % facts.divisors["n"] == 0 if facts.divisors["n"] else n == 0
            for a, b in ((1, 0), (0, 1), (1, -1), (1, 1), (-2, 2)):
                low, high = facts.bounds(Form(1, {"n": a, "m": b}))
                assert low <= I32.wrap(1 + a * n + b * m) <= high, (promised, scalars)
    assert allowed > 1000


def carried(parameters, promise, loop):
    """Return the kind and the distance of each dependence between iterations."""
    kernel = cleanup(lowered(f"kernel k(n: i32, d: i32, {parameters}) {{ assume({promise}); {loop} }}"))
    found = dependences(hot(kernel).body, AffineAnalysis(kernel), hot(kernel))
    return sorted((each.kind.value, each.distance) for each in found if each.distance)


SHIFT = "for k in 0..31 { a[k] = a[n + k] }"


@pytest.mark.parametrize(
    ("parameters", "promise", "loop", "expected"),
    [
        ("x: i16[n], inout a: i16[n + 31]", "1", SHIFT, []),
        ("inout a: i16[99]", "1", SHIFT, []),  # the first iteration reads `a[n]`
        ("inout a: i16[99]", "1", "for k in 0..31 { if n + k >= 0 { a[k] = a[n + k] } }", [("true", 1)]),
        ("inout a: i16[99]", "1", "for k in 0..31 { a[k + 5] = a[n + k] }", [("true", 1)]),
    ],
)
def test_subscripts_and_sizes_bound_a_symbolic_distance(parameters, promise, loop, expected):
    assert carried(parameters, promise, loop) == expected


@pytest.mark.parametrize("seed", range(40))
def test_no_dependence_is_missed(seed):
    rng = random.Random(seed)
    stride = rng.choice([1, 1, 2, -1])
    first, second = (
        f"{stride} * i + {rng.choice(['n', 'd', 'n + d', '2 * d', 'n - d', 3])} + 9" for _ in "ab"
    )
    promise = rng.choice(["1", "d >= n", "d > 2", "d <= n - 2", "d < 0", "n == 2 * d", "d > 2 && d < 5"])
    text = f"""kernel k(n: i32, d: i32, x: i8[n], inout a: i32[40]) {{
        assume({promise}); for i in 0..{rng.choice(["n", 4])} {{ a[{first}] = a[{second}] + 1 }} }}"""
    kernel = cleanup(lowered(text))
    loop = hot(kernel)
    edges = dependences(loop.body, AffineAnalysis(kernel), loop)
    for n, d in itertools.product(range(7), range(-1, 7)):
        try:
            check_promises(kernel.signature, {"n": n, "d": d})
        except Diagnostic:
            continue
        trace = Run(kernel, {"n": n, "d": d}).trace
        for (a, at, (i,)), (b, other, (j,)) in itertools.combinations(trace, 2):
            if at == other and a is not b:
                assert any(e.source is a and e.sink is b and e.distance <= j - i for e in edges), (text, n, d)
