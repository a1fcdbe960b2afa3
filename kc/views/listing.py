"""The annotated listing: the verdicts, each loop's evidence, the data, the code and the totals."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from backend.driver import Compilation
from backend.result import LoopReport
from isa.model import Machine
from kc.analysis.advice import Advice
from kc.measurement import Measurement
from kc.views.code import code
from kc.views.costs import costs
from kc.views.grid import grids
from kc.views.placement import placement
from kc.views.pressure import attempts, pressure
from kc.views.recurrence import recurrences
from kc.views.reservation import reservation_table
from kc.views.summary import overview, totals
from kc.views.text import FAINT, Lines, banner, cycles, decimal, fact, paragraph
from kc.views.verdict import loop_title, verdict


def listing(compilation: Compilation, measured: Measurement | None, advice: Sequence[Advice]) -> Lines:
    generated = compilation.generated
    yield from overview(compilation)
    for result in generated.loops:
        if not result.loop.info.is_remainder:
            yield from loop_listing(result, compilation.machine)
    yield from banner("Code")
    yield from paragraph("A number starts each bundle; sN is the stage and LN the source line.", FAINT)
    yield Text()
    yield from code(generated.program)
    yield from banner("Whole kernel")
    yield from totals(compilation, measured)
    for each in advice:
        gain = f"from {decimal(each.before)} to {cycles(each.after)} an iteration"
        yield from fact("advice", f"recompiled with {each.change}, the loop at line {each.line} goes {gain}")
    yield from placement(generated)


def loop_listing(result: LoopReport, machine: Machine) -> Lines:
    yield from banner(loop_title(result))
    yield from verdict(result)
    yield from recurrences(result)
    yield from pressure(result.bounds, result.ii)
    yield from attempts(result.attempts, result.ii, result.method)
    if machine.grid:
        yield from grids(result.slots, result.ii, machine)
    else:
        yield from reservation_table(result.slots, result.ii, result.graph.units)
    yield from costs(result)
