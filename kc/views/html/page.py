"""The whole page: the source and assembly on one side, and each loop's evidence on the other."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.resources import files
from itertools import groupby

from pygments.token import STANDARD_TYPES

from asm.printer import format_operation, format_placed
from asm.program import Operation
from backend.driver import Compilation
from backend.result import GeneratedCode
from kc.lexer import KernelLexer
from kc.measurement import Measurement
from kc.views.html.loop import loop_section
from kc.views.html.markup import Markup, links, stage_class, tag
from kc.views.placement import placement
from kc.views.summary import totals
from kc.views.terminal import plain
from lang.diagnostics import Source


def page(compilation: Compilation, measurement: Measurement | None) -> str:
    machine, generated = compilation.machine, compilation.generated
    title = f"{generated.program.signature.name} on {machine.name}"
    whole = [*placement(generated), *totals(compilation, measurement)]
    head = tag(
        "head",
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", _resource("page.css")),
    )
    aside = tag(
        "aside",
        tag("h2", "Source"),
        tag("div", _source(compilation.code.span.source), class_="code", id="source"),
        tag("h2", "Assembly"),
        tag("div", _assembly(generated), class_="code", id="assembly"),
    )
    main = tag(
        "main",
        tag("h1", title),
        tag("p", "Point at an operation or a source line to see it everywhere. Colours are stages."),
        (loop_section(result, number, machine) for number, result in enumerate(generated.loops)),
        tag("section", tag("h2", "Whole kernel"), tag("pre", plain(whole).strip("\n"))),
    )
    body = tag("body", main, aside, tag("script", _resource("page.js")))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _resource(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _source(source: Source) -> Iterator[Markup]:
    lexer = KernelLexer(stripnl=False, ensurenl=False)
    for number, line in enumerate(source.text.rstrip("\n").split("\n"), 1):
        runs = groupby(lexer.get_tokens(line), lambda token: STANDARD_TYPES[token[0]][:1])
        words = (tag("span", (text for _, text in run), class_=kind) for kind, run in runs)
        yield tag("div", tag("i", str(number)), words, data_line=number)


def _assembly(generated: GeneratedCode) -> Iterator[Markup]:
    program = generated.program
    slots: dict[object, dict[str, object]] = {
        (slot.span and slot.span.line, slot.time // result.ii, slot.pe, slot.text): links(
            result, number, slot
        )
        for number, result in enumerate(generated.loops)
        for slot in result.slots
    }

    def shown(operation: Operation) -> Markup:
        text = format_operation(program.machine, operation)
        placed = format_placed(program.machine, operation)
        linked = slots.get(
            (operation.line, operation.stage, operation.pe, text), {"data_line": operation.line}
        )
        return tag(
            "span", placed, class_=stage_class(operation.stage), title=operation.note or None, **linked
        )

    for address, bundle in enumerate(program.bundles):
        yield from (tag("div", tag("b", f"{label}:")) for label in bundle.labels)
        operations = [shown(operation) for operation in bundle.operations]
        yield tag(
            "div", tag("i", str(address)), tag("p", operations or program.machine.style.nop), class_="bundle"
        )
