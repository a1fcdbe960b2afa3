"""Checks a schedule against its graph, with none of the schedulers' logic. A failure is a fault in `kc`."""

from __future__ import annotations

from collections import Counter

from backend.schedule.graph import DependenceGraph
from backend.schedule.result import Schedule
from backend.verify.error import VerificationError


def verify_schedule(graph: DependenceGraph, schedule: Schedule) -> None:
    """Raise `VerificationError` if a schedule breaks a dependence or overbooks a unit."""
    ii, times = schedule.ii, schedule.times
    for edge in graph.edges:
        if times[edge.sink] + edge.distance * ii < times[edge.source] + edge.delay:
            source, sink = graph.nodes[edge.source].label, graph.nodes[edge.sink].label
            raise VerificationError(f"at II {ii}, `{sink}` comes too soon after `{source}`")
    held = Counter(
        (use.unit, (time + use.cycle) % ii)
        for node, time, choice in zip(graph.nodes, times, schedule.choices, strict=True)
        for use in node.alternatives[choice]
    )
    for (unit, row), count in held.items():
        if count > graph.units[unit]:
            raise VerificationError(f"at II {ii}, {unit} is used {count} times in cycle {row}")
