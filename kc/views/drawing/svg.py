"""Writes drawings as SVG, with no need of another program."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from htpy import Element, g, path, rect, svg, text, title

from kc.views.drawing.layout import ROW_PITCH, GraphLayout, Point, lay_out
from kc.views.drawing.model import Box, Drawing, Line
from kc.views.text import clip, printable

# Sizes, in pixels.
_BOX_HEIGHT = 26
_MARGIN = 60
_CHARACTER_WIDTH = 7.3
_PADDING = 18  # beside a label, on both sides together
_BULGE = 34  # of a line that goes round a box

_LONGEST_LABEL = 24  # characters. The tooltip has the rest.
_ARROWHEAD = "M0,0 L-8,-3.5 L-8,3.5z"


def to_svg(drawings: list[Drawing]) -> Element:
    """Return one picture, with the drawings one under another."""
    parts = []
    width, top = 1.0, 0.0
    for drawing in drawings:
        widths = [_CHARACTER_WIDTH * min(len(box.label), _LONGEST_LABEL) + _PADDING for box in drawing.boxes]
        layout = lay_out(drawing, widths)
        parts += [
            text(x=8, y=round(top + 18), font_weight="bold")[printable(drawing.title)],
            g(transform=f"translate({_MARGIN},{top + _MARGIN:.0f})")[
                [
                    _line(line, _route(drawing, line, layout, widths), drawing.directed)
                    for line in drawing.lines
                ],
                list(map(_box, drawing.boxes, layout.centres, widths)),
            ],
        ]
        rights = [x + box_width / 2 for (x, _), box_width in zip(layout.centres, widths, strict=True)]
        for bends in layout.bends.values():
            rights += [x for x, _ in bends]
        # The right margin is doubled, since the lines that lead back up have their labels there.
        width = max(
            width, max(rights, default=0) + 3 * _MARGIN, _CHARACTER_WIDTH * len(drawing.title) + _PADDING
        )
        top += max((y for _, y in layout.centres), default=0) + 2 * _MARGIN
    return svg(
        xmlns="http://www.w3.org/2000/svg",
        width=round(width),
        height=round(top),
        viewBox=f"0 0 {width:.0f} {top:.0f}",
        font_family="monospace",
        font_size=12,
    )[rect(width="100%", height="100%", fill="#fff"), parts]


def _box(box: Box, centre: Point, width: float) -> Element:
    x, y = centre
    left, top = round(x - width / 2), round(y - _BOX_HEIGHT / 2)
    return g(box.attributes)[
        title[printable(box.label)],
        rect(x=left, y=top, width=round(width), height=_BOX_HEIGHT, rx=6, fill=box.fill, stroke="#667"),
        text(x=round(x), y=round(y + 4), text_anchor="middle")[clip(box.label, _LONGEST_LABEL)],
    ]


def _route(drawing: Drawing, line: Line, layout: GraphLayout, widths: Sequence[float]) -> list[Point]:
    """Return a chain of cubic Bézier curves: its start, and then three points for each curve."""
    x0, y0 = layout.centres[line.source]
    x1, y1 = layout.centres[line.sink]
    half0, half1 = widths[line.source] / 2, widths[line.sink] / 2
    if line.source == line.sink:
        x = x0 + half0
        return [(x, y0 + 6), (x + _BULGE, y0 + 22), (x + _BULGE, y0 - 22), (x, y0 - 6)]
    if y0 == y1:
        side = math.copysign(1, x1 - x0)
        x0, x1 = x0 + side * half0, x1 - side * half1
        sag = _BULGE if abs(x1 - x0) > _MARGIN + _PADDING else 0  # another box may stand between
        return [(x0, y0), (x0 + side * 12, y0 + sag), (x1 - side * 12, y1 + sag), (x1, y1)]
    if y1 < y0 and drawing.directed:  # it leads back up, round the right
        far = max(x0 + half0, x1 + half1) + min(_MARGIN, 24 + (y0 - y1) / 8)
        return [(x0 + half0, y0), (far, y0), (far, y1), (x1 + half1, y1)]
    to_edge = math.copysign(_BOX_HEIGHT / 2, y1 - y0)
    start, end = (x0, y0 + to_edge), (x1, y1 - to_edge)
    if y0 < y1:
        bends = layout.bends.get((line.source, line.sink), [])
    else:
        bends = layout.bends.get((line.sink, line.source), [])[::-1]
    if not bends and abs(y1 - y0) > ROW_PITCH:  # the layout left it out, so it bows to the left
        return [start, (x0 - _MARGIN, start[1] + to_edge), (x1 - _MARGIN, end[1] - to_edge), end]
    return [start, *_smooth([start, *bends, end])]


def _smooth(points: list[Point]) -> Iterator[Point]:
    """Yield the curves that pass vertically through each of these points."""
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (y0 + y1) / 2
        yield from ((x0, middle), (x1, middle), (x1, y1))


def _line(line: Line, points: list[Point], directed: bool) -> list[Element]:
    colour = "crimson" if line.critical else "#778"
    start, *rest = (f"{x:.0f},{y:.0f}" for x, y in points)
    parts = [
        path(
            d=f"M{start} C{' '.join(rest)}",
            fill="none",
            stroke=colour,
            stroke_width=2 if line.critical else 1,
            stroke_dasharray="5 3" if line.dashed else None,
        )
    ]
    if directed:
        (x0, y0), (x1, y1) = points[-2:]
        angle = math.degrees(math.atan2(y1 - y0, x1 - x0))
        parts.append(path(d=_ARROWHEAD, fill=colour, transform=f"translate({rest[-1]}) rotate({angle:.0f})"))
    if line.label:
        x, y = ((a + 3 * b + 3 * c + d) / 8 for a, b, c, d in zip(*points[:4], strict=True))  # mid-curve
        parts.append(text(x=round(x + 4), y=round(y + 3), font_size=10, fill=colour)[printable(line.label)])
    return parts
