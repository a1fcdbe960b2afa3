"""A table of loops' cycles, in which each row leads to its loop."""

from __future__ import annotations

from collections.abc import Sequence

from htpy import Element, button, div, h3, small, table, td, th, tr

from kc.analysis.call import Call
from kc.analysis.profile import LoopProfile, Part, name_loops
from kc.views.call import PART_NAMES
from kc.views.html.bars import render_bar
from kc.views.html.links import Links
from kc.views.profile import format_cycles


def render_loop_table(loops: Sequence[LoopProfile], call: Call, links: Links) -> list[Element]:
    """Return a row for each of these loops that ran."""
    parts = [th(class_=f"figure {part.value}")[PART_NAMES[part]] for part in Part]
    rows = [tr[th["loop"], th, th(class_="figure")["share"], th(class_="figure")["cycles"], parts]]
    for row, name in name_loops(call.profile).items():
        if row.cycles.total() and row in loops:
            figures = [td(class_="figure")[figure] for figure in format_cycles(row.cycles, call.cycles)]
            rows.append(tr[td[_link(row, name, links)], td[render_bar(row.cycles, call.cycles)], figures])
    return [
        h3["Cycles by loop ", small["an outer loop's row leaves out the loops inside it"]],
        div(class_="wide")[table(class_="plain profile")[rows]],
    ]


def _link(row: LoopProfile, name: str, links: Links) -> Element:
    """Return a button that leads to a row's schedule or, if it has none, to its line."""
    if row.report:
        return button(class_="link", data_show=links.loop_of[row.report.loop.info].number)[name]
    return button(class_="link", data_pin=links.line_key(row.span))[name]
