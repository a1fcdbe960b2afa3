"""The constants that steer the modulo schedulers. They trade compile time for quality, never legality.

Budgets count steps rather than seconds, so one graph gets the same schedule on every machine.
"""

from __future__ import annotations

from attrs import frozen


@frozen
class SchedulerBudget:
    """The work that one II may take at one level of effort."""

    placements: int  # for each operation, in the schedulers that backtrack: Rau's BudgetRatio
    auto_conflicts: int  # of the SAT solver, under `--scheduler auto`; with none, it is not run
    exact_conflicts: int  # likewise, under `--scheduler exact`


@frozen
class Heuristics:
    """The tunable constants of the search for the lowest II."""

    low_effort: SchedulerBudget = SchedulerBudget(3, 0, 10_000)
    normal_effort: SchedulerBudget = SchedulerBudget(6, 2_000, 30_000)
    high_effort: SchedulerBudget = SchedulerBudget(20, 30_000, 300_000)

    # The step from one II to the next doubles after this many failures, so a hard loop takes few tries.
    failures_per_doubling: int = 4
    # The proof of crowding looks at a recurrence from this many of its nodes. Each costs two path searches.
    crowding_anchors: int = 3
    # Writing a formula is work too, so a budget of conflicts also limits the formula's size.
    clauses_per_conflict: int = 40
    # That size is estimated beforehand, with this many clauses for each use of a unit at each time.
    clauses_per_use: int = 4
    # The slack scheduler counts a unit as critical when it is busy for this much of the II, as Huff does.
    critical_load: float = 0.9
    # One move can make room for another, so lifetimes are shortened in up to this many sweeps.
    shortening_sweeps: int = 4
    # The list scheduler has no fallback for a group of tied operations, so these ignore the effort.
    group_placements: int = 6
    group_conflicts: int = 10_000

    def budget(self, effort: str) -> SchedulerBudget:
        return {"low": self.low_effort, "normal": self.normal_effort, "high": self.high_effort}[effort]


HEURISTICS = Heuristics()
