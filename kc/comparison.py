"""Runs several schedulers, or several placers, on one file, and measures each in the same way."""

from __future__ import annotations

import time
from collections.abc import Sequence
from fractions import Fraction

from attrs import astuple, evolve, frozen

from backend.options import Options
from backend.schedule.graph import Graph
from backend.schedule.result import max_live
from backend.schedule.search import modulo_schedule


@frozen
class Measure:
    """Sums over the loops of one file, or of many. A bare graph is one loop, and cannot be simulated."""

    loops: int = 0
    unscheduled: int = 0  # loops for which the method found nothing, so that a fallback took over
    optimal: int = 0
    ii: Fraction = Fraction(0)  # for each iteration as it was written, whatever the unrolling
    mii: Fraction = Fraction(0)
    registers: int = 0
    cycles: int = 0
    energy_pj: float = 0.0
    seconds: float = 0.0  # of CPU time


def total(measures: Sequence[Measure]) -> Measure:
    return Measure(*map(sum, zip(*map(astuple, measures), strict=True)))


def measure_graph(graph: Graph, options: Options) -> Measure:
    began = time.process_time()
    outcome = modulo_schedule(evolve(graph), options.scheduler, effort=options.effort)  # a copy has no caches
    seconds = time.process_time() - began
    assert outcome.schedule
    return Measure(
        loops=1,
        unscheduled=int(outcome.scheduler == "list"),
        optimal=int(outcome.optimal),
        ii=Fraction(outcome.schedule.ii),
        mii=Fraction(outcome.bounds.mii),
        registers=max_live(graph, outcome.schedule),
        seconds=seconds,
    )
