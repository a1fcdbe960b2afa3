"""Scores a nest's candidates: by their bounds, by what they are likely to reach, or by scheduling them.

A score is cycles, or energy, with a small surcharge for size. Lower is better.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from attrs import evolve, frozen

from backend import mir
from backend.cost_model import Cost, LoopTiming, spread_of_trip_counts
from backend.interface import Backend
from backend.lanes import vectorise
from backend.options import Options
from backend.select import select_instructions
from backend.select.instr_info import instr_info_of
from backend.tune.heuristics import HEURISTICS
from backend.tune.plans import RewritePlan
from lang.middle import ir
from lang.middle.analysis.trip_counts import ASSUMED, DryRun, TripCounts, TypicalSizes, estimate_trip_counts


@frozen
class Calls:
    """The trip counts of some selected code in a long call and in a short one. Known sizes hold in both."""

    long: Mapping[mir.Loop, TripCounts]
    short: Mapping[mir.Loop, TripCounts]


@frozen(eq=False)
class Candidate:
    """A nest as one plan rewrites it, with its selected code."""

    plan: RewritePlan
    kernel: ir.Kernel  # with its marked loops in lanes
    body: mir.Body
    calls: Calls
    bounds: Mapping[mir.Loop, int]  # on the II of each innermost loop that will be pipelined

    @property
    def hot_loops(self) -> list[mir.Loop]:
        """Return the innermost loops that are not remainders. Only these are ever scheduled."""
        return [loop for loop in self.bounds if not loop.info.is_remainder]

    @property
    def operations(self) -> int:
        """Return the number of operations in the hot loops, which is what scheduling them costs."""
        return sum(len(loop.block.operations) for loop in self.hot_loops)


class Scorer:
    """Prices candidates with a back end's bounds, cost model and scheduler."""

    def __init__(self, backend: Backend, options: Options, sizes: TypicalSizes) -> None:
        self._backend = backend
        self._model = backend.cost_model
        self.instr_info = instr_info_of(self._model.machine)
        self._options = options
        self._sizes = sizes
        self._scheduled: dict[Candidate, Mapping[mir.Loop, LoopTiming]] = {}

    def make_candidate(self, plan: RewritePlan, kernel: ir.Kernel) -> Candidate | None:
        """Select instructions for a rewritten nest, and find each loop's trip count and lower bound.

        Return None if the plan is for lanes, and no loop can have them.
        """
        vectorised = vectorise(kernel, self.instr_info)
        if plan.lanes and not vectorised.done:
            return None
        kernel = vectorised.kernel
        body = select_instructions(kernel, self._model.machine).body
        pipelined = (
            loop for loop in mir.loops(body) if loop.innermost and not self._is_short_remainder(loop.info)
        )
        bounds = {loop: self._backend.bound(loop) for loop in pipelined}
        return Candidate(plan, kernel, body, self._calls(kernel, body), bounds)

    def exact_counts(self, kernel: ir.Kernel) -> dict[ir.Loop, int]:
        """Return the trip count of each loop that has the same one throughout a typical call."""
        spread = DryRun(kernel, self._sizes).counts
        only = {loop: next(iter(counts)) for loop, counts in spread.items() if len(counts) == 1}
        return {loop: count for loop, count in only.items() if isinstance(count, int)}

    def unpipelined_cost(self, kernel: ir.Kernel) -> Cost:
        """Return the cost of a kernel in which no iterations overlap."""
        body = select_instructions(kernel, self._model.machine).body
        return self._blended_cost(body, self._calls(kernel, body), {})

    def cost_at_bounds(self, candidate: Candidate) -> Cost:
        """Return the cost if every loop reaches the lower bound on its II."""
        timings = {loop: self._model.timing_at(loop, bound) for loop, bound in candidate.bounds.items()}
        return self._cost(candidate, timings)

    def likely_cost(self, candidate: Candidate) -> Cost:
        """Return the cost if every loop reaches the II that the cost model expects."""
        return self._cost(candidate, self._likely_timings(candidate))

    def cycles_at(self, candidate: Candidate, size: int) -> float:
        """Return the cycles of a call in which every unknown size is this one, by any schedule at hand."""
        trips = spread_of_trip_counts(candidate.kernel, candidate.body, evolve(self._sizes, default=size))
        timings = self._scheduled.get(candidate) or self._likely_timings(candidate)
        return self._model.cost(candidate.body, trips, timings).cycles

    def count_at(self, kernel: ir.Kernel, loop: ir.Loop, size: int) -> float:
        """Return a loop's trip count in such a call."""
        return estimate_trip_counts(kernel, evolve(self._sizes, default=size))[loop]

    def scheduled_cost(self, candidate: Candidate, score_to_beat: float) -> Cost | None:
        """Return the cost with the hot loops really scheduled, or None as soon as it cannot win."""
        timings = self._likely_timings(candidate)
        for loop in candidate.hot_loops:  # until it is scheduled, a loop has the benefit of the doubt
            timings[loop] = self._model.timing_at(loop, candidate.bounds[loop])
        for loop in candidate.hot_loops:
            ceiling = self._highest_winning_ii(candidate, loop, timings, score_to_beat)
            trial = None if ceiling is None else self._backend.trial(loop, ceiling)
            if trial is None:
                return None
            timings[loop] = LoopTiming(
                trial.ii, trial.ii * trial.stages, trial.size, trial.copies, trial.sequential
            )
        self._scheduled[candidate] = timings
        return self._cost(candidate, timings)

    def measure(self, cost: Cost) -> float:
        """Return the cycles or the energy, whichever is the objective."""
        energy = cost.energy + cost.cycles * self._model.machine.energy.cycle
        # A machine whose ISA file gives no energies is tuned for time, whatever the objective.
        return energy if self._options.objective == "energy" and energy else cost.cycles

    def score(self, candidate: Candidate, cost: Cost) -> float:
        """Return the figure that the tuner minimises."""
        surcharge = HEURISTICS.doubling_surcharge * math.log2(1 + ir.count_nodes(candidate.kernel.body))
        surcharge += math.pow(candidate.operations / HEURISTICS.long_loop, HEURISTICS.long_loop_exponent)
        score = self.measure(cost) * (1 + surcharge)
        return score * cost.size if self._options.optimize == "size" else score

    def _highest_winning_ii(
        self, candidate: Candidate, loop: mir.Loop, timings: dict[mir.Loop, LoopTiming], score_to_beat: float
    ) -> int | None:
        """Return the highest II of this loop at which the candidate still wins, if it does at any."""
        bound = candidate.bounds[loop]
        highest = None
        for ii in range(bound, HEURISTICS.ceiling_factor * bound + HEURISTICS.ceiling_slack + 1):
            cost = self._cost(candidate, timings | {loop: self._model.timing_at(loop, ii)})
            if self.score(candidate, cost) >= score_to_beat:
                break
            highest = ii
        return highest

    def _likely_timings(self, candidate: Candidate) -> dict[mir.Loop, LoopTiming]:
        return {
            loop: self._model.timing_at(loop, self._model.likely_ii(loop, bound))
            for loop, bound in candidate.bounds.items()
        }

    def _cost(self, candidate: Candidate, timings: Mapping[mir.Loop, LoopTiming]) -> Cost:
        return self._blended_cost(candidate.body, candidate.calls, timings)

    def _is_short_remainder(self, info: ir.LoopInfo) -> bool:
        return info.is_remainder and 0 < (info.max_trips or 0) < self._model.least_pipelined_trips

    def _calls(self, kernel: ir.Kernel, body: mir.Body) -> Calls:
        short_sizes = evolve(self._sizes, default=ASSUMED.short_size)
        return Calls(*(spread_of_trip_counts(kernel, body, sizes) for sizes in (self._sizes, short_sizes)))

    def _blended_cost(self, body: mir.Body, calls: Calls, timings: Mapping[mir.Loop, LoopTiming]) -> Cost:
        long = self._model.cost(body, calls.long, timings)
        if calls.short == calls.long:
            return long
        short = self._model.cost(body, calls.short, timings)
        return Cost(blend(long.cycles, short.cycles), blend(long.energy, short.energy), long.size)


def blend(long: float, short: float) -> float:
    """Return one figure for what a long call and a short one take."""
    return math.pow(long, 1 - HEURISTICS.short_call_weight) * math.pow(short, HEURISTICS.short_call_weight)
