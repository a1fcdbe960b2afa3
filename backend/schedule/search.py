"""The search for the lowest II, which is the entry point to all the modulo schedulers.

IIs are tried upwards from MII, skipping those that a quick proof rules out. `ims`, `sms` and `slack` run
alone. `auto` runs all three, and `deadline` where they all fail. It prefers the fewest registers, and then
has SAT try each lower II; `exact` is `auto` with a far larger SAT budget. If no scheduler can overlap
iterations, they run one after another, under the name `list`. Every schedule returned has been verified.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property

from attrs import evolve, frozen

from backend.schedule.bounds import compute_bounds
from backend.schedule.deadline import schedule_by_deadline
from backend.schedule.exact import schedule_exactly
from backend.schedule.graph import DependenceGraph
from backend.schedule.heuristics import HEURISTICS, SchedulerBudget
from backend.schedule.ims import schedule_iteratively
from backend.schedule.infeasibility import prove_crowding, prove_self_collision
from backend.schedule.list_scheduler import schedule_without_overlap
from backend.schedule.result import Attempt, Schedule, ScheduleResult, max_live
from backend.schedule.shorten import shorten_lifetimes
from backend.schedule.slack import schedule_by_slack
from backend.schedule.sms import Order, place_in_order, swing_order
from backend.schedule.verify import verify_schedule

HEURISTIC_SCHEDULERS = ("sms", "ims", "slack", "deadline")


@frozen
class Rejection:
    """A caller's reason for turning down a legal schedule, such as a shortage of registers."""

    reason: str  # a phrase for the listing
    hopeless: bool = False  # no other schedule would do better, so the search ends


Accept = Callable[[Schedule], Rejection | None]  # returns None to take the schedule


def modulo_schedule(
    graph: DependenceGraph,
    scheduler: str = "auto",
    *,
    start: int = 1,
    ceiling: int | None = None,
    accept: Accept | None = None,
    effort: str = "normal",
) -> ScheduleResult:
    """Return the best schedule found with an II from `start` to `ceiling`: the last that `accept` took."""
    bounds = compute_bounds(graph)
    search = _IISearch(graph, scheduler, accept, HEURISTICS.budget(effort))
    first_ii = search.skip_crowded_iis(max(start, bounds.mii))
    search.climb(first_ii, ceiling)
    search.descend(first_ii, ceiling)

    schedule = search.best
    attempts = sorted(search.attempts, key=lambda attempt: attempt.ii)
    optimal = False
    if schedule:
        verify_schedule(graph, schedule)
        attempts = [attempt for attempt in attempts if attempt.ii < schedule.ii]
        optimal = search.refuted_iis().issuperset(range(bounds.mii, schedule.ii))
    return ScheduleResult(
        schedule,
        search.best_scheduler,
        search.abandoned,
        bounds=bounds,
        attempts=tuple(attempts),
        optimal=optimal,
    )


class _IISearch:
    """The state of one search: the best schedule so far, and every failure."""

    def __init__(
        self, graph: DependenceGraph, scheduler: str, accept: Accept | None, budget: SchedulerBudget
    ) -> None:
        self.graph = graph
        self.accept = accept
        self.budget_ratio = budget.placements
        self.schedulers = (scheduler,) if scheduler in HEURISTIC_SCHEDULERS else HEURISTIC_SCHEDULERS
        self.conflicts = {"auto": budget.auto_conflicts, "exact": budget.exact_conflicts}.get(scheduler, 0)
        self.best: Schedule | None = None
        self.best_scheduler = scheduler
        self.attempts: list[Attempt] = []
        self.highest_rejected_ii = 0
        self.abandoned = False

    @cached_property
    def swing_order(self) -> Order:
        return swing_order(self.graph)

    @cached_property
    def sequential(self) -> Schedule:
        return schedule_without_overlap(self.graph)

    def refuted_iis(self) -> set[int]:
        return {attempt.ii for attempt in self.attempts if attempt.proven}

    def skip_crowded_iis(self, first_ii: int) -> int:
        """Return the least II from `first_ii` on at which the recurrences leave room on their units."""
        if not prove_crowding(self.graph, first_ii):
            return first_ii
        candidates = range(first_ii + 1, self.sequential.ii)
        crowded = bisect_left(candidates, True, key=lambda ii: not prove_crowding(self.graph, ii))
        least = candidates.start + crowded
        proof = prove_crowding(self.graph, least - 1)
        assert proof
        self.attempts += (evolve(proof, ii=ii) for ii in range(first_ii, least))
        return least

    def climb(self, first_ii: int, ceiling: int | None) -> None:
        """Go up in growing steps to an II that works, then bisect the last step."""
        ii = first_ii
        failed_ii = first_ii - 1
        failures = 0
        while ceiling is None or ii <= ceiling:
            if self.try_heuristics(ii):
                break
            if ii >= self.sequential.ii:
                taken = self.offer(evolve(self.sequential, ii=ii), "list")
                if taken or not ceiling:
                    break
            if ii == ceiling or self.abandoned:
                return
            if not self.attempts[-1].proven:
                failures += 1
            step = 2 ** (failures // HEURISTICS.failures_per_doubling)
            failed_ii = ii
            ii = min(ii + step, ceiling or self.sequential.ii)
        while self.best and self.best.ii - failed_ii > 1 and not self.abandoned:
            middle = (failed_ii + self.best.ii) // 2
            if not self.try_heuristics(middle):
                failed_ii = middle

    def descend(self, first_ii: int, ceiling: int | None) -> None:
        """Have SAT settle each lower II, until one is beyond its budget or its schedule is rejected."""
        if not self.conflicts or self.abandoned:
            return
        highest = self.best.ii - 1 if self.best else ceiling or 0
        lowest = max(first_ii, self.highest_rejected_ii + 1)
        refuted = self.refuted_iis()
        for ii in reversed(range(lowest, highest + 1)):
            if ii in refuted:
                continue
            found = prove_self_collision(self.graph, ii) or schedule_exactly(self.graph, ii, self.conflicts)
            if isinstance(found, Attempt):
                self.attempts.append(found)
                if not found.proven:
                    return
            elif not self.offer(shorten_lifetimes(self.graph, found), "exact"):
                return

    def try_heuristics(self, ii: int) -> bool:
        """Run the heuristic schedulers at one II, and return whether a schedule was taken."""
        if proof := prove_self_collision(self.graph, ii):
            self.attempts.append(proof)
            return False
        found: dict[Schedule, str] = {}  # each with the first scheduler to find it
        for scheduler in self.schedulers:
            if scheduler == "deadline" and (found or not self.graph.recurrences):
                break
            result = self.run_scheduler(scheduler, ii)
            if isinstance(result, Attempt):
                self.attempts.append(result)
                continue
            if len(self.schedulers) > 1:  # one that was asked for by name runs as it was published
                result = shorten_lifetimes(self.graph, result)
            found.setdefault(result, scheduler)
        return any(self.offer(schedule, found[schedule]) for schedule in sorted(found, key=self.cost))

    def cost(self, schedule: Schedule) -> tuple[int, int]:
        """Rank schedules of one II by their registers, and then by their length."""
        return max_live(self.graph, schedule), max(schedule.times, default=0)

    def run_scheduler(self, scheduler: str, ii: int) -> Schedule | Attempt:
        if scheduler == "sms":
            return place_in_order(self.graph, ii, self.swing_order, scheduler)
        if scheduler == "deadline":
            return schedule_by_deadline(self.graph, ii, self.swing_order)
        if scheduler == "ims":
            return schedule_iteratively(self.graph, ii, self.budget_ratio)
        assert scheduler == "slack", f"there is no scheduler `{scheduler}`"
        return schedule_by_slack(self.graph, ii, self.budget_ratio)

    def offer(self, schedule: Schedule, scheduler: str) -> bool:
        """Put a schedule to the caller, unless it has given up, and return whether it was taken."""
        if self.abandoned:
            return False
        rejection = self.accept(schedule) if self.accept else None
        if rejection is None:
            self.best = schedule
            self.best_scheduler = scheduler
            return True
        self.attempts.append(Attempt(schedule.ii, scheduler, rejection.reason))
        self.highest_rejected_ii = max(self.highest_rejected_ii, schedule.ii)
        self.abandoned = rejection.hopeless
        return False
