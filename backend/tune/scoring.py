"""Scores a nest's candidates: by their bounds, by what they are likely to reach, or by scheduling them.

A score is cycles, or energy, with a small surcharge for size. Lower is better.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from attrs import frozen

from backend import mir
from backend.cost_model import Cost, LoopTiming, selected_trip_counts
from backend.interface import Backend
from backend.options import Options
from backend.select import select_instructions
from backend.tune.heuristics import HEURISTICS
from backend.tune.plans import RewritePlan
from lang.middle import ir
from lang.middle.analysis.trip_counts import TypicalSizes


@frozen(eq=False)
class Candidate:
    """A nest as one plan rewrites it, with its selected code."""

    plan: RewritePlan
    kernel: ir.Kernel
    body: mir.Body
    trips: Mapping[mir.Loop, float]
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
        self._options = options
        self._sizes = sizes

    def make_candidate(self, plan: RewritePlan, kernel: ir.Kernel) -> Candidate:
        """Select instructions for a rewritten nest, and find each loop's trip count and lower bound."""
        body = select_instructions(kernel, self._model.machine).body
        pipelined = (
            loop for loop in mir.loops(body) if loop.innermost and not _is_short_remainder(loop.info)
        )
        bounds = {loop: self._backend.bound(loop) for loop in pipelined}
        return Candidate(plan, kernel, body, selected_trip_counts(kernel, body, self._sizes), bounds)

    def unpipelined_cost(self, kernel: ir.Kernel) -> Cost:
        """Return the cost of a kernel in which no iterations overlap."""
        body = select_instructions(kernel, self._model.machine).body
        return self._model.cost(body, selected_trip_counts(kernel, body, self._sizes), {})

    def cost_at_bounds(self, candidate: Candidate) -> Cost:
        """Return the cost if every loop reaches the lower bound on its II."""
        timings = {loop: self._model.timing_at(loop, bound) for loop, bound in candidate.bounds.items()}
        return self._cost(candidate, timings)

    def likely_cost(self, candidate: Candidate) -> Cost:
        """Return the cost if every loop reaches the II that the cost model expects."""
        return self._cost(candidate, self._likely_timings(candidate))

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
            timings[loop] = LoopTiming(trial.ii, trial.ii * trial.stages, trial.size)
        return self._cost(candidate, timings)

    def measure(self, cost: Cost) -> float:
        """Return the cycles or the energy, whichever is the objective."""
        energy = cost.energy + cost.cycles * self._model.machine.energy.cycle
        # A machine whose ISA file gives no energies is tuned for time, whatever the objective.
        return energy if self._options.objective == "energy" and energy else cost.cycles

    def score(self, candidate: Candidate, cost: Cost) -> float:
        """Return the figure that the tuner minimises."""
        surcharge = HEURISTICS.doubling_surcharge * math.log2(1 + ir.count_nodes(candidate.kernel.body))
        surcharge += (candidate.operations / HEURISTICS.long_loop) ** 2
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
        return self._model.cost(candidate.body, candidate.trips, timings)


def _is_short_remainder(info: ir.LoopInfo) -> bool:
    if not info.is_remainder or not info.max_trips:
        return False
    return info.max_trips < HEURISTICS.short_remainder
