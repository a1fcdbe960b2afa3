"""The listing and the report for hand-written assembly that has been pipelined."""

from __future__ import annotations

from typing import Any

from attrs import asdict

from backend.result import GeneratedCode
from kc.analysis.equivalence import Check
from kc.views.code import code
from kc.views.listing import loop_listing
from kc.views.recurrence import recurrences
from kc.views.report import program_report
from kc.views.text import GOOD, POOR, Lines, banner, count, fact
from kc.views.verdict import loop_title, verdict


def pipeline_listing(generated: GeneratedCode, check: Check) -> Lines:
    for result in generated.loops:
        if result.slots or result.pipelined:
            yield from loop_listing(result, generated.program.machine)
        else:  # the original was kept, so there is no schedule to show
            yield from banner(loop_title(result))
            yield from verdict(result)
            yield from recurrences(result)
    yield from banner("Code")
    yield from code(generated.program)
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


def pipeline_report(generated: GeneratedCode, check: Check) -> dict[str, Any]:
    return {**program_report(generated), "measured": asdict(check)}
