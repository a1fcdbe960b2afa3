"""The search for the lowest II, behind which all the schedulers stand.

IIs are tried upwards from MII, skipping those that a quick proof rules out. `ims`, `sms` and `slack` run
alone. `auto` runs all three, and `deadline` where they all fail. It prefers the fewest registers, and then
has SAT try each lower II; `exact` is `auto` with a far larger SAT budget. If nothing overlaps iterations,
they run one after another, under the name `list`.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property

from attrs import evolve, frozen

from backend.schedule.bounds import compute_bounds
from backend.schedule.deadline import deadline
from backend.schedule.exact import exact
from backend.schedule.graph import DependenceGraph
from backend.schedule.ims import ims
from backend.schedule.infeasibility import crowding, self_collision
from backend.schedule.list_scheduler import unpipelined
from backend.schedule.result import Attempt, Schedule, ScheduleResult, max_live
from backend.schedule.shorten import shorten
from backend.schedule.slack import slack
from backend.schedule.sms import Order, place_in_order, swing_order
from backend.schedule.verify import verify_schedule

HEURISTICS = ("sms", "ims", "slack", "deadline")
PATIENCE = 4  # after each this many failures, the step from one II to the next grows

Accept = Callable[[Schedule], str | None]  # why the schedule will not do, or None to take it


@frozen
class SchedulerBudget:
    placements: int  # per operation, for the schedulers that backtrack
    auto_conflicts: int
    exact_conflicts: int


BUDGETS = {
    "low": SchedulerBudget(3, 0, 10_000),
    "normal": SchedulerBudget(6, 2_000, 30_000),
    "high": SchedulerBudget(20, 30_000, 300_000),
}


def modulo_schedule(
    graph: DependenceGraph,
    scheduler: str = "auto",
    *,
    start: int = 1,
    ceiling: int | None = None,
    accept: Accept | None = None,
    effort: str = "normal",
) -> ScheduleResult:
    """The best schedule found with an II from `start` to `ceiling`. It is the last that `accept` took."""
    limits = compute_bounds(graph)
    search = _Search(graph, scheduler, accept, BUDGETS[effort])
    first = search.past_crowding(max(start, limits.mii))
    search.climb(first, ceiling)
    search.descend(first, ceiling)
    schedule, name = search.best or (None, scheduler)
    if schedule:
        verify_schedule(graph, schedule)
    attempts = sorted((a for a in search.attempts if not schedule or a.ii < schedule.ii), key=lambda a: a.ii)
    optimal = schedule is not None and search.refuted().issuperset(range(limits.mii, schedule.ii))
    return ScheduleResult(schedule, limits, tuple(attempts), name, optimal)


class _Search:
    def __init__(
        self, graph: DependenceGraph, scheduler: str, accept: Accept | None, budget: SchedulerBudget
    ) -> None:
        self.graph, self.accept, self.budget = graph, accept, budget
        self.heuristics = (scheduler,) if scheduler in HEURISTICS else HEURISTICS
        self.conflicts = {"auto": budget.auto_conflicts, "exact": budget.exact_conflicts}.get(scheduler, 0)
        self.best: tuple[Schedule, str] | None = None
        self.attempts: list[Attempt] = []
        self.refused = 0  # the highest II at which `accept` turned a schedule down

    @cached_property
    def order(self) -> Order:
        return swing_order(self.graph)

    @cached_property
    def sequential(self) -> Schedule:
        return unpipelined(self.graph)

    def refuted(self) -> set[int]:
        return {attempt.ii for attempt in self.attempts if attempt.proven}

    def past_crowding(self, first: int) -> int:
        """The least II from `first` on at which the recurrences leave room on their units."""
        if not crowding(self.graph, first):
            return first
        candidates = range(first + 1, self.sequential.ii)
        least = first + 1 + bisect_left(candidates, True, key=lambda ii: not crowding(self.graph, ii))
        proof = crowding(self.graph, least - 1)
        assert proof
        self.attempts += (evolve(proof, ii=ii) for ii in range(first, least))
        return least

    def climb(self, first: int, ceiling: int | None) -> None:
        """Go up in growing steps to an II that works, then bisect the last step."""
        failed, ii, failures = first - 1, first, 0
        while ceiling is None or ii <= ceiling:
            if self.try_heuristics(ii):
                break
            if ii >= self.sequential.ii and (
                self.offer(evolve(self.sequential, ii=ii), "list") or not ceiling
            ):
                break
            if ii == ceiling:
                return
            failures += not self.attempts[-1].proven
            top = ceiling or self.sequential.ii
            failed, ii = ii, min(top, ii + 2 ** (failures // PATIENCE))
        while self.best and self.best[0].ii - failed > 1:
            middle = (failed + self.best[0].ii) // 2
            if not self.try_heuristics(middle):
                failed = middle

    def descend(self, first: int, ceiling: int | None) -> None:
        """Have SAT settle each lower II, until one is beyond its budget."""
        top = self.best[0].ii - 1 if self.best else ceiling or 0
        refuted = self.refuted()
        for ii in range(top, max(first - 1, self.refused), -1) if self.conflicts else ():
            if ii in refuted:
                continue
            found = self_collision(self.graph, ii) or exact(self.graph, ii, self.conflicts)
            if isinstance(found, Attempt):
                self.attempts.append(found)
                if not found.proven:
                    return
            elif not self.offer(shorten(self.graph, found), "exact"):
                return

    def try_heuristics(self, ii: int) -> bool:
        if proof := self_collision(self.graph, ii):
            self.attempts.append(proof)
            return False
        found: dict[Schedule, str] = {}
        for name in self.heuristics:
            if name == "deadline" and (found or not self.graph.recurrences):
                break
            result = self.run(name, ii)
            if isinstance(result, Attempt):
                self.attempts.append(result)
            else:
                found.setdefault(shorten(self.graph, result) if len(self.heuristics) > 1 else result, name)
        ranked = sorted(
            found, key=lambda schedule: (max_live(self.graph, schedule), max(schedule.times, default=0))
        )
        return any(self.offer(schedule, found[schedule]) for schedule in ranked)

    def run(self, name: str, ii: int) -> Schedule | Attempt:
        if name == "sms":
            return place_in_order(self.graph, ii, self.order, name)
        if name == "deadline":
            return deadline(self.graph, ii, self.order)
        return (ims if name == "ims" else slack)(self.graph, ii, self.budget.placements)

    def offer(self, schedule: Schedule, name: str) -> bool:
        reason = self.accept(schedule) if self.accept else None
        if reason is None:
            self.best = schedule, name
        else:
            self.attempts.append(Attempt(schedule.ii, name, reason))
            self.refused = max(self.refused, schedule.ii)
        return reason is None
