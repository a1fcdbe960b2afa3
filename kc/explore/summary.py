"""A finished sweep: each design's figures over all kernels, and the Pareto front of time against energy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import frozen

from kc.explore.jobs import Figures, JobResult
from kc.explore.space import Design


@frozen
class DesignSummary:
    """One design. With several kernels, `cost` is their geometric mean, so that none outweighs the rest."""

    design: Design
    results: dict[str, JobResult]  # by kernel file
    cost: tuple[float, float] | None  # cycles and picojoules, if every kernel that counts has run
    on_front: bool


def summarise(designs: Sequence[Design], results: Sequence[dict[str, JobResult]]) -> list[DesignSummary]:
    """Return each design's summary. A kernel that runs on no design is left out of the means."""
    counted = [name for name in results[0] if any(isinstance(each[name], Figures) for each in results)]
    costs = [_cost([each[name] for name in counted]) for each in results]
    front = pareto_front([cost for cost in costs if cost])
    return [
        DesignSummary(design, by_kernel, cost, on_front=cost in front)
        for design, by_kernel, cost in zip(designs, results, costs, strict=True)
    ]


def pareto_front(costs: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the costs that no other beats in one respect and matches in the other, fastest first."""
    front: list[tuple[float, float]] = []
    for cost in sorted(costs):
        if not front or cost[1] < front[-1][1]:
            front.append(cost)
    return front


def _cost(results: list[JobResult]) -> tuple[float, float] | None:
    figures = [result for result in results if isinstance(result, Figures)]
    if not figures or len(figures) < len(results):
        return None
    return _geometric_mean([f.cycles for f in figures]), _geometric_mean([f.energy_pj for f in figures])


def _geometric_mean(numbers: Sequence[float]) -> float:
    return round(math.exp(sum(map(math.log, numbers)) / len(numbers)), 1) if all(numbers) else 0.0
