"""Holds every figure that steers the tuner, with the reason for each. None of them affects correctness."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve, frozen


@frozen
class TuningBudget:
    """How much work the tuner may do. It is counted in operations, so that a search is repeatable."""

    estimated: float  # over all the candidates of one shape
    scheduled: float  # over the finalists
    max_body: int  # in a loop body that unrolling makes
    restructuring: float  # no further one is tried once the candidates of all nests have come to this
    is_glance: bool = False  # plans in lanes are then only seeded, since each is dear to estimate

    def share(self, fraction: float) -> TuningBudget:
        """Return the budget of a nest that does this fraction of its kernel's work."""
        part = fraction**HEURISTICS.share_exponent
        return evolve(self, estimated=self.estimated * part, scheduled=self.scheduled * part)

    def glance(self) -> TuningBudget:
        """Return the budget of a search that only serves to judge a restructuring."""
        return evolve(self, estimated=self.estimated * HEURISTICS.glance_share, is_glance=True)


@frozen
class Heuristics:
    """The constants of the search for a nest's best plan."""

    # Budgets

    # For a whole kernel, by `--effort`. At low effort nothing is scheduled, and the estimates decide.
    budgets: Mapping[str, TuningBudget] = {
        "low": TuningBudget(estimated=200, scheduled=0, max_body=48, restructuring=3_000),
        "normal": TuningBudget(estimated=1600, scheduled=100, max_body=220, restructuring=40_000),
        "high": TuningBudget(estimated=10000, scheduled=1000, max_body=400, restructuring=400_000),
    }
    # A nest's budget falls more slowly than its share of the work, so that a cool nest still gets a search.
    share_exponent: float = 2 / 3
    # A nest that runs this many operations gets a whole budget, even beside others like it, as in a network.
    long_nest: float = 4_000_000
    # A restructuring is judged by a search with this share of the budget, which reaches the likeliest plans.
    glance_share: float = 0.5
    # A loop of this many operations takes no time to schedule. Every trial is charged this much extra.
    trivial_operations: int = 10
    # Loops up to this size are quick to schedule, so they get their turn even after long ones have failed...
    quick_operations: int = 30
    # ...until this multiple of the budget is spent.
    quick_allowance: float = 2

    # The plans that are tried, each list with the likeliest to pay first

    # The factors for the second loop out from the innermost, and for the first.
    jam_factors: tuple[tuple[int, int], ...] = ((1, 1), (2, 4), (1, 4), (2, 2), (1, 2))
    # The two factors together make at most this many copies, whose sums must all be set up and finished.
    largest_tile: int = 16
    # The outer factor is doubled only if that leaves at most this share of its loop to a remainder.
    most_left_over: float = 1 / 16
    # An outer loop of a sum that runs at most this often is not jammed, and the loops around it are instead.
    most_window_lines: int = 11
    # Powers of two need no division to find the remainder, and match the widths of loads.
    unroll_factors: tuple[int, ...] = (1, 2, 4)
    # A factor that has paid is doubled up to this. Others up to it are tried where they divide the count.
    largest_factor: int = 8
    # Around a loop in lanes, this many rows are first jammed: as many as the halfwords in a pair.
    rows_in_lanes: int = 4
    # This many promoted elements, or chains, stands for all that there are.
    unlimited: int = 64
    # Reuse is first tried over this many iterations, which covers the delay line of a short filter...
    long_reuse: int = 16
    # ...and then over these, which take fewer registers.
    short_reuses: tuple[int, ...] = (1, 3)
    # Beyond this many operations, a body with its inner loops unrolled in full is too slow to schedule.
    max_fully_unrolled: int = 400

    # Pruning

    # Copies of a body share work, but seldom shrink by more than this factor, so larger ones are not built.
    max_shrinkage: float = 2
    # Hill climbing seldom gains more than this factor, so a shape that is further behind is left alone.
    max_climbing_gain: float = 4
    # A plan in lanes has fewer choices left, and so less to gain...
    max_gain_in_lanes: float = 1.6
    # ...and is charged so many times its operations, being that much dearer to estimate.
    effort_of_lanes: int = 3
    # No plan without vectors speeds up a nest as written by more than this.
    max_gain_without_vectors: float = 10
    # Once a real schedule is known, a shape must promise to beat it by this factor to be climbed again.
    second_round_margin: float = 2
    # A trial gives up above `ceiling_factor * bound + ceiling_slack`, where pipelining has plainly failed.
    ceiling_factor: int = 2
    ceiling_slack: int = 8

    # A region that does less than this share of a call's work is not worth restructuring.
    least_region_share: float = 0.01
    # Vector code is dear to estimate and seldom gains, so a restructuring is dropped once it has failed on it
    # this often in a row.
    failures_in_vectors: int = 2
    # A region counts as vector code if less than this share of its operations are in scalar nests.
    most_scalar_share: float = 0.01
    # A strip keeps this many invariants in registers, and as many values again in a delay line.
    strip_widths: tuple[int, ...] = (16, 8)
    # A loop is split if its variables and invariants would take more than this share of the registers.
    resident_share: float = 0.7
    # Routes leave this share of a mesh's registers to hold values.
    mesh_register_share: float = 0.4
    # New arrays may take this share of the memory, or of one bank, that the kernel's own leave free.
    memory_share: float = 0.25
    # An array may be spread over banks for a loop that does this share of a call's work...
    least_spread_share: float = 0.1
    # ...if its stores take this many times as long as the loop would take with every PE busy.
    least_bank_excess: float = 2
    # It is tried in two parts and in four, since a loop is seldom unrolled further.
    spread_choices: int = 2
    # A table that takes less than this share of a bank can be copied instead, even where room is short.
    least_spread_table: float = 1 / 32

    # Scoring

    # A restructuring is judged by estimates alone, so it must save this share of what it changes.
    least_restructuring_gain: float = 0.03
    # Code size is not free: a nest that is twice as long must gain this share of the time.
    doubling_surcharge: float = 0.02
    # A loop of this many operations must be twice as fast, because it is so slow to schedule...
    long_loop: int = 300
    # ...and the surcharge falls off with this power, so that it is slight for a loop of half that length.
    long_loop_exponent: float = 4
    # Where a size is unknown, a short call has this weight in the geometric mean with a long one.
    short_call_weight: float = 0.3
    # A nest gets a second form for short calls if that is faster by this factor, and by these cycles more...
    short_path_gain: float = 1.2
    short_path_cycles: float = 8
    # ...though beside vector code, which is long already, it need only repay the test that chooses it...
    short_path_test_cycles: float = 4
    # ...as the best of this many real schedules shows...
    short_path_finalists: int = 3
    # ...and that form runs up to the first of these sizes at which it is no longer the faster.
    crossover_sizes: tuple[int, ...] = (24, 32, 48, 64, 96, 128)
    # A smaller speed-up is within the error of the estimates, so the listing does not quote it.
    least_quoted_gain: float = 1.05


HEURISTICS = Heuristics()
