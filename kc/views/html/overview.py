"""The first screen: how fast a call is and why, and the lists that lead to each loop."""

from __future__ import annotations

from collections.abc import Sequence

from htpy import (
    Element,
    b,
    button,
    details,
    div,
    h2,
    h3,
    nav,
    section,
    small,
    span,
    summary,
)

from backend.driver import Compilation
from kc.analysis.advice import Advice
from kc.analysis.call import Call
from kc.analysis.profile import total_cycles
from kc.views.call import render_call, render_explanation
from kc.views.html.bars import render_bar
from kc.views.html.layers import render_layer_entries, render_layer_table
from kc.views.html.links import WHOLE_CALL, Links, PageLoop
from kc.views.html.profile import render_loop_table
from kc.views.html.prose import render_prose
from kc.views.placement import render_placement
from kc.views.summary import render_advice, render_totals, render_unscheduled
from kc.views.text import count, percent, printable
from kc.views.verdict import loop_header

MINOR_SHARE = 0.01  # of the call, below which a loop is folded away in the list


def render_overview(compilation: Compilation, call: Call, advice: Sequence[Advice], links: Links) -> Element:
    """Return the part of the page about the whole call."""
    facts = [*render_call(call), *render_explanation(call), *render_advice(advice, call)]
    return section(data_view=WHOLE_CALL)[
        div(class_="scroll text")[
            h2["The whole call"],
            render_prose([*facts, *render_unscheduled(compilation)]),
            render_layer_table(call),
            render_loop_table(call.profile.loops, call, links) if len(call.profile.loops) > 1 else None,
            h3["Whole kernel"],
            render_prose([*render_totals(compilation, call), *render_placement(compilation.generated)]),
        ]
    ]


def render_loop_list(call: Call, links: Links) -> Element:
    """Return the list that is always in sight: the whole call, any layers, and the loops by their share."""
    major = [loop for loop in links.loops if loop.cycles >= MINOR_SHARE * call.cycles] or links.loops[:1]
    minor = links.loops[len(major) :]
    why = f"under {MINOR_SHARE:.0%}" if any(loop.cycles for loop in minor) else "not run"
    whole = button(data_show=WHOLE_CALL)[
        b["Whole call"], span[f"{call.cycles:,}"], render_bar(call.profile.cycles, call.cycles)
    ]
    folded = details[
        summary[f"{count(len(minor), 'loop')} {why}"],
        [_entry(loop, call) for loop in minor],
    ]
    layers = render_layer_entries(call)
    return nav(aria_label="parts of the call")[
        whole,
        [h3["Layers"], layers, h3["Loops"]] if layers else None,
        [_entry(loop, call) for loop in major],
        folded if minor else None,
    ]


def _entry(loop: PageLoop, call: Call) -> Element:
    info = loop.report.loop.info
    cycles = total_cycles(row for row in call.profile.loops if row.report and row.report.loop.info is info)
    return button(data_show=loop.number)[
        b[printable(loop.name)],
        span[percent(loop.cycles, call.cycles) if loop.cycles else "not run"],
        small[f"II {loop.report.ii} · {printable(loop_header(info.span))}"],
        render_bar(cycles, call.cycles),
    ]
