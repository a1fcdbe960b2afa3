"""A loop's data dependence graph, and one recurrence of it, as drawings."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from attrs import evolve

from backend.result import LoopReport, ScheduledOp
from backend.schedule.graph import Edge, EdgeKind
from kc.analysis.loops import critical_recurrence
from kc.views.drawing.model import STAGE_FILLS, Attributes, Box, Drawing, Line

Linker = Callable[[ScheduledOp], Attributes]  # gives the attributes of an operation's SVG element


def draw_ddg(result: LoopReport, attributes: Linker = lambda _: {}) -> Drawing:
    """Return the graph with operations in rows by cycle, filled by stage, and the critical cycle red."""
    recurrence = critical_recurrence(result)
    critical = recurrence.edges if recurrence else ()
    lines = (_line(edge, edge.source, edge.sink, edge in critical) for edge in result.graph.edges)
    boxes = _boxes(result, range(len(result.graph.nodes)), attributes)
    title = f"line {result.loop.info.span.line}, II {result.ii}; edges show (delay, distance) unless (1,0)"
    return Drawing(title, boxes, tuple(dict.fromkeys(lines)), axis="cycle")


def draw_recurrence(result: LoopReport, attributes: Linker) -> Drawing:
    """Return the critical recurrence alone, with its operations in the order of its table."""
    recurrence = critical_recurrence(result)
    assert recurrence
    edges = recurrence.edges
    boxes = _boxes(result, [edge.source for edge in edges], attributes)
    lines = (_line(edge, step, (step + 1) % len(edges), True) for step, edge in enumerate(edges))
    ranked = (evolve(box, rank=step) for step, box in enumerate(boxes))
    return Drawing("the critical recurrence", tuple(ranked), tuple(lines))


def _boxes(result: LoopReport, nodes: Iterable[int], attributes: Linker) -> tuple[Box, ...]:
    """Return a box for each node. One that became no instruction is white, and stands below its inputs."""
    slots = {slot.node: slot for slot in result.slots}
    boxes = []
    for node in nodes:
        label = result.graph.nodes[node].label
        if slot := slots.get(node):
            fill = STAGE_FILLS[slot.time // result.ii % len(STAGE_FILLS)]
            boxes.append(Box(label, slot.time, fill, attributes=attributes(slot)))
        else:
            inputs = [e for e in result.graph.incoming[node] if not e.distance and e.source in slots]
            boxes.append(Box(label, max((slots[e.source].time + e.delay for e in inputs), default=0)))
    return tuple(boxes)


def _line(edge: Edge, source: int, sink: int, critical: bool) -> Line:
    words = [] if edge.kind is EdgeKind.TRUE else [edge.kind.value]
    if not edge.proven:
        words.insert(0, "assumed")
    if critical or words or (edge.delay, edge.distance) != (1, 0):
        words.append(f"({edge.delay},{edge.distance})")
    dashed = edge.kind is not EdgeKind.TRUE
    return Line(source, sink, " ".join(words), dashed, critical, loop_carried=edge.distance > 0)
