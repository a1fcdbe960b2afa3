"""The page's profile: the call's figures, its cycles by loop, and a bar beside each line of the source."""

from __future__ import annotations

from collections.abc import Sequence

from htpy import Element, div, h2, pre, section, span, table, td, th, tr

from kc.analysis.advice import Advice
from kc.analysis.call import Call
from kc.analysis.profile import Cycles, LineProfile, Part, Profile
from kc.views.call import PART_NAMES, render_call, render_explanation
from kc.views.profile import format_cycles, name_loops
from kc.views.summary import render_advice
from kc.views.terminal import plain


def render_call_section(call: Call, advice: Sequence[Advice]) -> Element:
    """Return the section that says how fast the call is, and where its cycles go."""
    facts = [*render_call(call), *render_explanation(call), *render_advice(advice, call)]
    header = tr[
        th["loop"], th["share"], th["cycles"], [th(class_=part.value)[PART_NAMES[part]] for part in Part]
    ]
    rows = []
    for row, name in name_loops(call.profile).items():
        figures = [td[figure] for figure in format_cycles(row.cycles, call.cycles)]
        rows.append(tr[td[name], figures, td[_bar(row.cycles, call.cycles)]])
    return section[
        h2["One call"],
        pre(class_="verdict")[plain(facts)],
        div(class_="wide")[table(class_="profile")[header, rows]],
    ]


def render_line_cycles(row: LineProfile | None, profile: Profile) -> Element:
    """Return the margin of a source line: its cycles, and a bar that the hottest line would fill."""
    if row is None:
        return span(class_="cycles")
    hottest = max(line.cycles.total() for line in profile.lines)
    parts = ", ".join(f"{PART_NAMES[part]} {row.cycles[part]:,}" for part in Part if row.cycles[part])
    return span(class_="cycles", title=parts)[f"{row.cycles.total():,}", _bar(row.cycles, hottest)]


def _bar(cycles: Cycles, full: int) -> Element:
    widths = {part: 100 * cycles[part] / full for part in Part if cycles[part]}
    return span(class_="parts")[
        [span(class_=part.value, style=f"width:{width:.1f}%") for part, width in widths.items()]
    ]
