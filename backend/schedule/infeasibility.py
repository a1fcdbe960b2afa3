"""Quick proofs that an II at or above MII is still too small, so that no search need try it.

ResMII and RecMII each ignore the other. A recurrence confines its operations to windows of time, and those
that share a unit may not all fit there. Earliest-deadline-first decides that exactly for one unit at a time
(the relaxation of Rim and Jain, 1994).
"""

from __future__ import annotations

from collections import Counter, defaultdict
from heapq import heappop, heappush

from backend.schedule.exact import choose_anchors
from backend.schedule.graph import DependenceGraph
from backend.schedule.heuristics import HEURISTICS
from backend.schedule.paths import windows
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt

Job = tuple[int, int, int]  # one use of a unit: its first cycle, its last cycle and its node


def prove_self_collision(graph: DependenceGraph, ii: int) -> Attempt | None:
    """Return a proof, if there is one, that some operation overbooks a unit on its own at this II."""
    if collision := ReservationTable(graph, ii).self_collision():
        node, unit = collision
        reason = f"`{graph.nodes[node].label}` collides with its own next iteration on {unit}"
        return Attempt(ii, "bound", reason, node, unit, proven=True)
    return None


def prove_crowding(graph: DependenceGraph, ii: int) -> Attempt | None:
    """Return a proof, if there is one, that a recurrence leaves too few cycles for the uses of a unit.

    Windows only shrink with the II, so the proof holds for every lower one too.
    """
    for members, subgraph in graph.recurrences:
        if len(members) == 1:
            continue
        for anchor in choose_anchors(subgraph)[: HEURISTICS.crowding_anchors]:
            for unit, jobs in _jobs(subgraph, ii, anchor).items():
                late = _first_late(jobs, graph.units[unit])
                if late is not None:
                    label = subgraph.nodes[late].label
                    reason = f"the recurrence through `{label}` crowds {unit} into too few cycles"
                    return Attempt(ii, "bound", reason, members[late], unit, proven=True)
    return None


def _jobs(subgraph: DependenceGraph, ii: int, anchor: int) -> dict[str, list[Job]]:
    """Return, by unit, each use that no alternative avoids, with its window when `anchor` starts at 0."""
    early, late = windows(subgraph, ii, anchor)
    kinds, kind_of = subgraph.kinds
    unavoidable = []
    for alternatives in kinds:
        common = Counter(alternatives[0])
        for reservation in alternatives[1:]:
            common &= Counter(reservation)
        unavoidable.append(list(common.elements()))
    jobs = defaultdict(list)
    for node, kind in enumerate(kind_of):
        for use in unavoidable[kind]:
            jobs[use.unit].append((early[node] + use.cycle, late[node] + use.cycle, node))
    return jobs


def _first_late(jobs: list[Job], capacity: int) -> int | None:
    """Run the jobs earliest deadline first, and return the node of the first to miss its deadline."""
    unreleased = sorted(jobs, reverse=True)
    ready: list[tuple[int, int]] = []
    time = 0
    while unreleased or ready:
        time = time + 1 if ready else unreleased[-1][0]
        while unreleased and unreleased[-1][0] <= time:
            heappush(ready, unreleased.pop()[1:])
        for _ in range(min(capacity, len(ready))):
            deadline, node = heappop(ready)
            if deadline < time:
                return node
    return None
