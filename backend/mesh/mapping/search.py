"""The search for the lowest II at which a graph maps.

Short trials climb from the lower bound until one succeeds. Long ones then work downwards, two at a time:
one from the mapping above, one from a modulo schedule. So only one II ever fails after a whole budget, and
SAT has the last word on it. The winner is then shortened, and rid of copies that it can do without.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from math import isqrt

from attrs import define, evolve, field

from backend.mesh.mapping.bounds import critical_path, dependence_graph, lower_bounds, obstacle
from backend.mesh.mapping.initial_schedule import starting_schedule
from backend.mesh.mapping.model import (
    METHOD,
    EnergyWeights,
    MapperOptions,
    Mapping,
    MappingProblem,
    MappingResult,
)
from backend.mesh.mapping.native.negotiation import COMPILED
from backend.mesh.mapping.negotiation_run import UNPLACED, NegotiationRun, StartingPlacement, race
from backend.mesh.mapping.sat_mapper import map_by_sat
from backend.mesh.mapping.subgrid import subgrids
from backend.mesh.mapping.verify import verify_mapping
from backend.schedule.bounds import Bounds
from backend.schedule.result import Attempt

UNCOMPILED = "the mesh mapper is not compiled, so it is very slow: install a C compiler, then reinstall kc"
EFFORTS = {"low": 10, "normal": 50, "high": 500}  # steps at one II, for each pair of nodes
PROBE = 100  # steps for each node in a short trial
DESCENT = 2  # budgets, after which no lower II is begun
FIRST_ROUND = 8  # takes this fraction of the budget, and shows whether the rest is worth spending
SHORTEST_ROUND = 600  # steps
MOST_STRETCH = 2  # of the schedule that a trial starts from
SAT_NODES = 48
SAT_FAULTS = 2  # the most that a trial may be left with, for SAT to be worth its time
STEPS_PER_CONFLICT = 20

Hints = Callable[[MappingProblem], dict[int, int]]  # the PEs on which some of the nodes should start


def step_budget(problem: MappingProblem, effort: str) -> int:
    """The steps that one II may take."""
    pairs = min(max(len(problem.nodes), 20), 64) ** 2
    return EFFORTS[effort] * pairs * max(4, isqrt(problem.fabric.size)) // 4


def map_graph(problem: MappingProblem, search: MapperOptions, hints: Hints | None = None) -> MappingResult:
    """A verified mapping, unless every II up to the ceiling fails."""
    if not COMPILED:
        warnings.warn(UNCOMPILED, RuntimeWarning, stacklevel=1)
    if reason := obstacle(problem):
        return MappingResult.refused(Bounds((), None, cause=reason), search.min_ii, reason)
    parts = [(lower_bounds(part.problem), part) for part in subgrids(problem) if not obstacle(part.problem)]
    bounds = parts[-1][0]
    if not problem.nodes:
        return MappingResult.of(Mapping(search.min_ii, (), (), {}), bounds)
    best = None
    log = _Log()
    for least, part in sorted(parts, key=lambda pair: pair[0].lower_bound):
        first = max(least.lower_bound, bounds.lower_bound, search.min_ii)
        if search.max_ii is None or first <= search.max_ii:
            state = _Search(part.problem, search, first, hints(part.problem) if hints else {}, log)
            if mapping := state.run():
                mapping, weights = part.widened(mapping), search.energy
                verify_mapping(problem, mapping)
                if not (best and weights) or weights.cost(problem, mapping) < weights.cost(problem, best):
                    best = mapping
                search = evolve(search, max_ii=mapping.ii - 1)
    failed = sorted(ii for ii in log.failures if not best or ii <= best.ii)
    return MappingResult.of(best, bounds, tuple(Attempt(ii, METHOD, log.failures[ii]) for ii in failed))


@define
class _Log:
    """What has happened at each II, on all the subgrids together."""

    steps: Counter[int] = field(factory=Counter)
    failures: dict[int, str] = field(factory=dict)  # why the last run failed, if it did


class _Search:
    def __init__(
        self,
        problem: MappingProblem,
        search: MapperOptions,
        first: int,
        hints: dict[int, int],
        log: _Log,
    ) -> None:
        self.problem, self.search, self.first, self.log = problem, search, first, log
        self.graph = dependence_graph(problem)
        count, fabric = len(problem.nodes), problem.fabric
        self.hints = tuple(hints.get(node, UNPLACED) for node in range(count))
        self.starts: dict[int, StartingPlacement] = {}
        self.steps = search.steps or step_budget(problem, search.effort)
        self.probe = min(self.steps, PROBE * count * max(4, isqrt(fabric.size)) // 4)
        self.ceiling = search.max_ii or 2 * (self.cold(first).ii + count) + 4 * (fabric.rows + fabric.columns)
        self.best: tuple[NegotiationRun, Mapping] | None = None
        self.seed, self.trials = 7919 * search.seed, 0

    def cold(self, ii: int) -> StartingPlacement:
        """A modulo schedule to start from. Stretching one makes room for routes, but lengthens lifetimes."""
        start = max(self.first, -(-ii // MOST_STRETCH))
        if start not in self.starts:
            schedule = starting_schedule(self.problem, self.graph, self.search.scheduler, start)
            self.starts[start] = StartingPlacement(schedule.ii, schedule.times, (UNPLACED,) * len(self.hints))
        return self.starts[start]

    def hinted(self, ii: int) -> StartingPlacement:
        return evolve(self.cold(ii), pes=self.hints)

    def run(self) -> Mapping | None:
        self.climb()
        ii = self.best[1].ii - 1 if self.best else self.ceiling
        limit = self.spent() + DESCENT * self.steps
        while ii >= self.first and self.spent() <= limit and self.persist(ii):
            ii -= 1
        if not self.best:
            return None
        mapping = self.polish(*self.best)
        return self.economise(mapping, self.search.energy) if self.search.energy else mapping

    def spent(self) -> int:
        return self.log.steps.total()

    def climb(self) -> None:
        """Go up in growing strides to an II that works, then bisect the last stride."""
        ii, failed = self.first, self.first - 1
        while not self.attempt(ii, [self.hinted(ii)], self.probe)[1] and ii < self.ceiling:
            failed, ii = ii, min(self.ceiling, ii + 1 + (ii - self.first) // 2 + ii // 16)
        while self.best and self.best[1].ii - failed > 1:
            middle = (failed + self.best[1].ii) // 2
            if not self.attempt(middle, [StartingPlacement.of(self.best[1])], self.probe)[1]:
                failed = middle

    def persist(self, ii: int) -> bool:
        """Spend the budget, unless a first round ends far off.

        A small graph gains most from many fresh starts, and a large one from a single slow cooling.
        """
        count, lane = len(self.problem.nodes), self.steps // 2
        longest = max(SHORTEST_ROUND, count**3 // 2)
        first = min(longest, lane // FIRST_ROUND)
        rounds = -(-(lane - first) // longest)
        warm = StartingPlacement.of(self.best[1]) if self.best else self.cold(ii)
        failed = []
        for turn, steps in enumerate([first, *[(lane - first) // max(1, rounds)] * rounds]):
            trial, mapping = self.attempt(
                ii, [self.cold(ii) if turn % 3 == 2 else warm, self.hinted(ii)], steps
            )
            if mapping:
                return True
            failed.append((trial.engine.least, turn, trial.layout()))
            if min(failed)[0] > 3 + count // 24:
                return False
        faults, _, nearest = min(failed)
        promising = count <= SAT_NODES and faults <= SAT_FAULTS and self.search.effort != "low"
        return promising and self.finish(nearest)

    def finish(self, nearest: StartingPlacement) -> bool:
        mapping = map_by_sat(self.problem, nearest, self.steps // STEPS_PER_CONFLICT)
        if mapping:
            self.best = (
                NegotiationRun(self.problem, mapping.ii, StartingPlacement.of(mapping), self.search.seed),
                mapping,
            )
            self.log.failures.pop(mapping.ii, None)
        return mapping is not None

    def attempt(
        self, ii: int, layouts: list[StartingPlacement], steps: int
    ) -> tuple[NegotiationRun, Mapping | None]:
        if self.search.progress:
            self.search.progress(f"mapping {len(self.problem.nodes)} operations at II {ii}")
        seeds = range(self.trials, self.trials + len(layouts))
        self.trials = seeds.stop
        trials = [
            NegotiationRun(self.problem, ii, layout, self.seed + seed)
            for layout, seed in zip(layouts, seeds, strict=True)
        ]
        trial, mapping = race(trials, steps)
        self.log.steps[ii] += sum(t.engine.steps() for t in trials)
        if mapping:
            self.best = trial, mapping
            self.log.failures.pop(ii, None)
        else:
            self.log.failures[ii] = trial.complaint()
        return trial, mapping

    def polish(self, trial: NegotiationRun, mapping: Mapping) -> Mapping:
        if not self.problem.max_stages:
            shortest = critical_path(self.problem, self.graph, mapping.ii)
            mapping = trial.shortened(mapping, shortest, self.probe)
        return trial.thinned(mapping, self.probe // 4)

    def economise(self, fastest: Mapping, weights: EnergyWeights) -> Mapping:
        """Map again and again, and at higher IIs while they save more in routing than their cycles cost."""

        def rank(mapping: Mapping) -> tuple[float, int, int, int]:
            return round(weights.cost(self.problem, mapping), 6), mapping.ii, mapping.stages, mapping.copies

        best = fastest
        for ii in range(fastest.ii, self.ceiling + 1):
            best = min([best, *self.variations(ii, best)], key=rank)
            if best.ii < ii:
                break
        for ii in range(fastest.ii, best.ii):
            self.log.steps[ii] = 0
            self.log.failures[ii] = f"II {best.ii} uses less energy"
        self.log.failures.pop(best.ii, None)
        return best

    def variations(self, ii: int, model: Mapping) -> Iterator[Mapping]:
        spent = 0
        while spent < self.steps // 2:
            self.trials += 1
            layout = (StartingPlacement.of(model), self.hinted(ii), self.cold(ii))[self.trials % 3]
            trial, mapping = race(
                [NegotiationRun(self.problem, ii, layout, self.seed + self.trials)], self.probe
            )
            if mapping:
                yield trial.thinned(self.polish(trial, mapping), self.probe)
            spent += max(self.probe, trial.engine.steps())
