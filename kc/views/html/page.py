"""The whole page: the list of loops, the chosen loop or the whole call, the source and the assembly."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.resources import files

import htpy as h
from markupsafe import Markup

from backend.driver import Compilation
from kc.analysis.advice import Advice
from kc.analysis.call import Call
from kc.flags import format_flags
from kc.views.html.assembly import render_assembly
from kc.views.html.layers import render_layer_views
from kc.views.html.links import Links
from kc.views.html.loop import render_loop
from kc.views.html.overview import render_loop_list, render_overview
from kc.views.html.source import render_sources
from kc.views.text import count

_SCRIPTS = ("views.js", "marks.js", "keyboard.js", "start.js")
_HINT = "Point at an instruction, an operation or a line to see it everywhere. A click, or Enter, pins it."


def render_page(compilation: Compilation, call: Call, advice: Sequence[Advice] = ()) -> str:
    """Return the page as one file, with its style and scripts inside it."""
    machine, program = compilation.machine, compilation.generated.program
    title = f"{program.signature.name} on {machine.name}"
    links = Links(compilation, call.profile)
    head = h.head[
        h.meta(charset="utf-8"),
        h.meta(name="viewport", content="width=device-width, initial-scale=1"),
        h.title[title],
        h.style[_resource("page.css"), _resource("views.css")],
    ]
    main = h.main[
        render_overview(compilation, call, advice, links),
        render_layer_views(call, links),
        [render_loop(loop, machine, call.cycles) for loop in links.loops],
    ]
    loops = h.script(type="application/json", id="loops")[_as_script_data(links.describe_loops())]
    status = h.footer[
        h.div(id="status", role="status", data_hint=_HINT)[_HINT],
        h.button(id="release", hidden=True)["unpin"],
    ]
    body = h.body[
        _render_header(title, compilation, call),
        render_loop_list(call, links),
        main,
        _render_code(compilation, call, links),
        status,
        loops,
        h.script[Markup('"use strict";\n'), [_resource(name) for name in _SCRIPTS]],
    ]
    return f"{h.html(lang='en')[head, body]}\n"


def _render_header(title: str, compilation: Compilation, call: Call) -> h.Element:
    cycles = f"{'' if call.measured else 'about '}{count(call.cycles, 'cycle')} a call"
    return h.header[h.h1[title], h.b[cycles], h.small[" ".join(format_flags(compilation.options))]]


def _render_code(compilation: Compilation, call: Call, links: Links) -> h.Element:
    """Return the two panes that stay in reach. On a narrow screen, their titles choose between them."""
    assembly = list(render_assembly(compilation.generated.program, links))
    source = list(render_sources(call, links))
    margin = f"--figures:{len(f'{call.cycles:,}') + (1 if call.network else 0)}ch"
    return h.aside(data_open="source")[
        h.button(data_pane="source")["Source ", h.small["with each line's cycles"]],
        h.div(class_="scroll", id="source", data_group="source", style=margin)[source],
        h.button(data_pane="assembly")["Assembly"],
        h.div(class_="scroll", id="assembly", data_group="assembly")[assembly],
    ]


def _resource(name: str) -> Markup:
    """Return one of kc's own files, which is trusted and so is not escaped."""
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _as_script_data(data: object) -> Markup:
    """Return JSON in which nothing of the user's can end the element that holds it."""
    return Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
