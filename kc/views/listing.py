"""The annotated listing: the verdicts, each loop's schedule and bounds, the data, the code and the totals."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from backend.driver import Compilation
from backend.result import LoopReport
from isa.model import Machine
from kc.analysis.advice import Advice
from kc.analysis.loops import main_loops
from kc.measurement import Measurement
from kc.views.code import render_code
from kc.views.costs import render_costs
from kc.views.grid import render_grids
from kc.views.placement import render_placement
from kc.views.pressure import render_attempts, render_pressure
from kc.views.recurrence import render_recurrences
from kc.views.reservation import render_reservations
from kc.views.summary import render_overview, render_totals
from kc.views.text import FAINT, Lines, banner, cycles, decimal, fact, paragraph
from kc.views.verdict import loop_title, render_verdict


def render_listing(compilation: Compilation, measured: Measurement | None, advice: Sequence[Advice]) -> Lines:
    """Yield all that `kc compile` prints."""
    generated = compilation.generated
    yield from render_overview(compilation)
    for result in main_loops(generated):
        yield from render_loop(result, compilation.machine)
    yield from banner("Code")
    yield from paragraph("A number starts each bundle; sN is the stage and LN the source line.", FAINT)
    yield Text()
    yield from render_code(generated.program)
    yield from banner("Whole kernel")
    yield from render_totals(compilation, measured)
    for each in advice:
        gain = f"from {decimal(each.before)} to {cycles(each.after)} an iteration"
        yield from fact("advice", f"recompiled with {each.change}, the loop at line {each.line} goes {gain}")
    yield from render_placement(generated)


def render_loop(result: LoopReport, machine: Machine) -> Lines:
    """Yield one loop's verdict, and the evidence for it."""
    yield from banner(loop_title(result))
    yield from render_verdict(result)
    yield from render_recurrences(result)
    yield from render_pressure(result.bounds, result.ii)
    yield from render_attempts(result.attempts, result.ii, result.method)
    if machine.grid:
        yield from render_grids(result.slots, result.ii, machine)
    else:
        yield from render_reservations(result.slots, result.ii, result.graph.units)
    yield from render_costs(result)
