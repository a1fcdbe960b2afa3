"""A mesh that steps through the kernel cycle by cycle: one layer for each cycle, over the bare grid.

The cells are HTML, so that their text keeps its size and wraps, however many there are.
"""

from __future__ import annotations

import re

from htpy import Element, Node, b, button, div, i, input, output, small, span

from backend.result import Position, ScheduledOp
from isa.model import Grid, Machine
from kc.views.grid import ARROWS, busy_window, direction
from kc.views.html.key import render_key
from kc.views.html.links import PageLoop, is_route

_SIDES = {-1: "before", 0: "level", 1: "after"}
_SPACE_IN_SUBSCRIPT = re.compile(r" (?=[^\[]*\])")


def render_mesh(loop: PageLoop, machine: Machine) -> list[Element]:
    """Return the picture, with the controls that step through it."""
    grid, report = machine.grid, loop.report
    assert grid is not None
    rows, columns = busy_window(grid, [slot.pe for slot in report.slots if slot.pe])
    corner = rows[0], columns[0]
    layers: list[list[Element]] = [[] for _ in range(report.ii)]
    for slot in report.slots:
        layers[slot.time % report.ii].append(_operation(loop, slot, grid, corner))
    picture = div(class_="mesh", style=f"--columns:{len(columns)}")[
        [_idle((row, column), machine, corner) for row in rows for column in columns],
        [div(class_="cycle", hidden=cycle > 0)[layer] for cycle, layer in enumerate(layers)],
    ]
    cropped = len(rows) * len(columns) < len(grid.pes)
    key = render_key(
        loop,
        "an arrow brings an operand",
        [span(class_="swatch route")["v"], " routes v"],
        "the PEs that are left out have no work" if cropped else None,
    )
    return [_controls(report.ii), div(class_="scroll", data_group="mesh")[picture], key]


def _controls(ii: int) -> Element:
    if ii == 1:
        return div(class_="tools")["At an II of 1, every PE does the same in every cycle."]
    return div(class_="tools")[
        button(data_step=-1, aria_label="previous cycle")["◀"],
        button(data_step=1, aria_label="next cycle")["▶"],
        button(data_play=True)["play"],
        input(type="range", min=0, max=ii - 1, value=0, aria_label="cycle", autocomplete="off"),
        span["cycle ", output[0], f" of 0 to {ii - 1}"],
    ]


def _place(pe: Position, corner: Position) -> str:
    return f"grid-area:{pe[0] - corner[0] + 1}/{pe[1] - corner[1] + 1}"


def _idle(pe: Position, machine: Machine, corner: Position) -> Element:
    bank = machine.memory.bank_of(pe)
    name = f"{pe[0]},{pe[1]}" + ("" if bank is None else f" bank {bank}")
    return div(class_="pe", style=_place(pe, corner))[small[name]]


def _operation(loop: PageLoop, slot: ScheduledOp, grid: Grid, corner: Position) -> Element:
    """Return an operation's cell, with an arrow from each neighbour that it reads."""
    assert slot.pe is not None
    arrows = []
    for down, across in dict.fromkeys(direction(grid, slot.pe, source) for source in slot.sources):
        if down or across:
            arrows.append(i(class_=f"row-{_SIDES[down]} column-{_SIDES[across]}")[ARROWS[down, across]])
    label = _SPACE_IN_SUBSCRIPT.sub("", slot.label)  # so that a narrow cell breaks between operands
    mnemonic, _, subject = label.partition(" ")
    words: Node = label if is_route(slot) else [b[mnemonic], " ", subject]
    classes = {loop.stage_class(slot): True, "route": is_route(slot)}
    return div(loop.link(slot), class_=classes, style=_place(slot.pe, corner))[
        span[words, small[slot.text]], arrows
    ]
