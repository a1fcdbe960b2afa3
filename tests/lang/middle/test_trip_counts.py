"""Estimated trip counts follow a count's arithmetic from the typical sizes."""

import pytest
from attrs import evolve

from lang.middle.analysis.trip_counts import DryRun, TypicalSizes, estimate_trip_counts, typical_sizes
from lang.middle.ir import loops
from lang.middle.optimise import optimise
from lang.middle.transforms.unroll import Unrolling, unroll_loops
from tests.lang.middle.support import lowered

NEST = "kernel k(n: i32, m: i32, out y: i32[n][m]) { for i in 0..n { for j in 0..m { y[i][j] = i; } } }"


def test_a_named_parameter_overrides_the_default_size():
    trips = estimate_trip_counts(optimise(lowered(NEST)), TypicalSizes(48, {"m": 80}))
    assert list(trips.values()) == [48, 80]


def test_unrolling_divides_the_estimate():
    kernel = optimise(lowered(NEST))
    sizes = typical_sizes(kernel)
    unrolled = unroll_loops(kernel, {loops(kernel.body)[1]: Unrolling(4)})
    _, main, remainder = estimate_trip_counts(unrolled, sizes).values()
    assert main == sizes.default / 4
    assert remainder < 1


@pytest.mark.parametrize(("m", "expected"), [(3, [0, 3]), (16, [4, 0]), (83, [20, 3]), (-5, [0, 0])])
def test_a_typical_value_gives_the_real_counts_of_an_unrolled_loop(m, expected):
    source = "kernel k(m: i32) -> i32 { var s = 1; for j in 0..m { s = s * s + j; }; return s; }"
    kernel = evolve(optimise(lowered(source)), typical=(("m", m),))
    unrolled = unroll_loops(kernel, {loops(kernel.body)[0]: Unrolling(4)})
    assert list(estimate_trip_counts(unrolled, typical_sizes(unrolled)).values()) == expected


@pytest.mark.parametrize("n", [10, 1000])
def test_a_triangular_nest_runs_its_mean_count(n):
    kernel = optimise(lowered(NEST.replace("0..m", "0..i")))
    _, inner = estimate_trip_counts(kernel, TypicalSizes(48, {"n": n})).values()
    assert inner == pytest.approx((n - 1) / 2, rel=0.01)


def test_a_count_that_doubles_in_each_stage_is_followed():
    source = """kernel k(out y: i32[16]) {
        var span = 1;
        for stage in 0..4 { for j in 0..span { y[j] = stage; }; span = span * 2; }
    }"""
    _, inner = DryRun(optimise(lowered(source)), TypicalSizes(48)).counts.values()
    assert inner == {1: 0.25, 2: 0.25, 4: 0.25, 8: 0.25}


def test_a_known_shift_divides_a_guessed_size_in_full():
    kernel = lowered("kernel k(n: i32, out y: i32[n]) { for i in 0..n >> 7 { y[i] = i } }")
    assert list(estimate_trip_counts(kernel, TypicalSizes(1024)).values()) == [8]


def test_a_size_below_a_tile_makes_one_tile_of_that_size():
    kernel = lowered("""kernel k(n: i32, out y: i32[n]) {
      for t in 0..(n - 1 >> 7) + 1 { for i in 0..min(n - (t << 7), 128) { y[(t << 7) + i] = i } }
    }""")
    assert list(estimate_trip_counts(kernel, TypicalSizes(48)).values()) == [1, 48]
