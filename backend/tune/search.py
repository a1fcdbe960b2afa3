"""Finds the best plan for each nest: a best-first search by estimates, then real schedules for the finalists.

A candidate is never scheduled unless its lower bound could beat the best so far. Both stages are budgeted in
operations, so the choice is repeatable, and the nest as written is always among the candidates.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from attrs import evolve, frozen

from backend import code
from backend.options import Options, Progress
from backend.result import Backend
from backend.tune.cost import Cost, Estimator, Timing
from backend.tune.nests import Nest, height, isolated, roots, spliced
from backend.tune.plans import AS_WRITTEN, Plan, Rewriter, description
from backend.tune.trips import guessed_trips, typical_size
from isa.model import Machine
from lang.middle import ir
from lang.middle.affine import Affine
from lang.middle.unroll import size

Select = Callable[[ir.Kernel], code.Code]


@frozen
class Budget:
    estimated: int  # IR operations, over all the candidates of a kernel
    trials: int  # candidates really scheduled, for each nest
    largest: int  # operations in a loop body that unrolling may make


_BUDGETS = {"low": Budget(700, 0, 48), "normal": Budget(4000, 3, 128), "high": Budget(20000, 10, 256)}
_SIZE_WEIGHT = 0.02  # doubling a loop must gain this share of the time
_SHORT = 8  # a remainder of fewer iterations is not worth scheduling to find its cost
_ALL = 64


def tune(
    kernel: ir.Kernel,
    machine: Machine,
    options: Options,
    select: Select,
    backend: Backend,
    progress: Progress,
    size_limit: int,
) -> ir.Kernel:
    """`size_limit` is how many bundles the loops may take; a nest as written is allowed whatever it takes."""
    affine, typical, found = Affine(kernel), typical_size(kernel.body), list(roots(kernel.body))
    budget, tuned = _BUDGETS[options.effort], {}
    budget = evolve(budget, estimated=budget.estimated // max(1, math.isqrt(len(found))))
    room = float(size_limit)
    for left, root in zip(range(len(found), 0, -1), found, strict=True):
        progress(f"choosing how to unroll the loop at line {root.span.line}")
        nest = isolated(root, affine)
        search = _Search(nest, Estimator(machine), options, select, backend, typical, budget, room / left)
        best, bundles = search.run()
        tuned[root] = evolve(nest, kernel=best)
        room -= bundles
    return spliced(kernel, tuned)


@frozen(eq=False)
class _Candidate:
    plan: Plan
    kernel: ir.Kernel
    body: code.Body
    trips: dict[code.Loop, float]
    bounds: dict[code.Loop, int]  # on the II of each innermost loop


class _Search:
    def __init__(
        self,
        nest: Nest,
        estimator: Estimator,
        options: Options,
        select: Select,
        backend: Backend,
        typical: int,
        budget: Budget,
        room: float,
    ) -> None:
        self.rewriter = Rewriter(nest.kernel, options.fast_math)
        self.estimator, self.options, self.select, self.backend = estimator, options, select, backend
        self.typical, self.budget, self.room = typical, budget, room
        self.height = max(map(height, ir.loops(nest.kernel.body)), default=0)
        self.candidates: dict[ir.Kernel, _Candidate] = {}
        self.likely: dict[_Candidate, float] = {}
        self.spent = 0

    def run(self) -> tuple[ir.Kernel, float]:
        """The best code, and about how many bundles it takes."""
        factor = self.options.unroll or 1
        start = self._candidate(Plan(unroll=(factor, 1)))
        if self.options.pipeline:
            self._explore(start)
        best = self._best(start)
        return _noted(best.kernel, self._gains(best.plan)), self._cost(best, self._likely).size

    def _explore(self, start: _Candidate) -> None:
        """Try the neighbours of the most promising candidate, until that has twice brought nothing better."""
        expanded: set[_Candidate] = set()
        misses = 0
        for plan in self._seeds(start.plan):
            self._consider(plan)
        while misses < 2 and (fresh := [each for each in self.likely if each not in expanded]):
            centre, record = min(fresh, key=self.likely.__getitem__), min(self.likely.values())
            expanded.add(centre)
            for plan in self._neighbours(centre.plan):
                self._consider(plan)
            misses += min(self.likely.values()) >= record

    def _seeds(self, plan: Plan) -> Iterator[Plan]:
        free = self.options.unroll is None
        for flatten in range(self.height + 1 if free else 1):
            yield plan._replace(flatten=flatten)
            yield plan._replace(flatten=flatten, promote=_ALL, reach=16, chains=1)

    def _neighbours(self, plan: Plan) -> Iterator[Plan]:
        factors = (self.options.unroll,) if self.options.unroll else (1, 2, 4)
        unrollings = [(factor, ways) for factor in factors for ways in dict.fromkeys((factor, 1))]
        yield plan._replace(chains=0 if plan.chains else 1)
        yield plan._replace(reach=0 if plan.reach else 16)
        yield plan._replace(promote=0 if plan.promote else _ALL)
        if self.options.unroll is None:
            yield from (
                plan._replace(jam_outer=a, jam=b) for a, b in ((1, 1), (1, 4), (1, 2), (2, 2), (2, 4))
            )
        yield from (plan._replace(unroll=unrolling) for unrolling in unrollings)
        yield from (plan._replace(chains=chains) for chains in (2, 4, _ALL))
        yield from (plan._replace(reach=reach) for reach in (1, 3))

    def _consider(self, plan: Plan) -> None:
        if self.spent > self.budget.estimated:
            return
        grown = self.options.unroll is None and (plan.unroll[0], plan.jam, plan.jam_outer) != (1, 1, 1)
        if grown:
            plain = self.rewriter(Plan(flatten=plan.flatten))[1]
            if _largest(plain) * plan.unroll[0] * plan.jam * plan.jam_outer > 2 * self.budget.largest:
                return
        if not grown or _largest(self.rewriter(plan)[1]) <= self.budget.largest:
            self._candidate(plan)

    def _candidate(self, plan: Plan) -> _Candidate:
        plan, kernel = self.rewriter(plan)
        if kernel not in self.candidates:
            self.spent += size(kernel.body)
            body = self.select(kernel).body
            guesses = guessed_trips(kernel, self.typical)
            trips = _matched(body, guesses)
            bounds = {loop: self.backend.bound(loop) for loop in trips if loop.innermost and not _short(loop)}
            found = self.candidates[kernel] = _Candidate(plan, kernel, body, trips, bounds)
            cost = self._cost(found, self._likely)
            if cost.size <= self.room or len(self.candidates) == 1:
                self.likely[found] = self._score(found, cost)
        return self.candidates[kernel]

    def _best(self, start: _Candidate) -> _Candidate:
        ranked = sorted(self.likely, key=self.likely.__getitem__)
        if not self.budget.trials or len(ranked) == 1:
            return ranked[0]
        best, record, trials = start, math.inf, 0
        for candidate in ranked:
            if trials < self.budget.trials and self.likely[candidate] < record:
                trials += 1
                if (score := self._tried(candidate, record)) < record:
                    best, record = candidate, score
        if best is not start and self.likely[start] < record and self._tried(start, record) < record:
            return start
        return best

    def _tried(self, candidate: _Candidate, record: float) -> float:
        """The candidate's score with its loops really scheduled; infinite once it cannot beat the record."""
        timings = {loop: self.estimator.at(loop, bound) for loop, bound in candidate.bounds.items()}

        def score() -> float:
            cost = self._cost(candidate, lambda _, loop: timings[loop])
            return (
                self._score(candidate, cost)
                if cost.size <= self.room or candidate.plan == AS_WRITTEN
                else math.inf
            )

        for loop, bound in candidate.bounds.items():
            if loop.source.remainder:
                continue
            ceiling = bound - 1
            while ceiling < 2 * bound + 8 and score() < record:
                ceiling += 1
                timings[loop] = self.estimator.at(loop, ceiling + 1)
            trial = self.backend.trial(loop, ceiling) if ceiling >= bound else None
            if trial is None:
                return math.inf
            timings[loop] = Timing(trial.ii, trial.ii * trial.stages, trial.size)
        return score()

    def _likely(self, candidate: _Candidate, loop: code.Loop) -> Timing:
        return self.estimator.at(loop, self.estimator.likely_ii(loop, candidate.bounds[loop]))

    def _cost(self, candidate: _Candidate, timing: Callable[[_Candidate, code.Loop], Timing]) -> Cost:
        def each(loop: code.Loop) -> Timing:
            if loop in candidate.bounds:
                return timing(candidate, loop)
            length = self.estimator.length(loop.block)
            return Timing(length, length, length)

        return self.estimator.cost(candidate.body, candidate.trips, each)

    def _score(self, candidate: _Candidate, cost: Cost) -> float:
        energy = cost.energy + cost.cycles * self.estimator.machine.energy.cycle
        measure = energy if self.options.objective == "energy" and energy else cost.cycles
        return measure * (1 + _SIZE_WEIGHT * math.log2(1 + size(candidate.kernel.body)))

    def _gains(self, plan: Plan) -> tuple[str, ...]:
        """What each step gained over those before it, going by the lower bounds."""

        def cycles(plan: Plan) -> float:
            bounded = self._cost(
                self._candidate(plan), lambda c, loop: self.estimator.at(loop, c.bounds[loop])
            )
            return max(1, bounded.cycles)

        notes, before = [], AS_WRITTEN
        for step, after in plan.steps():
            gain = cycles(before) / cycles(after)
            notes.append(description(step, plan) + (f" ({gain:.1f}x by the bounds)" if gain >= 1.05 else ""))
            before = after
        return tuple(notes)


def _short(loop: code.Loop) -> bool:
    return loop.source.remainder and (loop.source.most or _SHORT) < _SHORT


def _largest(kernel: ir.Kernel) -> int:
    return max((len(loop.body) for loop in ir.loops(kernel.body) if ir.is_innermost(loop)), default=0)


def _noted(kernel: ir.Kernel, notes: tuple[str, ...]) -> ir.Kernel:
    def noted(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Loop) or node.remainder:
            return node
        more = notes if ir.is_innermost(node) else ()
        return evolve(node, body=tuple(map(noted, node.body)), notes=node.notes + more)

    return evolve(kernel, body=tuple(map(noted, kernel.body)))


def _matched(body: code.Body, guesses: dict[ir.Loop, float]) -> dict[code.Loop, float]:
    """The guesses for the selected loops. Selection may add loops of its own, such as one that divides."""
    by_place = {
        (loop.span, loop.remainder, loop.unrolled, loop.most): trips for loop, trips in guesses.items()
    }
    return {
        loop: loop.count
        if isinstance(loop.count, int)
        else by_place.get((source.span, source.remainder, source.unrolled, source.most), source.most or 1)
        for loop in code.loops(body)
        for source in [loop.source]
    }
