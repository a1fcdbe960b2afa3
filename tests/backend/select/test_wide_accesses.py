"""Wide loads and stores keep the order of the accesses that they are made of."""

from random import Random

import pytest

from backend.options import Options
from isa.load import load_machine
from kc.build import build, seeded_inputs
from lang.check import check
from lang.diagnostics import Source


def assert_right(text, target, **options):
    built = build(check(Source("test.k", text)), load_machine(target), Options(**options))
    for n in (1, 2, 3, 9):
        built.run_checked(seeded_inputs(built.kernel, {"n": str(n)}, n))


def in_place_loop(seed):
    """Return a loop that reads and writes one array at several strides."""
    rng = Random(seed)

    def element():
        return f"y[{rng.choice([1, 1, 2, 2, 4])} * j + {rng.randrange(rng.choice([2, 4]))}]"

    body = "; ".join(f"{element()} = {element()} + {element()}" for _ in range(rng.randint(2, 4)))
    kind, first = rng.choice(["i32", "i16"]), rng.randrange(2)
    return f"kernel k(n: i32, inout y: {kind}[4 * n]) {{ for j in {first}..n {{ {body} }} }}"


@pytest.mark.parametrize("target", ["sc140", "hexagon"])
def test_a_wide_load_and_a_wide_store_do_not_cross(target):
    text = """kernel k(n: i32, inout y: i32[2 * n]) {
      for j in 1..n {
        y[j + 1] = y[2 * j + 1] + y[j + 1]
        y[j] = y[2 * j] + y[2 * j]
      }
    }"""
    assert_right(text, target)


@pytest.mark.parametrize("target", ["sc140", "hexagon"])
def test_they_do_not_cross_outside_a_loop(target):
    text = """kernel k(n: i32, inout y: i32[20]) {
      let m = 2 * (n - 1)
      let first = y[m + 1]
      y[0] = 7
      y[1] = 8
      y[5] = y[m] + first
    }"""
    crossing = text.replace("let first = y[m + 1]\n      y[0] = 7", "y[0] = 7\n      let first = y[m + 1]")
    assert_right(text, target)
    assert_right(crossing, target)


@pytest.mark.parametrize("seed", range(8))
def test_in_place_loops_with_mixed_strides(seed):
    assert_right(in_place_loop(seed), ("sc140", "hexagon")[seed % 2], unroll=2)
