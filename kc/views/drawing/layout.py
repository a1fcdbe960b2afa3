"""Places a drawing's boxes, and routes its lines round them, with Graphviz.

The rows are the drawing's own. Within them `dot` reduces crossings and fits splines (Gansner and others,
1993). It is told only sizes, never text, so no font and no user's words bear on the result. Its time
grows much faster than a graph, so it gets the critical lines and then the shortest, up to a budget.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from threading import Lock

from attrs import frozen
from pygraphviz import AGraph

from kc.views.drawing.model import Drawing, Line

Point = tuple[float, float]

# Sizes, in pixels, which Graphviz takes for points.
BOX_HEIGHT = 24
_LABEL_HEIGHT = 13
_LABEL_CHARACTER_WIDTH = 6.7
_GAP = 10  # between the boxes of a row
_INCH = 72
_COLUMN_PITCH, _ROW_PITCH = 110, 70  # of boxes whose columns are fixed

_MOST_ROWS_CROSSED = 700  # by all the routed lines together; each costs the layout a dummy box
_MOST_LABELS = 40  # past these, only the critical lines have room kept for theirs

_GRAPHVIZ = Lock()  # it keeps its state in globals


@frozen
class Route:
    """The way of one line."""

    curve: tuple[Point, ...]  # cubic Béziers: the start at the source, and then three points for each
    tip: Point | None  # of the arrowhead, which goes on from the curve's end
    label: Point | None  # the centre of the room that is kept for its label


@frozen
class GraphLayout:
    """Coordinates in pixels, from the top left corner."""

    width: float
    height: float
    centres: tuple[Point, ...]
    routes: dict[int, Route]  # by the line's position; those beyond the budget have none


def lay_out(drawing: Drawing, widths: Sequence[float]) -> GraphLayout:
    """Return the layout of boxes of these widths."""
    row_of = {rank: row for row, rank in enumerate(sorted({box.rank for box in drawing.boxes}))}
    rows = [row_of[box.rank] for box in drawing.boxes]
    has_geometry = any(box.column is not None for box in drawing.boxes)
    routed = range(len(drawing.lines)) if has_geometry else _within_budget(drawing.lines, rows)
    statements = [*_boxes(drawing, rows, widths), *_lines(drawing, rows, routed)]
    if not has_geometry:
        statements += _rows(rows)
    with _GRAPHVIZ:
        graph = AGraph(string="digraph {" + ";".join(statements) + "}")
        graph.layout("nop2" if has_geometry else "dot")
        return _read_layout(graph, drawing, rows)


def _read_layout(graph: AGraph, drawing: Drawing, rows: Sequence[int]) -> GraphLayout:
    """Return what Graphviz wrote into a graph's attributes, with y turned to run downwards."""
    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))

    def point(words: str) -> Point:
        x, y = words.split(",")[-2:]
        return float(x) - left, top - float(y)

    routes = {}
    for edge in graph.edges():
        if edge.attr["id"] and edge.attr["pos"]:
            number = int(edge.attr["id"])
            points = edge.attr["pos"].split()
            tip = point(points.pop(0)) if points[0][0] in "se" else None
            if _leads_up(drawing.lines[number], rows):
                points.reverse()
            curve = tuple(map(point, points))
            label = point(edge.attr["lp"]) if edge.attr["lp"] else None
            if int(edge.attr["minlen"] or 1) > 1:
                x, y = midpoint(curve)
                label = x, y - _LABEL_HEIGHT / 2
            routes[number] = Route(curve, tip, label)
    centres = tuple(point(graph.get_node(f"n{number}").attr["pos"]) for number in range(len(rows)))
    return GraphLayout(right - left, top - bottom, centres, routes)


def _within_budget(lines: Sequence[Line], rows: Sequence[int]) -> list[int]:
    """Return the lines to route: the critical ones, and then values before orders, each shortest first."""

    def crossed(number: int) -> int:
        between = abs(rows[lines[number].sink] - rows[lines[number].source]) - 1
        return max(between, 1 if lines[number].dashed else 0)  # orders can number the square of the boxes

    chosen, spent = [], 0
    for number in sorted(
        range(len(lines)), key=lambda n: (not lines[n].critical, lines[n].dashed, crossed(n))
    ):
        if lines[number].critical or spent + crossed(number) <= _MOST_ROWS_CROSSED:
            chosen.append(number)
            spent += crossed(number)
    return sorted(chosen)


def _boxes(drawing: Drawing, rows: Sequence[int], widths: Sequence[float]) -> Iterator[str]:
    yield f"graph [nodesep={_GAP / _INCH:.3f}, ranksep=0.3, splines=true, mclimit=0.5, nslimit=4]"
    yield f'node [shape=box, fixedsize=true, label="", height={BOX_HEIGHT / _INCH:.3f}]'
    heads = "forward" if drawing.directed else "none"
    yield f'edge [arrowsize=0.7, id="", pos="", lp="", minlen=1, dir={heads}]'
    for number, box in enumerate(drawing.boxes):
        place = ""
        if box.column is not None:
            place = f', pos="{_COLUMN_PITCH * box.column},{-_ROW_PITCH * rows[number]}"'
        yield f"n{number} [width={widths[number] / _INCH:.3f}{place}]"


def _rows(rows: Sequence[int]) -> Iterator[str]:
    """Yield the statements that keep each box in its row, beside a hidden chain of one node for each."""
    members = defaultdict(list)
    for number, row in enumerate(rows):
        members[row].append(f"n{number}")
    for row in range(len(members)):
        yield f"row{row} [width=0.01]"
        yield f"{{rank=same row{row} {' '.join(members[row])}}}"
        if row:
            yield f"row{row - 1} -> row{row} [style=invis]"


def _lines(drawing: Drawing, rows: Sequence[int], routed: Sequence[int]) -> Iterator[str]:
    """Yield the edges, each turned to lead down so that it agrees with the rows."""
    is_crowded = len([number for number in routed if drawing.lines[number].label]) > _MOST_LABELS
    for number in routed:
        line = drawing.lines[number]
        upper, lower = line.source, line.sink
        attributes = [f"id={number}"]
        if _leads_up(line, rows):
            upper, lower = lower, upper
            attributes.append("dir=back" if drawing.directed else "dir=none")
        if line.critical:
            attributes.append("weight=8")
        if line.label and (line.critical or not is_crowded):
            attributes.append(_room_for_label(line, rows))
        yield f"n{upper} -> n{lower} [{', '.join(attributes)}]"


def _room_for_label(line: Line, rows: Sequence[int]) -> str:
    """Return the attribute that keeps room for a label. Within a row, `dot` cannot route round one."""
    width = round(_LABEL_CHARACTER_WIDTH * len(line.label)) + 6
    if _is_level(line, rows):
        return f"minlen={width // _GAP + 1}"
    size = f'width="{width}" height="{_LABEL_HEIGHT}"'
    return f'label=<<table border="0" fixedsize="true" {size}><tr><td></td></tr></table>>'


def _is_level(line: Line, rows: Sequence[int]) -> bool:
    return line.source != line.sink and rows[line.source] == rows[line.sink]


def _leads_up(line: Line, rows: Sequence[int]) -> bool:
    return rows[line.sink] < rows[line.source]


def midpoint(curve: tuple[Point, ...]) -> Point:
    """Return the point halfway through a chain of curves."""
    first = len(curve) // 6 * 3
    if len(curve) % 6 == 1:  # an even number of curves meet there
        return curve[first]
    x, y = ((a + 3 * b + 3 * c + d) / 8 for a, b, c, d in zip(*curve[first : first + 4], strict=True))
    return x, y
