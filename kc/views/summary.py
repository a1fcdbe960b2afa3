"""The listing's opening lines, and its closing totals for the whole kernel."""

from __future__ import annotations

from rich.text import Text

from backend import mir
from backend.driver import Compilation
from backend.result import LoopReport
from kc.analysis.loops import lower_bound, main_loops, rate
from kc.flags import format_flags
from kc.measurement import Measurement
from kc.views.results import render_measurement
from kc.views.terminal import WIDTH
from kc.views.text import FAINT, GOOD, POOR, Lines, clip, columns, count, decimal, fact, paragraph
from kc.views.verdict import describe_bound, describe_optimality, qualify_rate, render_headline


def render_overview(compilation: Compilation) -> Lines:
    """Yield the title, the flags, and a table with a row for each loop."""
    title = clip(f"{compilation.code.signature.name} on {compilation.machine.name}", WIDTH)
    yield Text(title, "bold")
    yield from paragraph(compilation.machine.description, FAINT)
    yield from paragraph(" ".join(format_flags(compilation.options)), FAINT)
    loops = compilation.generated.loops
    yield Text()
    branching = _lines_of_branching_loops(compilation.code.body)
    for number in branching:
        yield from paragraph(
            f"The loop at line {number} branches around costly work, so it is not itself pipelined."
        )
    if not loops:
        if not branching:
            yield from paragraph("No loop is left to pipeline: the code is straight-line.")
        return
    header = ("loop", "II", "bound", "set by", "verdict", "unrolled", "cycles an iteration")
    rows = [
        (
            f"line {result.loop.info.span.line}" + (", remainder" if result.loop.info.is_remainder else ""),
            str(result.ii),
            str(lower_bound(result)),
            describe_bound(result),
            "fallback" if result.fallback else describe_optimality(result),
            str(result.loop.info.unrolled),
            qualify_rate(result, decimal(rate(result))),
        )
        for result in loops
    ]
    styles = [FAINT, *map(_style, loops)]
    for line, style in zip(columns(header, rows, right=(1, 2, 5, 6)), styles, strict=True):
        yield Text(line.plain, style)


def _lines_of_branching_loops(body: mir.Body) -> list[int]:
    """Return the line of each loop whose own body has an `If`."""
    lines = set()
    for loop in mir.loops(body):
        if any(isinstance(part, mir.If) for part in loop.body):
            lines.add(loop.info.span.line)
    return sorted(lines)


def _style(result: LoopReport) -> str:
    if result.loop.info.is_remainder:
        return FAINT
    return GOOD if result.optimal else POOR


def render_totals(compilation: Compilation, measured: Measurement | None) -> Lines:
    """Yield each loop's headline, the code's size, and the cost of a call if it was measured."""
    program = compilation.generated.program
    for result in main_loops(compilation.generated):
        yield from render_headline(f"line {result.loop.info.span.line}", result)
    operations = count(sum(len(bundle.operations) for bundle in program.bundles), "operation")
    room = compilation.machine.max_bundles
    yield from fact("code size", f"{count(len(program.bundles), 'bundle')} of {room:,}, with {operations}")
    if program.cores > 1:
        yield from fact("cores", str(program.cores))
    if measured:
        yield from render_measurement(measured)
    for k, note in enumerate(compilation.generated.notes):
        yield from fact("" if k else "notes", note)
