"""A graph to draw, and its two written forms: DOT, and an SVG that needs no other program.

The SVG puts each box in the row that its `rank` gives, and orders a row by the mean position of each box's
neighbours (the barycentre rule of Sugiyama, Tagawa and Toda 1981).
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from html import escape

from attrs import frozen

from kc.views.text import clip, printable

STAGE_FILLS = ("#cfeff5", "#d5f0d0", "#fbeeb8", "#f1d6f0", "#d6defa", "#fad7d2")
_HEIGHT, _ROW, _MARGIN, _CHARACTER, _LONGEST = 26, 62, 60, 7.3, 24


@frozen
class Box:
    label: str
    rank: int
    fill: str = "#ffffff"
    order: float | None = None  # fixes its column, for a graph that has a geometry
    attributes: str = ""  # ready-made, for its SVG element


@frozen
class Line:
    source: int
    sink: int
    label: str = ""
    dashed: bool = False
    critical: bool = False
    backward: bool = False  # takes no part in ranking


@frozen
class Drawing:
    title: str
    boxes: tuple[Box, ...]
    lines: tuple[Line, ...]
    directed: bool = True


def to_dot(drawings: list[Drawing]) -> str:
    """One graph, in which each of several drawings is a cluster."""
    directed = all(drawing.directed for drawing in drawings)
    text = [
        "digraph {" if directed else "graph {",
        '  node [shape=box, style="rounded,filled", fontname=monospace];',
        "  edge [fontname=monospace, fontsize=10];",
    ]
    if any(box.order is not None for drawing in drawings for box in drawing.boxes):
        text.append("  layout=neato; splines=true;")
    for number, drawing in enumerate(drawings):
        statements = _statements(drawing, f"g{number}_" if len(drawings) > 1 else "n")
        if len(drawings) > 1:
            text += [f"  subgraph cluster_{number} {{", *(f"    {line};" for line in statements), "  }"]
        else:
            text += [f"  {line};" for line in statements]
    return "\n".join([*text, "}", ""])


def _statements(drawing: Drawing, prefix: str) -> Iterator[str]:
    yield f"graph [label={_quoted(drawing.title)}, labelloc=t, fontname=monospace]"
    for number, box in enumerate(drawing.boxes):
        pinned = "" if box.order is None else f', pos="{1.5 * box.order:g},{-box.rank}!"'
        yield f'{prefix}{number} [label={_quoted(box.label)}, fillcolor="{box.fill}"{pinned}]'
    for line in drawing.lines:
        attributes = [
            *([f"label={_quoted(line.label)}"] if line.label else []),
            *(["style=dashed"] if line.dashed else []),
            *(["color=crimson", "penwidth=2"] if line.critical else []),
            *(["constraint=false"] if line.backward else []),
        ]
        edge = f"{prefix}{line.source} {'->' if drawing.directed else '--'} {prefix}{line.sink}"
        yield f"{edge} [{', '.join(attributes)}]" if attributes else edge


def _quoted(words: str) -> str:
    return '"' + printable(words).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


def to_svg(drawings: list[Drawing]) -> str:
    """The drawings one under another."""
    parts: list[str] = []
    width, top = 1.0, 0.0
    for drawing in drawings:
        centres = [(x, y + top) for x, y in _centres(drawing)]
        parts.append(
            f'<text x="8" y="{top + 18:.0f}" font-weight="bold">{escape(printable(drawing.title))}</text>'
        )
        parts += (_line(drawing, line, centres) for line in drawing.lines)
        parts += map(_box, drawing.boxes, centres)
        reach = (
            x + _width(box) / 2 + 2 * _MARGIN for box, (x, _) in zip(drawing.boxes, centres, strict=True)
        )
        width = max(width, _CHARACTER * len(drawing.title) + 16, *reach)
        top = max((y for _, y in centres), default=top) + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{top:.0f}"'
        f' viewBox="0 0 {width:.0f} {top:.0f}" font-family="monospace" font-size="12">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _width(box: Box) -> float:
    return _CHARACTER * min(len(box.label), _LONGEST) + 18


def _centres(drawing: Drawing) -> list[tuple[float, float]]:
    rows: dict[int, list[int]] = defaultdict(list)
    for number, box in enumerate(drawing.boxes):
        rows[box.rank].append(number)
    neighbours: dict[int, list[int]] = defaultdict(list)
    for line in drawing.lines:
        neighbours[line.source].append(line.sink)
        neighbours[line.sink].append(line.source)
    across = [0.0] * len(drawing.boxes)
    for _ in range(8):
        for _, row in sorted(rows.items()):
            wanted = {k: sum(across[j] for j in neighbours[k]) / max(1, len(neighbours[k])) for k in row}
            edge = sum(wanted.values()) / len(row) - sum(_width(drawing.boxes[k]) + 24 for k in row) / 2
            for k in sorted(row, key=wanted.__getitem__):
                across[k] = edge + _width(drawing.boxes[k]) / 2 + 12
                edge += _width(drawing.boxes[k]) + 24
    across = [
        x if box.order is None else 110 * box.order for x, box in zip(across, drawing.boxes, strict=True)
    ]
    left = min((x - _width(box) / 2 for x, box in zip(across, drawing.boxes, strict=True)), default=0)
    down = {rank: _MARGIN + _ROW * k for k, rank in enumerate(sorted(rows))}
    return [(x - left + _MARGIN, down[box.rank]) for x, box in zip(across, drawing.boxes, strict=True)]


def _box(box: Box, centre: tuple[float, float]) -> str:
    (x, y), width = centre, _width(box)
    return (
        f"<g {box.attributes}><title>{escape(printable(box.label))}</title>"
        f'<rect x="{x - width / 2:.0f}" y="{y - _HEIGHT / 2:.0f}" width="{width:.0f}" height="{_HEIGHT}"'
        f' rx="6" fill="{box.fill}" stroke="#667"/>'
        f'<text x="{x:.0f}" y="{y + 4:.0f}" text-anchor="middle">'
        f"{escape(clip(box.label, _LONGEST))}</text></g>"
    )


def _line(drawing: Drawing, line: Line, centres: list[tuple[float, float]]) -> str:
    """A cubic curve, which bows aside where a straight one would cross boxes."""
    (x0, y0), (x3, y3) = centres[line.source], centres[line.sink]
    half0, half3 = (_width(drawing.boxes[end]) / 2 for end in (line.source, line.sink))
    if line.source == line.sink:
        x = x0 + half0
        points = [(x, y0 + 6), (x + 34, y0 + 22), (x + 34, y0 - 22), (x, y0 - 6)]
    elif y0 == y3:
        side, sag = math.copysign(1, x3 - x0), 0 if abs(x3 - x0) < half0 + half3 + 70 else 34
        x0, x3 = x0 + side * half0, x3 - side * half3
        points = [(x0, y0), (x0 + side * 12, y0 + sag), (x3 - side * 12, y3 + sag), (x3, y3)]
    elif y3 < y0 and drawing.directed:
        far = max(x0 + half0, x3 + half3) + min(_MARGIN, 24 + (y0 - y3) / 8)
        points = [(x0 + half0, y0), (far, y0), (far, y3), (x3 + half3, y3)]
    else:
        down, bow = math.copysign(_HEIGHT / 2, y3 - y0), 0 if abs(y3 - y0) <= _ROW else -_MARGIN
        y0, y3 = y0 + down, y3 - down
        points = [(x0, y0), (x0 + bow, y0 + down), (x3 + bow, y3 - down), (x3, y3)]
    return _curve(line, points, drawing.directed)


def _curve(line: Line, points: list[tuple[float, float]], directed: bool) -> str:
    colour = "crimson" if line.critical else "#778"
    start, *rest = (f"{x:.0f},{y:.0f}" for x, y in points)
    dashes = ' stroke-dasharray="5 3"' if line.dashed else ""
    text = f'<path d="M{start} C{" ".join(rest)}" fill="none" stroke="{colour}"'
    text += f' stroke-width="{2 if line.critical else 1}"{dashes}/>'
    if directed:
        angle = math.degrees(math.atan2(points[3][1] - points[2][1], points[3][0] - points[2][0]))
        text += f'<path d="M0,0 L-8,-3.5 L-8,3.5z" fill="{colour}"'
        text += f' transform="translate({rest[2]}) rotate({angle:.0f})"/>'
    if line.label:
        x, y = ((a + 3 * b + 3 * c + d) / 8 for a, b, c, d in zip(*points, strict=True))
        text += f'<text x="{x + 4:.0f}" y="{y + 3:.0f}" font-size="10" fill="{colour}">'
        text += f"{escape(line.label)}</text>"
    return text
