"""The modulo reservation table: a row for each cycle of the kernel, a column for each instance of a unit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rich.text import Text

from backend.result import ScheduledOp
from kc.views.terminal import WIDTH
from kc.views.text import FAINT, Lines, fit, heading, squeeze, stage_style

_NARROWEST, _WIDEST = 11, 28  # characters in a column
_GUTTER = len("  cycle ")

Holder = tuple[int, str, int]  # a slot's position among the slots, its unit, and the cycles since its issue
Column = tuple[str, list[Holder | None]]


def reservation_columns(slots: Sequence[ScheduledOp], ii: int, units: Mapping[str, int]) -> list[Column]:
    """Return a column for each instance of a unit in use: its name, and its holder in each cycle."""
    holders: dict[str, list[list[Holder]]] = defaultdict(lambda: [[] for _ in range(ii)])
    for number, slot in sorted(enumerate(slots), key=lambda pair: pair[1].time):
        for unit, offset in slot.units:
            holders[unit][(slot.time + offset) % ii].append((number, unit, offset))
    table: list[Column] = []
    for unit, instances in units.items():
        if unit not in holders:
            continue
        for k in range(instances):
            name = f"{unit} {k}" if instances > 1 else unit
            table.append((name, [row[k] if k < len(row) else None for row in holders[unit]]))
    return table


def render_reservations(slots: Sequence[ScheduledOp], ii: int, units: Mapping[str, int]) -> Lines:
    """Yield the table, in several parts if it is too wide for one."""
    table = reservation_columns(slots, ii, units)
    if not table:
        return
    yield from heading(
        "Reservation table", "each operation follows its stage; +k is its use k cycles after issue"
    )
    room = WIDTH - _GUTTER - 1
    parts = math.ceil(len(table) / (room // (_NARROWEST + 1)))
    each = math.ceil(len(table) / parts)
    for start in range(0, len(table), each):
        yield from _render_columns(slots, ii, table[start : start + each], room)


def _render_columns(slots: Sequence[ScheduledOp], ii: int, table: list[Column], room: int) -> Lines:
    cells = [[_cell(slots, ii, holder) for holder in holders] for _, holders in table]
    widths = [
        min(_WIDEST, max(len(name) + 2, *(len(words) + 1 for words, _ in column)))
        for (name, _), column in zip(table, cells, strict=True)
    ]
    while sum(widths) + len(widths) > room:
        widths[widths.index(max(widths))] -= 1
    names = (fit(f" {name} ", width).rstrip() + " " for (name, _), width in zip(table, widths, strict=True))
    top = "┬".join(name[:width].ljust(width, "─") for name, width in zip(names, widths, strict=True))
    yield Text(f"  cycle ┌{top}┐", FAINT)
    for cycle in range(ii):
        line = Text().append(f"{cycle:>{_GUTTER - 1}} │", FAINT)
        for column, width in zip(cells, widths, strict=True):
            words, style = column[cycle]
            line.append(fit(squeeze(words, width), width), style).append("│", FAINT)
        yield line
    yield Text(f"{'':{_GUTTER}}└{'┴'.join('─' * width for width in widths)}┘", FAINT)


def _cell(slots: Sequence[ScheduledOp], ii: int, holder: Holder | None) -> tuple[str, str]:
    """Return a cell's text and its style."""
    if holder is None:
        return " ·", FAINT
    number, unit, offset = holder
    slot = slots[number]
    stage = slot.time // ii
    if slot.units[0] != (unit, offset):  # its label already stands where it issues
        mark = f"+{offset}" if offset else stage
        return f" {mark} {slot.label.partition(' ')[0]}", f"{FAINT} {stage_style(stage)}"
    return f" {stage} {slot.label}", stage_style(stage)
