"""Finds the best plan for each nest: a best-first search by estimates, then real schedules for the finalists.

A candidate is scheduled only as far as it could beat the best so far. Both stages are budgeted in operations,
so the choice is repeatable, and the nest as written is always among the candidates.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator

from attrs import evolve, frozen

from backend.options import Options, Progress
from backend.result import Backend
from backend.tune.cost_model import Estimator
from backend.tune.nests import Nest, height, isolated, roots, spliced
from backend.tune.plans import AS_WRITTEN, RewritePlan, Rewriter, description
from backend.tune.scoring import Candidate, Scorer, Select
from backend.tune.trips import shares, typical_size
from isa.model import Machine
from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.transforms.unroll import count_nodes


@frozen
class TuningBudget:
    """In operations. The first two are for a whole kernel, and its nests share them by how long they run."""

    estimated: float  # over all the candidates of one shape
    scheduled: float  # over the finalists
    largest: int  # in a loop body that unrolling makes

    def share(self, fraction: float) -> TuningBudget:
        part = fraction ** (2 / 3)
        return TuningBudget(self.estimated * part, self.scheduled * part, self.largest)


_BUDGETS = {
    "low": TuningBudget(200, 0, 48),
    "normal": TuningBudget(1600, 100, 220),
    "high": TuningBudget(10000, 1000, 400),
}
_CHEAP = 10  # operations in a loop that takes no time to schedule
_USUAL_GAIN = 4  # climbing seldom gains more, so a shape further behind is left alone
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
    affine, typical = AffineAnalysis(kernel), typical_size(kernel.body)
    judge = Scorer(Estimator(machine), select, backend, options.objective, typical)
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
    def __init__(
        self, nest: ir.Kernel, judge: Scorer, options: Options, budget: TuningBudget, room: float
    ) -> None:
        self.rewriter = Rewriter(nest, options.fast_math)
        self.judge, self.options, self.budget, self.room = judge, options, budget, room
        self.candidates: dict[ir.Kernel, Candidate] = {}
        self.likely: dict[Candidate, float] = {}  # the score of each that fits
        self.actual: dict[Candidate, float] = {}  # and of each that was scheduled
        self.expanded: set[Candidate] = set()
        self.estimated: Counter[RewritePlan] = Counter()  # by shape
        self.scheduled = 0.0
        self.start = self._candidate(RewritePlan(unroll=(options.unroll or 1, 1)))

    def run(self) -> Candidate:
        if not self.options.pipeline or self.options.unroll == 1:
            return self.start
        self._seed()
        self._climb(lambda: min(self.likely.values()))
        if not self.budget.scheduled or len(self.likely) == 1:
            return self._ranked()[0]
        self._schedule()
        # Where the favourites fell short, the shapes that were left behind get their chance.
        self._climb(lambda: self._record() / 2)
        self._schedule()
        return min(self.actual, key=self.actual.__getitem__) if self._record() < math.inf else self.start

    def gains(self, plan: RewritePlan) -> Iterator[str]:
        """What each step gained over those before it, going by the lower bounds."""
        single = plan._replace(unroll=(plan.unroll[0], 1))
        if self.rewriter(single)[1] is self.rewriter(plan)[1]:  # there was no recurrence to compute in parts
            plan = single
        before = AS_WRITTEN
        for step, after in plan.steps():
            slow, fast = (max(1, self.judge.bounded(self._candidate(p)).cycles) for p in (before, after))
            yield description(step, plan) + f" ({slow / fast:.1f}x by the bounds)" * (slow >= 1.05 * fast)
            before = after

    def _seed(self) -> None:
        levels = max(map(height, ir.loops(self.rewriter.nest.body)), default=0)
        shapes = [self.start.plan]
        if levels and not self.options.unroll:
            shapes = [RewritePlan(swap, level) for swap in (False, True) for level in range(levels + 1)]
        for shape in shapes:
            self._consider(shape._replace(promote=_ALL, reach=_FAR, chains=1))
            self._consider(shape)

    def _climb(self, target: Callable[[], float]) -> None:
        """Try the neighbours of each shape's best candidate, since the shapes call for different rewrites."""
        while True:
            leaders = {candidate.plan.shape: candidate for candidate in reversed(self._ranked())}
            waiting = [leader for leader in leaders.values() if leader not in self.expanded]
            centre = min(waiting, key=self.likely.__getitem__, default=None)
            if centre is None or self.likely[centre] > _USUAL_GAIN * target():
                return
            self.expanded.add(centre)
            for plan in self._neighbours(centre.plan):
                self._consider(plan)

    def _ranked(self) -> list[Candidate]:
        return sorted(self.likely, key=self.likely.__getitem__)

    def _record(self) -> float:
        return min(self.actual.values(), default=math.inf)

    def _neighbours(self, plan: RewritePlan) -> Iterator[RewritePlan]:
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

    def _consider(self, plan: RewritePlan) -> None:
        shape, plain = self.rewriter(plan.shape)
        if self.estimated[shape] > self.budget.estimated:
            return
        copies = 1 if self.options.unroll else plan.unroll[0] * plan.jam * plan.jam_outer
        if copies > 1 and copies * _largest(plain) > 2 * self.budget.largest:
            return
        if (copies == 1 and not plan.flatten) or _largest(self.rewriter(plan)[1]) <= self.budget.largest:
            self._candidate(plan)

    def _candidate(self, plan: RewritePlan) -> Candidate:
        plan, kernel = self.rewriter(plan)
        if kernel not in self.candidates:
            self.estimated[plan.shape] += count_nodes(kernel.body)
            found = self.candidates[kernel] = self.judge.candidate(plan, kernel)
            cost = self.judge.likely(found)
            if cost.size <= self.room or not self.likely:
                self.likely[found] = self.judge.score(found, cost)
        return self.candidates[kernel]

    def _schedule(self) -> None:
        if self.start.operations <= _CHEAP:  # its score then limits the search for every other
            self._try(self.start)
        for candidate in self._ranked():
            # Short loops are quick to schedule, so they get their turn even after long ones have failed.
            allowance = self.budget.scheduled * (2 if candidate.operations <= 3 * _CHEAP else 1)
            tied = any(
                self.likely[c] == self.likely[candidate] and s < math.inf for c, s in self.actual.items()
            )
            if (self.scheduled <= allowance or candidate is self.start) and not tied:
                self.scheduled += self._try(candidate)

    def _try(self, candidate: Candidate) -> float:
        """Schedule the candidate if it might win, and return what that takes from the budget."""
        if candidate in self.actual or self.likely[candidate] >= self._record():
            return 0
        cost = self.judge.scheduled(candidate, self._record())
        fits = cost and (cost.size <= self.room or candidate is self.start)
        self.actual[candidate] = self.judge.score(candidate, cost) if cost and fits else math.inf
        return min(candidate.operations + _CHEAP, self.budget.scheduled + 1)


def _largest(kernel: ir.Kernel) -> int:
    return max((len(loop.body) for loop in ir.loops(kernel.body) if ir.is_innermost(loop)), default=0)


def _noted(kernel: ir.Kernel, gains: Iterator[str]) -> ir.Kernel:
    notes = tuple(gains)

    def noted(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Loop) or node.info.is_remainder:
            return node
        more = notes if ir.is_innermost(node) else ()
        return evolve(node, body=tuple(map(noted, node.body))).with_notes(*more)

    return evolve(kernel, body=tuple(map(noted, kernel.body)))
