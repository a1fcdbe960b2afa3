"""A loop's data dependence graph as a drawing."""

from __future__ import annotations

from collections.abc import Callable

from backend.result import LoopReport, ScheduledOp
from backend.schedule.graph import Edge, EdgeKind
from kc.views.drawing.model import STAGE_FILLS, Attributes, Box, Drawing, Line


def draw_ddg(result: LoopReport, attributes: Callable[[ScheduledOp], Attributes] = lambda _: {}) -> Drawing:
    """Return the graph with operations in rows by cycle, filled by stage, and the critical cycle red."""
    slots = {slot.node: slot for slot in result.slots}
    boxes = []
    for number, node in enumerate(result.graph.nodes):
        if slot := slots.get(number):
            fill = STAGE_FILLS[slot.time // result.ii % len(STAGE_FILLS)]
            boxes.append(Box(node.label, slot.time, fill, attributes=attributes(slot)))
        else:
            boxes.append(Box(node.label, 0))
    critical = result.bounds.cycle.edges if result.bounds.cycle else ()
    lines = (
        Line(
            edge.source,
            edge.sink,
            _label(edge),
            dashed=edge.kind is not EdgeKind.TRUE,
            critical=edge in critical,
            loop_carried=edge.distance > 0,
        )
        for edge in result.graph.edges
    )
    title = f"line {result.loop.info.span.line}, II {result.ii}; edges show (delay, distance) unless (1,0)"
    return Drawing(title, tuple(boxes), tuple(dict.fromkeys(lines)))


def _label(edge: Edge) -> str:
    if (edge.kind, edge.delay, edge.distance) == (EdgeKind.TRUE, 1, 0):
        return ""
    words = [] if edge.kind is EdgeKind.TRUE else [edge.kind.value]
    if not edge.proven:
        words.insert(0, "assumed")
    return " ".join([*words, f"({edge.delay},{edge.distance})"])
