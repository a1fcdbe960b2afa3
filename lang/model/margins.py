"""Puts a network's calls in order, with those that fill a margin before the first layer that reads it."""

from __future__ import annotations

from collections.abc import Iterator

from lang.model.calls import Call, Setting
from lang.model.graph import Graph, Operator, Tensor
from lang.model.layouts import NO_MARGINS, Layout, Layouts, needed_margins
from lang.model.memory import Buffer, MemoryPlan
from lang.model.operators import translate
from lang.model.sweeps import View, sweep


def calls_with_margins(graph: Graph, layouts: Layouts, memory: MemoryPlan) -> list[Call]:
    """Return every call. A margin that an earlier tensor has left in the buffer is not filled again."""
    calls: list[Call] = []
    filled: dict[
        Buffer | Tensor, tuple[Layout, int]
    ] = {}  # the margins that each buffer has, and their value
    for operator in graph.operators:
        source, output = operator.input(0), operator.output
        wanted = layouts[source], source.zero
        if needed_margins(operator) != NO_MARGINS and filled.get(memory.homes[source]) != wanted:
            calls += _fill_margins(operator, source, layouts[source])
            filled[memory.homes[source]] = wanted
        calls += translate(operator, layouts)
        home = memory.homes[output]
        if home in filled and filled[home][0] != layouts[output]:
            del filled[home]
    return calls


def _fill_margins(operator: Operator, tensor: Tensor, layout: Layout) -> Iterator[Call]:
    batch, height, width, channels = layout.shape
    image, row, _, _ = layout.strides
    run = width * channels
    head = layout.origin
    end = head + (height - 1) * row + run  # of the last row
    # Each part is some runs of one length: the first one's start, their number, their distance, their length.
    parts = [(head + run, height - 1, row, row - run)]
    if head == image - end:
        parts.append((0, 2, end, head))
    else:
        parts += [(0, 1, 0, head), (end, 1, 0, image - end)]
    for start, count, distance, length in parts:
        if count and length:
            view = View(tensor, start, (image, distance, 1))
            yield sweep(
                operator, "fill", (batch, count, length), {"y": view}, {"value": Setting(tensor.zero)}
            )
