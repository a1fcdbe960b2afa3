"""A mesh that steps through the kernel cycle by cycle: one SVG layer for each cycle, over the bare grid."""

from __future__ import annotations

import math
from collections.abc import Iterator

from htpy import Element, button, div, g, output, p, path, rect, svg, text, title

from backend.result import LoopReport, Position, ScheduledOp
from isa.model import Grid, Machine
from kc.views.grid import direction
from kc.views.html.links import links, stage_class
from kc.views.text import clip

_WIDTH, _HEIGHT, _GAP = 148, 54, 26  # of a PE's box, in pixels


def render_mesh(result: LoopReport, number: int, machine: Machine) -> Element:
    """Return the picture, with the buttons that step through it."""
    grid = machine.grid
    assert grid is not None
    layers: list[list[Element]] = [[] for _ in range(result.ii)]
    for slot in result.slots:
        layers[slot.time % result.ii] += _operation(result, number, slot, grid)
    width, height = _corner((grid.rows, grid.columns))
    picture = svg(viewBox=f"0 0 {width} {height}", width=width)[
        [_pe(pe, machine.memory.bank_of(pe)) for pe in grid.pes],
        [g(class_="cycle" if cycle else "cycle now")[layer] for cycle, layer in enumerate(layers)],
    ]
    controls = p[
        button(data_step=-1, aria_label="previous cycle")["◀"],
        button(data_step=1, aria_label="next cycle")["▶"],
        button(data_play=True)["play"],
        " cycle ",
        output[0],
        f" of 0 to {result.ii - 1}",
    ]
    return div(class_="mesh")[controls, picture]


def _corner(pe: Position) -> tuple[int, int]:
    """Return the top left corner of a PE's box."""
    return _GAP + pe[1] * (_WIDTH + _GAP), _GAP + pe[0] * (_HEIGHT + _GAP)


def _pe(pe: Position, bank: int | None) -> Element:
    x, y = _corner(pe)
    name = f"{pe[0]},{pe[1]}" + ("" if bank is None else f" · bank {bank}")
    return g[
        rect(x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=6, class_="pe" if bank is None else "pe port"),
        text(x=x + 3, y=y - 4, class_="faint")[name],
    ]


def _operation(result: LoopReport, number: int, slot: ScheduledOp, grid: Grid) -> Iterator[Element]:
    """Yield an operation's box, and an arrow from each neighbour that it reads."""
    if slot.pe is None:
        return
    x, y = _corner(slot.pe)
    stage = slot.time // result.ii
    yield g(links(result, number, slot))[
        title[f"{slot.text} (stage {stage})"],
        rect(x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=6, class_=stage_class(stage)),
        text(x=x + 8, y=y + 22)[clip(f"route {slot.label}" if slot.copy else slot.label, 18)],
        text(x=x + 8, y=y + 41, class_="faint")[clip(slot.text, 22)],
    ]
    for down, across in dict.fromkeys(direction(grid, slot.pe, source) for source in slot.sources):
        # Opposite arrows between two PEs pass side by side.
        tip_x = x + _WIDTH * (1 + across) // 2 + (0 if across else 30 + 8 * down)
        tip_y = y + _HEIGHT * (1 + down) // 2 + (0 if down else 8 * across)
        turn = f"translate({tip_x},{tip_y}) rotate({math.degrees(math.atan2(down, across)):.0f})"
        yield path(d=f"M0,0 L9,-5 V-1.5 H{_GAP} V1.5 H9 V5z", transform=turn, class_="route")
