"""Finds the best plan for each nest: a best-first search by estimates, then real schedules for the finalists.

A candidate is scheduled only as far as it could beat the best so far. Both stages are budgeted in operations,
so the choice is repeatable, and the nest as written is always among the candidates.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from attrs import evolve, frozen

from backend.options import Options, Progress
from backend.result import Backend
from backend.tune.cost import Estimator
from backend.tune.judge import Candidate, Judge, Select
from backend.tune.nests import Nest, height, isolated, roots, spliced
from backend.tune.plans import AS_WRITTEN, Plan, Rewriter, description
from backend.tune.trips import shares, typical_size
from isa.model import Machine
from lang.middle import ir
from lang.middle.affine import Affine
from lang.middle.unroll import size


@frozen
class Budget:
    """In operations. The first two are for a whole kernel, and its nests share them by how long they run."""

    estimated: float  # over all the candidates of one shape
    scheduled: float  # over the finalists
    largest: int  # in a loop body that unrolling makes

    def share(self, fraction: float) -> Budget:
        part = fraction ** (2 / 3)
        return Budget(self.estimated * part, self.scheduled * part, self.largest)


_BUDGETS = {"low": Budget(200, 0, 48), "normal": Budget(1600, 100, 220), "high": Budget(10000, 1000, 400)}
_CHEAP = 10  # operations in a loop that takes no time to schedule
_ALL = 64  # as many elements, or chains, as there may be
_FAR = 16  # iterations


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
    affine, typical = Affine(kernel), typical_size(kernel.body)
    judge = Judge(Estimator(machine), select, backend, options.objective, typical)
    weights = shares(kernel, list(roots(kernel.body)), typical)
    room = float(size_limit)
    tuned: dict[ir.Loop, Nest] = {}
    for root in sorted(weights, key=weights.__getitem__):  # what the cold ones leave goes to the hot ones
        progress(f"choosing how to unroll the loop at line {root.span.line}")
        nest, budget = isolated(root, affine), _BUDGETS[options.effort].share(weights[root])
        search = _Search(nest.kernel, judge, options, budget, room / (len(weights) - len(tuned)))
        best = search.run()
        tuned[root] = evolve(nest, kernel=_noted(best.kernel, search.gains(best.plan)))
        room -= judge.likely(best).size
    return spliced(kernel, tuned)


class _Search:
    def __init__(self, nest: ir.Kernel, judge: Judge, options: Options, budget: Budget, room: float) -> None:
        self.rewriter = Rewriter(nest, options.fast_math)
        self.judge, self.options, self.budget, self.room = judge, options, budget, room
        self.candidates: dict[ir.Kernel, Candidate] = {}
        self.likely: dict[Candidate, float] = {}  # the score of each that fits
        self.spent: Counter[Plan] = Counter()  # by shape

    def run(self) -> Candidate:
        start = self._candidate(Plan(unroll=(self.options.unroll or 1, 1)))
        if self.options.pipeline:
            self._explore(start)
        return self._best(start)

    def gains(self, plan: Plan) -> Iterator[str]:
        """What each step gained over those before it, going by the lower bounds."""
        before = AS_WRITTEN
        for step, after in plan.steps():
            slow, fast = (
                max(1, self.judge.bounded(self._candidate(each)).cycles) for each in (before, after)
            )
            yield description(step, plan) + f" ({slow / fast:.1f}x by the bounds)" * (slow >= 1.05 * fast)
            before = after

    def _explore(self, start: Candidate) -> None:
        """Climb from the best candidate of each shape, since the shapes call for quite different rewrites."""
        levels = max(map(height, ir.loops(self.rewriter.nest.body)), default=0)
        shapes = [start.plan]
        if levels and not self.options.unroll:
            shapes += [Plan(interchange=True), *(Plan(flatten=level + 1) for level in range(levels))]
        for shape in shapes:
            self._consider(shape._replace(promote=_ALL, reach=_FAR, chains=1))
            self._consider(shape)
        expanded: set[Candidate] = set()
        while waiting := [best for best in self._leaders() if best not in expanded]:
            # Climbing seldom gains more than a factor of four, so a leader further behind is dropped.
            centre = min(waiting, key=self.likely.__getitem__)
            expanded.add(centre)
            if self.likely[centre] < 4 * min(self.likely.values()):
                for plan in self._neighbours(centre.plan):
                    self._consider(plan)

    def _leaders(self) -> Iterable[Candidate]:
        return {candidate.plan.shape: candidate for candidate in reversed(self._ranked())}.values()

    def _ranked(self) -> list[Candidate]:
        return sorted(self.likely, key=self.likely.__getitem__)

    def _neighbours(self, plan: Plan) -> Iterator[Plan]:
        """The likeliest to pay come first, in case the budget ends."""
        yield plan._replace(chains=0 if plan.chains else 1)
        yield plan._replace(shorten=not plan.shorten)
        yield plan._replace(reach=0 if plan.reach else _FAR)
        yield plan._replace(promote=0 if plan.promote else _ALL)
        for outer, inner in () if self.options.unroll else ((1, 1), (2, 4), (1, 4), (2, 2), (1, 2)):
            yield plan._replace(jam_outer=outer, jam=inner)
        for factor in (self.options.unroll,) if self.options.unroll else (1, 2, 4):
            yield from (plan._replace(unroll=(factor, accumulators)) for accumulators in (factor, 1))
        yield from (plan._replace(reach=reach) for reach in (1, 3))
        yield from (plan._replace(chains=chains) for chains in (2, _ALL))

    def _consider(self, plan: Plan) -> None:
        if self.spent[plan.shape] > self.budget.estimated:
            return
        copies = 1 if self.options.unroll else plan.unroll[0] * plan.jam * plan.jam_outer
        if copies > 1 and copies * _largest(self.rewriter(plan.shape)[1]) > 2 * self.budget.largest:
            return
        if (copies == 1 and not plan.flatten) or _largest(self.rewriter(plan)[1]) <= self.budget.largest:
            self._candidate(plan)

    def _candidate(self, plan: Plan) -> Candidate:
        plan, kernel = self.rewriter(plan)
        if kernel not in self.candidates:
            self.spent[plan.shape] += size(kernel.body)
            found = self.candidates[kernel] = self.judge.candidate(plan, kernel)
            cost = self.judge.likely(found)
            if cost.size <= self.room or not self.likely:
                self.likely[found] = self.judge.score(found, cost)
        return self.candidates[kernel]

    def _best(self, start: Candidate) -> Candidate:
        ranked = self._ranked()
        if not self.budget.scheduled or len(ranked) == 1:
            return ranked[0]
        if start.operations <= _CHEAP:  # its score then limits the search for every other
            ranked.sort(key=lambda candidate: candidate is not start)
        best, record, spent = start, math.inf, 0
        for candidate in ranked:
            # Short loops are quick to schedule, so they get their turn even after long ones have failed.
            allowance = self.budget.scheduled * (2 if candidate.operations <= 3 * _CHEAP else 1)
            twin = record < math.inf and self.likely[candidate] == self.likely[best]
            if (spent <= allowance or candidate is start) and not twin and self.likely[candidate] < record:
                spent += 0 if candidate is start else min(candidate.operations + _CHEAP, allowance + 1)
                cost = self.judge.scheduled(candidate, record)
                fits = cost and (cost.size <= self.room or candidate is start)
                if cost and fits and (score := self.judge.score(candidate, cost)) < record:
                    best, record = candidate, score
        return best


def _largest(kernel: ir.Kernel) -> int:
    return max((len(loop.body) for loop in ir.loops(kernel.body) if ir.is_innermost(loop)), default=0)


def _noted(kernel: ir.Kernel, gains: Iterator[str]) -> ir.Kernel:
    notes = tuple(gains)

    def noted(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Loop) or node.remainder:
            return node
        more = notes if ir.is_innermost(node) else ()
        return evolve(node, body=tuple(map(noted, node.body)), notes=node.notes + more)

    return evolve(kernel, body=tuple(map(noted, kernel.body)))
