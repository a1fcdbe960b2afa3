"""A loop's dependence graph, and its critical recurrence as a table beside a drawing of that cycle alone."""

from __future__ import annotations

from htpy import Element, button, div, h3, p, small, span, table, td, th, tr

from backend.schedule.bounds import Recurrence
from kc.analysis.loops import critical_recurrence
from kc.views.drawing.ddg import draw_ddg, draw_recurrence
from kc.views.drawing.svg import to_untitled_svg
from kc.views.html.key import render_key
from kc.views.html.links import PageLoop
from kc.views.html.prose import render_prose
from kc.views.recurrence import describe_cycle, describe_dependence, recurrence_title, render_splitting


def render_graph(loop: PageLoop) -> list[Element]:
    """Return the whole graph, with the controls that zoom it."""
    report = loop.report
    controls = div(class_="tools")[
        button(data_zoom="out", aria_label="zoom out")["\N{MINUS SIGN}"],
        button(data_zoom="in", aria_label="zoom in")["+"],
        button(data_zoom="fit")["fit"],
        button(data_zoom="actual")["100%"],
        span(class_="faint")["A chosen operation shows all its edges."],
    ]
    scheduled = {slot.node for slot in report.slots}
    key = render_key(
        loop,
        [span(class_="stroke"), " value"],
        [span(class_="stroke dashed"), " order"],
        [span(class_="stroke critical"), " critical recurrence"] if critical_recurrence(report) else None,
        "(delay, distance), if not (1,0)",
        "white needs no instruction" if not scheduled.issuperset(range(len(report.graph.nodes))) else None,
    )
    picture = to_untitled_svg(draw_ddg(report, loop.link))
    return [controls, div(class_="scroll graph zoomable", data_group="dependence graph")[picture], key]


def render_recurrence(loop: PageLoop) -> Element:
    """Return the critical recurrence, and what splitting did to it."""
    report = loop.report
    splitting = render_prose(render_splitting(report))
    cycle = critical_recurrence(report)
    if cycle is None:
        words = "No recurrence limits this loop: none takes more than a cycle to advance an iteration."
        return div(class_="scroll text")[p[words], splitting]
    return div(class_="scroll text")[
        h3[recurrence_title(report), " ", small[describe_cycle(cycle, report.bounds.rec_mii)]],
        div(class_="recurrence")[
            div(class_="wide", data_group="recurrence")[_table(loop, cycle)],
            div(class_="wide graph")[to_untitled_svg(draw_recurrence(report, loop.link))],
        ],
        splitting,
    ]


def _table(loop: PageLoop, cycle: Recurrence) -> Element:
    """Return a row for each edge: its source, and how the next row's operation depends on that."""
    graph = loop.report.graph
    slots = {slot.node: slot for slot in loop.report.slots}
    rows = [tr[th["operation"], th["the next one's dependence"], th["delay"], th["distance"]]]
    for edge in cycle.edges:
        slot = slots.get(edge.source)
        dependence = describe_dependence(graph, edge) + ("" if edge.proven else ", assumed")
        cells = [
            td(class_=loop.stage_class(slot) if slot else None)[graph.nodes[edge.source].label],
            td[dependence],
            td(class_="figure")[edge.delay],
            td(class_="figure")[edge.distance],
        ]
        rows.append(tr(loop.link(slot) if slot else {})[cells])
    return table(class_="plain")[rows]
