"""The critical recurrence, edge by edge in source names, and what splitting did to it."""

from __future__ import annotations

from backend.result import LoopResult
from backend.schedule.bounds import Cycle
from backend.schedule.graph import Graph
from kc.views.text import Lines, columns, count, cycles, heading, paragraph


def recurrences(result: LoopResult) -> Lines:
    title = "Critical recurrence"
    if result.unsplit and (before := result.unsplit[1]).cycle:
        yield from critical_cycle(
            f"{title}, before splitting", result.unsplit[0], before.cycle, before.rec_mii
        )
        title += ", after splitting"
    if result.splits:
        yield from heading("Splitting")
        for split in result.splits:
            yield from paragraph(f"RecMII {split.rec_mii_before} → {split.rec_mii_after}: {split.what}")
    if result.bounds.cycle:
        yield from critical_cycle(title, result.graph, result.bounds.cycle, result.bounds.rec_mii)


def critical_cycle(title: str, graph: Graph, cycle: Cycle, rec_mii: int) -> Lines:
    yield from heading(
        title, f"{cycles(cycle.delay)} over {count(cycle.distance, 'iteration')}: RecMII {rec_mii}"
    )
    margins = ["┌→", *["│ "] * (len(cycle.edges) - 2), "└─"] if len(cycle.edges) > 1 else ["↺ "]
    rows = [
        (
            f"{margin} {graph.nodes[edge.source].label}",
            f"{edge.kind.value}, on {edge.label}" if edge.label else edge.kind.value,
            str(edge.delay),
            str(edge.distance),
            "proven" if edge.proven else "assumed",
        )
        for margin, edge in zip(margins, cycle.edges, strict=True)
    ]
    yield from columns(
        ("   operation", "the next one's dependence", "delay", "distance", ""), rows, right=(2, 3)
    )
    if not all(edge.proven for edge in cycle.edges):
        yield from paragraph(
            "An assumed edge joins accesses that could not be shown to touch different elements."
        )
