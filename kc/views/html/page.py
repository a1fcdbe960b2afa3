"""The whole page: the source and assembly on one side, and each loop's evidence on the other."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from importlib.resources import files
from itertools import groupby

import htpy as h
from markupsafe import Markup
from pygments.token import STANDARD_TYPES

from asm.printer import format_operation, format_placed
from asm.program import Operation
from backend.driver import Compilation
from backend.result import GeneratedCode
from kc.analysis.advice import Advice
from kc.analysis.call import Call
from kc.analysis.profile import LineProfile
from kc.lexer import KernelLexer
from kc.views.drawing.model import Attributes
from kc.views.html.links import line_key, links, stage_class
from kc.views.html.loop import render_loop_section
from kc.views.html.profile import render_call_section, render_line_cycles
from kc.views.placement import render_placement
from kc.views.summary import render_totals
from kc.views.terminal import plain
from lang.diagnostics import Source


def render_page(compilation: Compilation, call: Call, advice: Sequence[Advice] = ()) -> str:
    """Return the page as one file, with its style and script inside it."""
    machine, generated = compilation.machine, compilation.generated
    title = f"{generated.program.signature.name} on {machine.name}"
    whole = [*render_placement(generated), *render_totals(compilation, call)]
    loops = sorted(enumerate(generated.loops), key=lambda pair: -call.profile.cycles_of(pair[1]))
    head = h.head[
        h.meta(charset="utf-8"),
        h.meta(name="viewport", content="width=device-width, initial-scale=1"),
        h.title[title],
        h.style[_resource("page.css")],
    ]
    aside = h.aside[
        h.h2["Source, with each line's cycles"],
        h.div(class_="code", id="source")[_sources(compilation.code.span.source, call)],
        h.h2["Assembly"],
        h.div(class_="code", id="assembly")[_assembly(generated)],
    ]
    main = h.main[
        h.h1[title],
        h.p["Point at an operation or a source line to see it everywhere. Colours are stages."],
        render_call_section(call, advice),
        [render_loop_section(result, number, machine) for number, result in loops],
        h.section[h.h2["Whole kernel"], h.pre[plain(whole).strip("\n")]],
    ]
    document = h.html(lang="en")[head, h.body[main, aside, h.script[_resource("page.js")]]]
    return f"{document}\n"


def _resource(name: str) -> Markup:
    """Return one of kc's own files, which is trusted and so is not escaped."""
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _sources(own: Source, call: Call) -> Iterator[h.Element]:
    """Yield the kernel's own file, and then the lines of imported files that took any cycles."""
    lexer = KernelLexer(stripnl=False, ensurenl=False)

    def render(number: int, line: str, row: LineProfile | None) -> list[h.Element]:
        runs = groupby(lexer.get_tokens(line), lambda token: STANDARD_TYPES[token[0]][:1])
        spans = [h.span(class_=kind)["".join(text for _, text in run)] for kind, run in runs]
        return [render_line_cycles(row, call.profile), h.i[number], *spans]

    rows = {row.span.line: row for row in call.profile.lines if row.span.source == own}
    for number, line in enumerate(own.text.rstrip("\n").split("\n"), 1):
        yield h.div(data_line=number)[render(number, line, rows.get(number))]
    for source, imported in groupby(call.profile.lines, lambda row: row.span.source):
        if source != own:
            yield h.div[h.b[source.imported_as]]
            for row in imported:
                number = row.span.line
                yield h.div(data_line=line_key(row.span))[render(number, source.line(number), row)]


def _assembly(generated: GeneratedCode) -> Iterator[h.Element]:
    program = generated.program
    # An emitted operation is matched to its place in a schedule by all that the two have in common.
    linked: dict[Hashable, Attributes] = {}
    for number, result in enumerate(generated.loops):
        for slot in result.slots:
            line = slot.span.line if slot.span else None
            linked[line, slot.time // result.ii, slot.pe, slot.text] = links(result, number, slot)

    def render(operation: Operation) -> h.Element:
        key = (operation.line, operation.stage, operation.pe, format_operation(program.machine, operation))
        attributes = linked.get(key, {"data-line": line_key(operation.source)})
        span = h.span(attributes, class_=stage_class(operation.stage), title=operation.note or None)
        return span[format_placed(program.machine, operation)]

    for address, bundle in enumerate(program.bundles):
        yield from (h.div[h.b[f"{label}:"]] for label in bundle.labels)
        operations = [render(operation) for operation in bundle.operations]
        yield h.div(class_="bundle")[h.i[address], h.p[operations or program.machine.style.nop]]
