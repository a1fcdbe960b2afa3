"""One loop's part of the page: verdict, reservation table or mesh, lifetimes and dependence graph."""

from __future__ import annotations

from collections.abc import Iterator

from htpy import Element, details, div, h2, pre, section, summary, sup, table, td, th, tr

from backend.result import LoopReport, ScheduledOp
from backend.schedule.graph import EdgeKind
from isa.model import Machine
from kc.views.costs import render_costs
from kc.views.drawing.ddg import draw_ddg
from kc.views.drawing.svg import to_svg
from kc.views.html.links import links, stage_class
from kc.views.html.mesh import render_mesh
from kc.views.pressure import render_attempts, render_pressure
from kc.views.recurrence import render_recurrences
from kc.views.reservation import reservation_columns
from kc.views.terminal import plain
from kc.views.verdict import loop_title, render_verdict


def render_loop_section(result: LoopReport, number: int, machine: Machine) -> Element:
    """Return the section for the page's loop `number`."""
    evidence = [
        *render_recurrences(result),
        *render_pressure(result.bounds, result.ii),
        *render_attempts(result.attempts, result.ii, result.method),
        *render_costs(result),
    ]
    if machine.grid:
        schedule = [
            _panel("Mapping", render_mesh(result, number, machine)),
            _panel("Reservation table", _by_pe(result, number), opened=False),
        ]
    else:
        schedule = [_panel("Reservation table", _reservations(result, number))]
    drawing = draw_ddg(result, lambda slot: links(result, number, slot))
    return section[
        h2[loop_title(result)],
        pre(class_="verdict")[plain(render_verdict(result))],
        schedule,
        _panel("Bounds and costs", pre[plain(evidence).strip("\n")]),
        _panel("Dependence graph", to_svg([drawing])),
        _panel("Lifetimes", table(class_="lifetimes")[_lifetimes(result, number)]),
    ]


def _panel(title: str, content: Element, opened: bool = True) -> Element:
    return details(open=opened)[summary[title], div(class_="wide")[content]]


def _cell(result: LoopReport, number: int, slot: ScheduledOp | None, offset: int = 0) -> Element:
    if slot is None:
        return td
    stage = slot.time // result.ii
    return td(links(result, number, slot), class_=stage_class(stage), title=slot.text)[
        sup[f"+{offset}" if offset else stage], f"({slot.label})" if slot.copy else slot.label
    ]


def _table(names: list[str], rows: list[list[Element]]) -> Element:
    return table(class_="reservations")[
        tr[th["cycle"], [th[name] for name in names]],
        [tr[th[cycle], row] for cycle, row in enumerate(rows)],
    ]


def _reservations(result: LoopReport, number: int) -> Element:
    columns = reservation_columns(result.slots, result.ii, result.graph.units)
    rows = [
        [_cell(result, number, result.slots[held[0]], held[2]) if held else td for held in row]
        for row in zip(*(holders for _, holders in columns), strict=True)
    ]
    return _table([name for name, _ in columns], rows)


def _by_pe(result: LoopReport, number: int) -> Element:
    """Return a mesh's reservation table, with a column for each PE that has work."""
    placed = {(slot.pe, slot.time % result.ii): slot for slot in result.slots if slot.pe}
    pes = sorted({pe for pe, _ in placed})
    rows = [[_cell(result, number, placed.get((pe, cycle))) for pe in pes] for cycle in range(result.ii)]
    return _table([f"PE {row},{column}" for row, column in pes], rows)


def _lifetimes(result: LoopReport, number: int) -> Iterator[Element]:
    """Yield a bar from each value's issue to its last read. One longer than II outlives its register."""
    slots = {slot.node: slot for slot in result.slots if slot.node is not None}
    last_read: dict[int, int] = {}
    for edge in result.graph.edges:
        if edge.kind is EdgeKind.TRUE and edge.source in slots and edge.sink in slots:
            read = slots[edge.sink].time + edge.distance * result.ii
            last_read[edge.source] = max(read, last_read.get(edge.source, 0))
    end = max(last_read.values(), default=0) + 1
    stripes = f"background-size:{100 * result.ii / end:.3f}% 100%"
    for node in sorted(last_read, key=lambda node: slots[node].time):
        slot, length = slots[node], last_read[node] - slots[node].time
        place = f"margin-left:{100 * slot.time / end:.2f}%;width:{100 * length / end:.2f}%"
        bar = div(class_=stage_class(slot.time // result.ii), style=place)[length]
        yield tr(links(result, number, slot))[th[slot.label], td(style=stripes)[bar]]
