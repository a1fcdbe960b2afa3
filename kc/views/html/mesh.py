"""A mesh that steps through the kernel cycle by cycle: one SVG layer for each cycle, over the bare grid."""

from __future__ import annotations

import math
from collections.abc import Iterator

from backend.result import LoopReport, Position, ScheduledOp
from isa.model import Grid, Machine
from kc.views.grid import direction
from kc.views.html.markup import Markup, links, stage_class, tag
from kc.views.text import clip

_WIDTH, _HEIGHT, _GAP = 148, 54, 26


def mesh(result: LoopReport, number: int, machine: Machine) -> Markup:
    grid = machine.grid
    assert grid is not None
    layers: list[list[Markup]] = [[] for _ in range(result.ii)]
    for slot in result.slots:
        layers[slot.time % result.ii] += _operation(result, number, slot, grid)
    width, height = _corner((grid.rows, grid.columns))
    picture = tag(
        "svg",
        (_pe(pe, machine.memory.bank_of(pe)) for pe in grid.pes),
        (tag("g", layer, class_="cycle" if cycle else "cycle now") for cycle, layer in enumerate(layers)),
        viewBox=f"0 0 {width} {height}",
        width=width,
    )
    controls = tag(
        "p",
        tag("button", "◀", data_step=-1, aria_label="previous cycle"),
        tag("button", "▶", data_step=1, aria_label="next cycle"),
        tag("button", "play", data_play=""),
        " cycle ",
        tag("output", "0"),
        f" of 0 to {result.ii - 1}",
    )
    return tag("div", controls, picture, class_="mesh")


def _corner(pe: Position) -> tuple[int, int]:
    return _GAP + pe[1] * (_WIDTH + _GAP), _GAP + pe[0] * (_HEIGHT + _GAP)


def _pe(pe: Position, bank: int | None) -> Markup:
    x, y = _corner(pe)
    name = f"{pe[0]},{pe[1]}" + ("" if bank is None else f" · bank {bank}")
    return tag(
        "g",
        tag("rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=6, class_="pe" if bank is None else "pe port"),
        tag("text", name, x=x + 3, y=y - 4, class_="faint"),
    )


def _operation(result: LoopReport, number: int, slot: ScheduledOp, grid: Grid) -> Iterator[Markup]:
    if slot.pe is None:
        return
    (x, y), stage = _corner(slot.pe), slot.time // result.ii
    yield tag(
        "g",
        tag("title", f"{slot.text} (stage {stage})"),
        tag("rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=6, class_=stage_class(stage)),
        tag("text", clip(f"route {slot.label}" if slot.copy else slot.label, 18), x=x + 8, y=y + 22),
        tag("text", clip(slot.text, 22), x=x + 8, y=y + 41, class_="faint"),
        **links(result, number, slot),
    )
    for down, across in {direction(grid, slot.pe, source): 0 for source in slot.sources}:
        # Opposite arrows between two PEs pass side by side.
        tip_x = x + _WIDTH * (1 + across) // 2 + (0 if across else 30 + 8 * down)
        tip_y = y + _HEIGHT * (1 + down) // 2 + (0 if down else 8 * across)
        turn = f"translate({tip_x},{tip_y}) rotate({math.degrees(math.atan2(down, across)):.0f})"
        yield tag("path", d=f"M0,0 L9,-5 V-1.5 H{_GAP} V1.5 H9 V5z", transform=turn, class_="route")
