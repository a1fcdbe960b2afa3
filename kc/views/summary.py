"""The listing's first screen, and its closing totals for the whole kernel."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from backend import mir
from backend.driver import Compilation
from kc.analysis.advice import Advice
from kc.analysis.call import Call
from kc.analysis.loops import rate
from kc.analysis.profile import Kind, LoopProfile, name_loops
from kc.flags import format_flags
from kc.views.call import render_call, render_explanation
from kc.views.layers import render_layers
from kc.views.results import format_scalars, render_streaming
from kc.views.terminal import WIDTH
from kc.views.text import (
    FAINT,
    GOOD,
    POOR,
    Lines,
    clip,
    columns,
    count,
    decimal,
    fact,
    facts,
    paragraph,
    percent,
)
from kc.views.verdict import describe_bound, describe_optimality, qualify_rate

NETWORK_LOOPS = 12


def render_overview(compilation: Compilation, call: Call, advice: Sequence[Advice] = ()) -> Lines:
    """Yield the title, the flags, how fast a call is and why it is no faster, and a row for each loop."""
    title = clip(f"{compilation.code.signature.name} on {compilation.machine.name}", WIDTH)
    yield Text(title, "bold")
    yield from paragraph(compilation.machine.description, FAINT)
    yield from paragraph(" ".join(format_flags(compilation.options)), FAINT)
    yield Text()
    yield from render_call(call)
    yield from render_explanation(call)
    yield from render_advice(advice, call)
    yield from render_layers(call)
    yield Text()
    yield from _render_loop_table(compilation, call)


def render_advice(advice: Sequence[Advice], call: Call) -> Lines:
    """Yield each change that was found to speed up the call."""
    for each in advice:
        arguments = "" if each.scalars == call.scalars else f" with {format_scalars(each.scalars)}"
        gain = f"{'' if call.measured else 'about '}{count(each.after, 'cycle')} instead of {each.before:,}"
        yield from fact("advice", f"{each.change}: recompiled, a call{arguments} takes {gain}", GOOD)


def render_unscheduled(compilation: Compilation) -> Lines:
    """Yield why some loops, or the whole kernel, have no schedule to show."""
    for where in _places_of_branching_loops(compilation.code.body):
        yield from paragraph(
            f"The loop at {where} branches around costly work, so it is not itself pipelined."
        )
    if not any(mir.loops(compilation.code.body)):
        yield from paragraph("No loop is left to pipeline: the code is straight-line.")


def _render_loop_table(compilation: Compilation, call: Call) -> Lines:
    """Yield a row for each loop, the hottest first."""
    yield from render_unscheduled(compilation)
    if not any(mir.loops(compilation.code.body)):
        return
    header = ("loop", "share", "cycles", "II", "verdict", "set by", "unrolled", "an iteration")
    rows = []
    # A network has dozens of loops, and its layers have accounted for them all.
    shown = call.profile.loops[:NETWORK_LOOPS] if call.network else call.profile.loops
    names = name_loops(call.profile)
    for row in shown:
        name, cycles = names[row], row.cycles.total()
        rows.append((name, percent(cycles, call.cycles), f"{cycles:,}", *_schedule_cells(row)))
    styles = [FAINT, *map(_style, shown)]
    for line, style in zip(columns(header, rows, right=(1, 2, 3, 6, 7)), styles, strict=True):
        yield Text(line.plain, style)
    if rest := len(names) - len(shown):
        yield from paragraph(f"and {count(rest, 'cooler loop')}, which --profile lists", FAINT)


def _schedule_cells(row: LoopProfile) -> tuple[str, ...]:
    report = row.report
    if report is None or row.kind is Kind.SHORT:
        return ("",) * 5
    verdict = "optimal II" if report.optimal else describe_optimality(report)
    return (
        str(report.ii),
        "fallback" if report.fallback else verdict,
        describe_bound(report),
        str(report.loop.info.unrolled),
        qualify_rate(report, decimal(rate(report))),
    )


def _places_of_branching_loops(body: mir.Body) -> list[str]:
    """Return the place of each loop whose own body has an `If`."""
    loops = [loop for loop in mir.loops(body) if any(isinstance(part, mir.If) for part in loop.body)]
    return list(dict.fromkeys(loop.info.span.place for loop in loops))


def _style(row: LoopProfile) -> str:
    if row.kind is not Kind.INNER or row.report is None:
        return FAINT
    return GOOD if row.report.optimal else POOR


def render_totals(compilation: Compilation, call: Call) -> Lines:
    """Yield the code's size, the energy of a call if it was simulated, and any notes."""
    program = compilation.generated.program
    operations = count(sum(len(bundle.operations) for bundle in program.bundles), "operation")
    room = compilation.machine.max_bundles
    yield from fact("code size", f"{count(len(program.bundles), 'bundle')} of {room:,}, with {operations}")
    if program.cores > 1:
        yield from fact("cores", str(program.cores))
    if call.measured:
        yield from fact("energy", f"{call.measured.energy_pj:,.1f} pJ a call")
        yield from render_streaming(call.measured)
    yield from facts("notes", compilation.generated.notes)
