"""A call's cycles by loop and by source line, as tables and as JSON."""

from __future__ import annotations

from typing import Any

from kc.analysis.call import Call
from kc.analysis.profile import Cycles, Part, Profile, name_loops
from kc.views.call import PART_NAMES
from kc.views.layers import layers_report
from kc.views.text import Lines, bar, columns, heading, percent
from lang.diagnostics import Span

_BAR_WIDTH = 10


def render_profile(profile: Profile) -> Lines:
    """Yield the tables of `--profile`."""
    yield from render_loop_profile(profile)
    yield from render_line_profile(profile)


def render_loop_profile(profile: Profile) -> Lines:
    """Yield a row for each loop that ran, the hottest first."""
    total = profile.cycles.total()
    yield from heading("Cycles by loop", "an outer loop's row leaves out the loops inside it")
    rows = []
    for row, name in name_loops(profile).items():
        if row.cycles.total():
            rows.append(
                (name, *format_cycles(row.cycles, total), bar(row.cycles.total() / total, _BAR_WIDTH))
            )
    rows.append(("whole call", *format_cycles(profile.cycles, total), ""))
    yield from columns(("loop", "share", "cycles", *PART_NAMES.values(), ""), rows, right=range(1, 8))


def render_line_profile(profile: Profile) -> Lines:
    """Yield a row for each line of the source that took any cycles."""
    total = profile.cycles.total()
    yield from heading("Cycles by line", "the operations of a bundle share its cycles equally")
    rows = []
    for row in profile.lines:
        text = row.span.source.line(row.span.line).strip()
        rows.append((row.span.place.removeprefix("line "), *format_cycles(row.cycles, total), text))
    yield from columns(("line", "share", "cycles", *PART_NAMES.values(), ""), rows, right=range(1, 8))


def format_cycles(cycles: Cycles, total: int) -> list[str]:
    """Return the cells of a row: its share of the total, its cycles, and those of each part."""
    parts = [f"{cycles[part]:,}" if cycles[part] else "·" for part in Part]
    return [percent(cycles.total(), total), f"{cycles.total():,}", *parts]


def profile_report(call: Call) -> dict[str, Any]:
    """Return the profile as JSON's fields."""
    profile = call.profile
    loops = [row for row in profile.loops if row.cycles.total()]
    return {
        **_parts(profile.cycles),
        "lower_bound": call.bound.cycles,
        "bound_by": call.bound.cause,
        "loops": [{**_place(row.span), "kind": row.kind.value, **_parts(row.cycles)} for row in loops],
        "lines": [{**_place(row.span), **_parts(row.cycles)} for row in profile.lines],
        **layers_report(call),
    }


def _place(span: Span) -> dict[str, Any]:
    return {"file": span.source.name, "line": span.line}


def _parts(cycles: Cycles) -> dict[str, int]:
    return {"cycles": cycles.total(), **{part.value: cycles[part] for part in Part}}
