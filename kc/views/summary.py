"""The listing's opening lines, and its closing totals for the whole kernel."""

from __future__ import annotations

from rich.text import Text

from backend.driver import Compilation
from kc.analysis.loops import lower_bound, rate
from kc.flags import words_for
from kc.measurement import Measurement
from kc.views.results import measured_facts
from kc.views.terminal import WIDTH
from kc.views.text import FAINT, GOOD, POOR, Lines, clip, columns, count, decimal, fact, paragraph
from kc.views.verdict import headline, limit, qualified, standing


def overview(compilation: Compilation) -> Lines:
    title = clip(f"{compilation.code.signature.name} on {compilation.machine.name}", WIDTH)
    yield Text(title, "bold")
    yield from paragraph(compilation.machine.description, FAINT)
    yield from paragraph(" ".join(words_for(compilation.options)), FAINT)
    loops = compilation.generated.loops
    yield Text()
    if not loops:
        yield from paragraph("No loop is left to pipeline: the code is straight-line.")
        return
    header = ("loop", "II", "bound", "set by", "verdict", "unrolled", "cycles an iteration")
    rows = [
        (
            f"line {result.loop.info.span.line}" + ", remainder" * result.loop.info.is_remainder,
            str(result.ii),
            str(lower_bound(result)),
            limit(result),
            "fallback" if result.fallback else standing(result),
            str(result.loop.info.unrolled),
            qualified(result, decimal(rate(result))),
        )
        for result in loops
    ]
    styles = [FAINT, *(FAINT if r.loop.info.is_remainder else GOOD if r.optimal else POOR for r in loops)]
    for line, style in zip(columns(header, rows, right=(1, 2, 5, 6)), styles, strict=True):
        yield Text(line.plain, style)


def totals(compilation: Compilation, measured: Measurement | None) -> Lines:
    program = compilation.generated.program
    for result in compilation.generated.loops:
        if not result.loop.info.is_remainder:
            yield from headline(f"line {result.loop.info.span.line}", result)
    operations = count(sum(len(bundle.operations) for bundle in program.bundles), "operation")
    room = compilation.machine.max_bundles
    yield from fact("code size", f"{count(len(program.bundles), 'bundle')} of {room:,}, with {operations}")
    if program.cores > 1:
        yield from fact("cores", str(program.cores))
    if measured:
        yield from measured_facts(measured)
    for k, note in enumerate(compilation.generated.notes):
        yield from fact("" if k else "notes", note)
