"""The listing and the report for hand-written assembly that has been pipelined."""

from __future__ import annotations

from typing import Any

from attrs import asdict

from backend.result import GeneratedCode
from kc.analysis.equivalence import EquivalenceResult
from kc.views.code import render_code
from kc.views.listing import render_loop
from kc.views.recurrence import render_recurrences
from kc.views.report import program_report
from kc.views.text import GOOD, POOR, Lines, banner, count, fact
from kc.views.verdict import loop_title, render_verdict


def render_pipelined(generated: GeneratedCode, check: EquivalenceResult) -> Lines:
    """Yield all that `kc pipeline` prints."""
    for result in generated.loops:
        if result.slots or result.pipelined:
            yield from render_loop(result, generated.program.machine)
        else:  # the original was kept, so there is no schedule to show
            yield from banner(loop_title(result))
            yield from render_verdict(result)
            yield from render_recurrences(result)
    yield from banner("Code")
    yield from render_code(generated.program)
    yield from banner("Whole program")
    for note in generated.notes:
        yield from fact("note", note, POOR)
    given = ", ".join(f"{name} = {value}" for name, value in check.scalars.items())
    change = f"{check.cycles_before:,} before and {check.cycles:,} after"
    yield from fact("cycles", f"{change}, with {given}" if given else change)
    if check.slower_cases:
        slower = (
            f"slower than the original in {check.slower_cases} of the shorter cases, which set-up dominates"
        )
        yield from fact("short runs", slower, POOR)
    yield from fact("checked", f"the outputs equal the original's in {count(check.cases, 'case')}", GOOD)


def pipeline_report(generated: GeneratedCode, check: EquivalenceResult) -> dict[str, Any]:
    """Return the JSON report of `kc pipeline`."""
    return {**program_report(generated), "measured": asdict(check)}
