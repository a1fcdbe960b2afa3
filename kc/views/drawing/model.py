"""A graph to draw: boxes in rows, and the lines between them."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import field, frozen

STAGE_FILLS = ("#cfeff5", "#d5f0d0", "#f3efcf", "#f1d6f0", "#d6defa", "#fad7d2")

Attributes = Mapping[str, str | int | None]


@frozen
class Box:
    """A node. Boxes of one `rank` share a row, and lower ranks stand higher."""

    label: str
    rank: int
    fill: str = "#ffffff"
    column: int | None = None  # given for every box of a graph that has a geometry, such as a mesh
    attributes: Attributes = field(factory=dict)  # of its SVG element


@frozen
class Line:
    """An edge between two boxes, which are known by their positions in the drawing."""

    source: int
    sink: int
    label: str = ""
    dashed: bool = False
    critical: bool = False
    loop_carried: bool = False  # in DOT, it has no say in the rows


@frozen
class Drawing:
    """One titled graph."""

    title: str
    boxes: tuple[Box, ...]
    lines: tuple[Line, ...]
    directed: bool = True
    axis: str = ""  # what the ranks measure, if they are worth showing
