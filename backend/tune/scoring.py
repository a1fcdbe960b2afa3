"""Scores a nest's candidates: by their bounds, by what they are likely to reach, or by scheduling them.

A score is cycles, or energy, with a small surcharge for size. Lower is better.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from attrs import frozen

from backend import mir
from backend.options import Objective
from backend.result import Backend
from backend.tune.cost_model import Cost, Estimator, Timing
from backend.tune.plans import RewritePlan
from backend.tune.trips import guessed_trips
from lang.middle import ir
from lang.middle.transforms.unroll import count_nodes

Select = Callable[[ir.Kernel], mir.MachineFunction]

_DOUBLING = 0.02  # a nest twice as long must gain this share of the time
_LONG = 200  # a loop of this many operations must be twice as fast, since it is so slow to schedule
_SHORT = 8  # a remainder of fewer iterations is not worth scheduling to find its cost


@frozen(eq=False)
class Candidate:
    plan: RewritePlan
    kernel: ir.Kernel
    body: mir.Body
    trips: Mapping[mir.Loop, float]
    bounds: Mapping[mir.Loop, int]  # on the II of each innermost loop that will be pipelined

    @property
    def hot(self) -> list[mir.Loop]:
        return [loop for loop in self.bounds if not loop.info.is_remainder]

    @property
    def operations(self) -> int:
        return sum(len(loop.block.operations) for loop in self.hot)


@frozen
class Scorer:
    estimator: Estimator
    select: Select
    backend: Backend
    objective: Objective
    typical: int  # the size assumed where one is unknown

    def candidate(self, plan: RewritePlan, kernel: ir.Kernel) -> Candidate:
        body = self.select(kernel).body
        guesses = {loop.info.id: trips for loop, trips in guessed_trips(kernel, self.typical).items()}
        # Selection may add loops of its own, such as one that divides.
        trips = {
            loop: loop.count if isinstance(loop.count, int) else guesses.get(loop.info.id, 1)
            for loop in mir.loops(body)
        }
        bounds = {loop: self.backend.bound(loop) for loop in trips if loop.innermost and not _short(loop)}
        return Candidate(plan, kernel, body, trips, bounds)

    def bounded(self, candidate: Candidate) -> Cost:
        return self._cost(candidate, self._at_bounds(candidate))

    def likely(self, candidate: Candidate) -> Cost:
        return self._cost(candidate, self._as_likely(candidate))

    def scheduled(self, candidate: Candidate, record: float) -> Cost | None:
        """The cost with its loops really scheduled, or None as soon as its score cannot beat the record."""
        timings = self._as_likely(candidate) | {
            loop: self.estimator.at(loop, candidate.bounds[loop]) for loop in candidate.hot
        }
        for loop in candidate.hot:
            bound = candidate.bounds[loop]
            ceiling = bound - 1
            while ceiling < 2 * bound + 8 and self.score(candidate, self._cost(candidate, timings)) < record:
                ceiling += 1
                timings[loop] = self.estimator.at(loop, ceiling + 1)
            trial = self.backend.trial(loop, ceiling) if ceiling >= bound else None
            if trial is None:
                return None
            timings[loop] = Timing(trial.ii, trial.ii * trial.stages, trial.size)
        return self._cost(candidate, timings)

    def score(self, candidate: Candidate, cost: Cost) -> float:
        energy = cost.energy + cost.cycles * self.estimator.machine.energy.cycle
        measure = energy if self.objective == "energy" and energy else cost.cycles
        surcharge = _DOUBLING * math.log2(1 + count_nodes(candidate.kernel.body))
        surcharge += (candidate.operations / _LONG) ** 2
        return measure * (1 + surcharge)

    def _at_bounds(self, candidate: Candidate) -> dict[mir.Loop, Timing]:
        return {loop: self.estimator.at(loop, bound) for loop, bound in candidate.bounds.items()}

    def _as_likely(self, candidate: Candidate) -> dict[mir.Loop, Timing]:
        estimator = self.estimator
        return {
            loop: estimator.at(loop, estimator.likely_ii(loop, ii)) for loop, ii in candidate.bounds.items()
        }

    def _cost(self, candidate: Candidate, timings: Mapping[mir.Loop, Timing]) -> Cost:
        return self.estimator.cost(candidate.body, candidate.trips, timings)


def _short(loop: mir.Loop) -> bool:
    return loop.info.is_remainder and (loop.info.max_trips or _SHORT) < _SHORT
