"""Builds the calls that sweep over tensors element by element, in as few loops as their layouts allow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lang.model.calls import Call, Line, Stretch
from lang.model.graph import Operator, Shape, Tensor
from lang.model.layouts import Layouts


class View(NamedTuple):
    """Elements of a tensor's storage: the first, and the distance to the next in each dimension."""

    tensor: Tensor
    start: int
    strides: Shape


class Dimension(NamedTuple):
    """A loop, with the distance that one iteration moves in each of several views."""

    trips: int
    strides: Shape


def view_of(tensor: Tensor, layouts: Layouts, shape: Shape | None = None) -> View:
    """Return the view of a whole tensor, broadcast to `shape` if that is given."""
    layout = layouts[tensor]
    if shape is None:
        return View(tensor, layout.origin, layout.strides)
    strides = [stride if size > 1 else 0 for size, stride in zip(tensor.shape, layout.strides, strict=True)]
    return View(tensor, layout.origin, (0,) * (len(shape) - len(strides)) + tuple(strides))


def coalesce(shape: Shape, strides: Sequence[Shape], least: int) -> list[Dimension]:
    """Return loops over a shape, joined wherever every view allows. Loops of one make them up to `least`."""
    loops: list[Dimension] = []
    for count, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if count == 1:
            continue
        if loops and loops[-1].strides == tuple(count * step for step in steps):
            count *= loops.pop().trips
        loops.append(Dimension(count, steps))
    return [Dimension(1, (0,) * len(strides))] * (least - len(loops)) + loops


def sweep(operator: Operator, helper: str, shape: Shape, views: Mapping[str, View], *rest: Line) -> Call:
    """Return a call of a helper that takes `rows` and `run`, then each view, and then the rest."""
    *outer, rows, run = coalesce(shape, [view.strides for view in views.values()], least=2)
    lines: list[Line] = [{"rows": rows.trips, "run": run.trips}]
    for position, (name, view) in enumerate(views.items()):
        stretch = Stretch(view.tensor, view.start, tuple(loop.strides[position] for loop in outer))
        lines.append(
            {f"{name}_row": rows.strides[position], f"{name}_step": run.strides[position], name: stretch}
        )
    return Call(operator, helper, (*lines, *rest), tuple(loop.trips for loop in outer))
