"""One loop's part of the page: verdict, reservation table or mesh, lifetimes and dependence graph."""

from __future__ import annotations

from collections.abc import Iterator

from backend.result import LoopReport, ScheduledOp
from backend.schedule.graph import EdgeKind
from isa.model import Machine
from kc.views.costs import costs
from kc.views.drawing import to_svg
from kc.views.graphs import ddg
from kc.views.html.markup import Markup, links, spelled, stage_class, tag
from kc.views.html.mesh import mesh
from kc.views.pressure import attempts, pressure
from kc.views.recurrence import recurrences
from kc.views.reservation import reservation_columns
from kc.views.terminal import plain
from kc.views.verdict import loop_title, verdict


def loop_section(result: LoopReport, number: int, machine: Machine) -> Markup:
    evidence = [
        *recurrences(result),
        *pressure(result.bounds, result.ii),
        *attempts(result.attempts, result.ii, result.method),
        *costs(result),
    ]
    drawing = ddg(result, lambda slot: spelled(links(result, number, slot)))
    return tag(
        "section",
        tag("h2", loop_title(result)),
        tag("pre", plain(verdict(result)), class_="verdict"),
        _panel("Mapping", mesh(result, number, machine))
        if machine.grid
        else _panel("Reservation table", _reservations(result, number)),
        _panel("Reservation table", _by_pe(result, number), opened=False) if machine.grid else "",
        _panel("Bounds and costs", tag("pre", plain(evidence).strip("\n"))),
        _panel("Dependence graph", Markup(to_svg([drawing]))),
        _panel("Lifetimes", tag("table", _lifetimes(result, number), class_="lifetimes")),
    )


def _panel(title: str, content: Markup, opened: bool = True) -> Markup:
    return tag(
        "details", tag("summary", title), tag("div", content, class_="wide"), open="" if opened else None
    )


def _cell(result: LoopReport, number: int, slot: ScheduledOp | None, offset: int = 0) -> Markup:
    if slot is None:
        return tag("td")
    stage = slot.time // result.ii
    words = tag("sup", f"+{offset}" if offset else str(stage)), f"({slot.label})" if slot.copy else slot.label
    return tag("td", words, class_=stage_class(stage), title=slot.text, **links(result, number, slot))


def _table(names: list[str], rows: list[list[Markup]]) -> Markup:
    return tag(
        "table",
        tag("tr", (tag("th", name) for name in ["cycle", *names])),
        (tag("tr", tag("th", str(cycle)), row) for cycle, row in enumerate(rows)),
        class_="reservations",
    )


def _reservations(result: LoopReport, number: int) -> Markup:
    columns = reservation_columns(result.slots, result.ii, result.graph.units)
    rows = [
        [_cell(result, number, result.slots[held[0]], held[2]) if held else tag("td") for held in row]
        for row in zip(*(holders for _, holders in columns), strict=True)
    ]
    return _table([name for name, _ in columns], rows)


def _by_pe(result: LoopReport, number: int) -> Markup:
    placed = {(slot.pe, slot.time % result.ii): slot for slot in result.slots if slot.pe}
    pes = sorted({pe for pe, _ in placed})
    rows = [[_cell(result, number, placed.get((pe, cycle))) for pe in pes] for cycle in range(result.ii)]
    return _table([f"PE {row},{column}" for row, column in pes], rows)


def _lifetimes(result: LoopReport, number: int) -> Iterator[Markup]:
    """A bar from each value's issue to its last read. One longer than a stage outlives its register."""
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
        bar = tag("div", str(length), class_=stage_class(slot.time // result.ii), style=place)
        yield tag("tr", tag("th", slot.label), tag("td", bar, style=stripes), **links(result, number, slot))
