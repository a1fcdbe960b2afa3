"""What scheduling gives back: a schedule, the attempts that failed before it, and its register needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from itertools import accumulate

from attrs import frozen

from backend.schedule.bounds import Bounds
from backend.schedule.graph import DependenceGraph, EdgeKind


@frozen
class Schedule:
    """An issue cycle and a choice of units for each node."""

    ii: int  # for straight-line code, its length
    times: tuple[int, ...]  # by node; the earliest is 0
    choices: tuple[int, ...]  # by node, which of its alternatives it takes

    @property
    def stages(self) -> int:
        return max(self.times, default=0) // self.ii + 1


@frozen
class Attempt:
    """An II that was tried in vain."""

    ii: int
    scheduler: str
    reason: str  # a phrase for the listing, complete without the fields below
    node: int | None = None  # the operation that could not be placed
    unit: str | None = None  # the resource that it lacked
    proven: bool = False  # no schedule at all exists at this II


@frozen(kw_only=True)
class SearchResult:
    """What any search for the lowest II reports, whether it only schedules or also places and routes."""

    bounds: Bounds
    attempts: tuple[Attempt, ...] = ()  # the failures, by rising II
    optimal: bool = False  # it is proven that no lower II than the one found exists


@frozen
class ScheduleResult(SearchResult):
    """The outcome of modulo scheduling."""

    schedule: Schedule | None  # None only under a ceiling or an acceptance test
    scheduler: str  # the one that found the schedule
    abandoned: bool = False  # the acceptance test ended the search as hopeless


def lifetimes(graph: DependenceGraph, schedule: Schedule) -> dict[tuple[int, Hashable], tuple[int, int]]:
    """Return for each (producer, value) the cycles of its issue and of its last read."""
    spans: dict[tuple[int, Hashable], tuple[int, int]] = {}
    for edge in graph.edges:
        if edge.kind is EdgeKind.TRUE:
            key = edge.source, edge.value
            born = schedule.times[edge.source]
            read = schedule.times[edge.sink] + edge.distance * schedule.ii
            spans[key] = born, max(read, spans.get(key, (born, born))[1])
    return spans


def max_live(graph: DependenceGraph, schedule: Schedule) -> int:
    """Return MaxLive: the most values alive in one cycle of the kernel, a lower bound on its registers."""
    ii = schedule.ii
    at_start = 0  # the values alive as a pass of the kernel begins
    changes: Counter[int] = Counter()  # by row, the births less the deaths
    for born, read in lifetimes(graph, schedule).values():
        at_start += read // ii - born // ii
        changes[born % ii] += 1
        changes[read % ii] -= 1
    return at_start + max(accumulate((changes[row] for row in sorted(changes)), initial=0))
