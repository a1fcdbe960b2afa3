"""Estimated trip counts follow a count's arithmetic from the typical sizes."""

from lang.middle.analysis.trip_counts import TypicalSizes, estimate_trip_counts, guess_sizes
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
    sizes = guess_sizes(kernel.body)
    unrolled = unroll_loops(kernel, {loops(kernel.body)[1]: Unrolling(4)})
    _, main, remainder = estimate_trip_counts(unrolled, sizes).values()
    assert main == sizes.default / 4
    assert remainder < 1
