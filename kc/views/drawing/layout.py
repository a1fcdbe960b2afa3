"""Places a drawing's boxes, and the bends of its lines, with grandalf.

The rows are the drawing's own. Within them, grandalf reduces crossings (Sugiyama, Tagawa and Toda 1981) and
straightens the lines (Brandes and Köpf 2001).
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen
from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import Layer, SugiyamaLayout, VertexViewer

from kc.views.drawing.model import Drawing

Point = tuple[float, float]

ROW_PITCH = 62
_COLUMN_PITCH = 110
_GAP = 24
_LONGEST_ROUTE = 8  # rows. A line costs the layout a dummy box in each row, so longer ones are left out.


@frozen
class GraphLayout:
    """Coordinates in pixels. The first row's centres have y = 0, and nothing lies left of x = 0."""

    centres: list[Point]
    bends: dict[tuple[int, int], list[Point]]  # on the way from a box down to another


class _Edge(Edge):  # type: ignore[misc]
    """An edge that hashes by its ends. grandalf walks sets of edges, and every run must draw the same."""

    def __hash__(self) -> int:
        return hash(self.data)


class _FixedRowLayout(SugiyamaLayout):  # type: ignore[misc]
    """Sugiyama's layout of a connected graph whose vertices have their rows, and whose edges lead down."""

    def __init__(self, component: Graph, rows: Sequence[int]) -> None:
        super().__init__(component)
        self.rows = rows
        self.first_row = min(rows[vertex.data] for vertex in component.sV)
        self.xspace = _GAP
        self.dw = 0  # the width of a bend

    def rank_all(self, roots: object, optimize: bool = False) -> None:
        for vertex in sorted(self.g.sV, key=lambda vertex: vertex.data):
            rank = self.rows[vertex.data] - self.first_row
            while len(self.layers) <= rank:
                self.layers.append(Layer())
            self.grx[vertex].rank = rank
            self.layers[rank].append(vertex)


def lay_out(drawing: Drawing, widths: Sequence[float]) -> GraphLayout:
    """Return the layout of boxes of these widths. Parts that no line joins stand side by side."""
    row_of = {rank: row for row, rank in enumerate(sorted({box.rank for box in drawing.boxes}))}
    rows = [row_of[box.rank] for box in drawing.boxes]
    columns = [box.column for box in drawing.boxes if box.column is not None]
    if columns:
        across = [_COLUMN_PITCH * (column - min(columns) + 0.5) for column in columns]
        return GraphLayout([(x, ROW_PITCH * row) for x, row in zip(across, rows, strict=True)], {})

    layout = GraphLayout([(0, 0)] * len(rows), {})
    right_edges = [0.0] * len(row_of)  # how far each row is taken
    components = _downward_graph(drawing, rows, widths).C
    for component in sorted(components, key=lambda component: -len(component.sV)):
        sugiyama = _FixedRowLayout(component, rows)
        sugiyama.init_all(inverted_edges=[])
        sugiyama.draw()
        points = _pack(sugiyama, right_edges)
        for vertex in component.sV:
            layout.centres[vertex.data] = points[vertex]
        for edge, path in sugiyama.ctrls.items():
            layout.bends[edge.data] = [points[path[rank]] for rank in sorted(path)[1:-1]]
    return layout


def _downward_graph(drawing: Drawing, rows: Sequence[int], widths: Sequence[float]) -> Graph:
    """Return the graph of the lines that steer the layout: those that lead down, and not too far."""
    vertices = [Vertex(number) for number in range(len(rows))]
    for vertex, width in zip(vertices, widths, strict=True):
        vertex.view = VertexViewer(w=width)
    edges = {}
    for line in drawing.lines:
        upper, lower = line.source, line.sink
        if not drawing.directed and rows[upper] > rows[lower]:
            upper, lower = lower, upper
        if 0 < rows[lower] - rows[upper] <= _LONGEST_ROUTE:
            edges[upper, lower] = _Edge(vertices[upper], vertices[lower], data=(upper, lower))
    return Graph(vertices, list(edges.values()))


def _pack(sugiyama: _FixedRowLayout, right_edges: list[float]) -> dict[Vertex, Point]:
    """Return a component's points, moved as far left as `right_edges` allow, and move those past it."""
    placed = []
    for row, layer in enumerate(sugiyama.layers, sugiyama.first_row):
        placed += [(vertex, row, vertex.view.xy[0], vertex.view.w / 2) for vertex in layer]
    shift = max(right_edges[row] - (x - half) for _, row, x, half in placed)
    points: dict[Vertex, Point] = {}
    for vertex, row, x, half in placed:
        points[vertex] = (x + shift, ROW_PITCH * row)
        right_edges[row] = max(right_edges[row], x + shift + half + _GAP)
    return points
