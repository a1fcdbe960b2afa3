"""The search for the lowest II at which a graph maps.

Short trials climb from the lower bound until one succeeds. Long ones then work downwards, each starting
from the mapping above it, so that only one II ever takes the whole budget.
"""

from __future__ import annotations

from collections.abc import Sequence

from backend.mesh.mapping.bounds import critical_path, dependence_graph, lower_bounds, obstacle
from backend.mesh.mapping.model import Attempt, Bounds, Mapping, Outcome, Problem, Search
from backend.mesh.mapping.trial import UNPLACED, Layout, Trial
from backend.mesh.mapping.verify import verify
from backend.schedule.block import unpipelined
from backend.schedule.search import HEURISTICS, modulo_schedule


def map_graph(problem: Problem, search: Search, hints: Sequence[int] | None = None) -> Outcome:
    """A verified mapping, if one is found. `hints` gives the PEs, or `UNPLACED`, on which nodes start."""
    if reason := obstacle(problem):
        return Outcome(None, Bounds(1, "PE", 1, 1, reason), (Attempt(search.min_ii, 0, reason),))
    bounds = lower_bounds(problem)
    first = max(bounds.mii, search.min_ii)
    if not problem.nodes:
        return Outcome(Mapping(first, (), (), {}), bounds, ())
    if search.max_ii is not None and first > search.max_ii:
        return Outcome(None, bounds, ())
    state = _Search(problem, search, first, hints or [UNPLACED] * len(problem.nodes))
    state.climb()
    state.descend()
    mapping = state.polished()
    if mapping:
        verify(problem, mapping)
    attempts = [state.attempts[ii] for ii in sorted(state.attempts) if not mapping or ii <= mapping.ii]
    return Outcome(mapping, bounds, tuple(attempts))


class _Search:
    def __init__(self, problem: Problem, search: Search, first: int, hints: Sequence[int]) -> None:
        self.problem, self.search, self.first = problem, search, first
        self.graph = dependence_graph(problem)
        if problem.max_stages == 1:
            schedule = unpipelined(self.graph)
        else:
            scheduler = search.scheduler if search.scheduler in HEURISTICS else "sms"
            schedule = modulo_schedule(self.graph, scheduler, start=first).schedule or unpipelined(self.graph)
        self.start = Layout(schedule.ii, schedule.times, tuple(hints))
        count = len(problem.nodes)
        self.full = search.steps or {"low": 10, "normal": 50, "high": 500}[search.effort] * max(
            400, min(count * count, 4000)
        )
        self.probe = min(self.full, 100 * count)
        self.ceiling = search.max_ii or 2 * (first + count) + 4 * (
            problem.fabric.rows + problem.fabric.columns
        )
        self.best: tuple[Trial, Mapping] | None = None
        self.attempts: dict[int, Attempt] = {}
        self.trials = 0

    def attempt(self, ii: int, layout: Layout, steps: int) -> Trial:
        if self.search.progress:
            self.search.progress(f"mapping {len(self.problem.nodes)} operations at II {ii}")
        self.trials += 1
        trial = Trial(self.problem, ii, layout, self.search.seed * 7919 + self.trials)
        mapping = trial.run(steps)
        spent = trial.engine.steps() + (self.attempts[ii].steps if ii in self.attempts else 0)
        self.attempts[ii] = Attempt(ii, spent, None if mapping else trial.complaint())
        if mapping:
            self.best = trial, mapping
        return trial

    def climb(self) -> None:
        ii, failed = self.first, self.first - 1
        while True:
            self.attempt(ii, self.start, self.probe)
            if self.best or ii == self.ceiling:
                break
            failed, ii = ii, min(self.ceiling, ii + 1 + (ii - self.first) // 2 + ii // 16)
        while self.best and self.best[1].ii - failed > 1:
            middle = (failed + self.best[1].ii) // 2
            self.attempt(middle, Layout.of(self.best[1]), self.probe)
            if self.best[1].ii > middle:
                failed = middle

    def descend(self) -> None:
        ii = self.best[1].ii - 1 if self.best else self.ceiling
        while ii >= self.first:
            for lane in range(4):
                self.attempt(
                    ii, Layout.of(self.best[1]) if self.best and lane % 2 else self.start, self.full // 4
                )
                if not self.attempts[ii].failure:
                    break
            else:
                return
            ii -= 1

    def polished(self) -> Mapping | None:
        if not self.best:
            return None
        trial, mapping = self.best
        if not self.problem.max_stages:
            mapping = trial.shortened(
                mapping, critical_path(self.problem, self.graph, mapping.ii), self.probe
            )
        mapping = trial.thinned(mapping, self.probe // 4)
        return trial.thinned(mapping, self.full) if self.search.energy else mapping
