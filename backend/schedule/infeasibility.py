"""Quick proofs that an II at or above MII is still too small, so that no search need try it.

ResMII and RecMII each ignore the other. A recurrence confines its operations to windows of time, and those
that share a unit may not all fit there. Earliest-deadline-first decides that exactly for one unit at a time
(the relaxation of Rim and Jain, 1994).
"""

from __future__ import annotations

from collections import Counter, defaultdict
from heapq import heappop, heappush

from backend.schedule.exact import anchors
from backend.schedule.graph import DependenceGraph
from backend.schedule.paths import windows
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt

ANCHORS = 3


def prove_self_collision(graph: DependenceGraph, ii: int) -> Attempt | None:
    if collision := ReservationTable(graph, ii).self_collision():
        node, unit = collision
        reason = f"`{graph.nodes[node].label}` collides with its own next iteration on {unit}"
        return Attempt(ii, "bound", reason, node, unit, proven=True)
    return None


def prove_crowding(graph: DependenceGraph, ii: int) -> Attempt | None:
    """Windows only shrink with the II, so this proof holds for every lower one too."""
    for members, part in graph.recurrences:
        for anchor in anchors(part)[:ANCHORS] if len(members) > 1 else ():
            for unit, jobs in _jobs(part, ii, anchor).items():
                if (late := _first_late(jobs, graph.units[unit])) is not None:
                    reason = (
                        f"the recurrence through `{part.nodes[late].label}` crowds {unit} into too few cycles"
                    )
                    return Attempt(ii, "bound", reason, members[late], unit, proven=True)
    return None


def _jobs(part: DependenceGraph, ii: int, anchor: int) -> dict[str, list[tuple[int, int, int]]]:
    """By unit, the first cycle, last cycle and node of each use that no alternative avoids."""
    early, late = windows(part, ii, anchor)
    kinds, kind_of = part.kinds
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


def _first_late(jobs: list[tuple[int, int, int]], capacity: int) -> int | None:
    coming = sorted(jobs, reverse=True)
    ready: list[tuple[int, int]] = []
    time = 0
    while coming or ready:
        time = time + 1 if ready else coming[-1][0]
        while coming and coming[-1][0] <= time:
            heappush(ready, coming.pop()[1:])
        for _ in range(min(capacity, len(ready))):
            deadline, node = heappop(ready)
            if deadline < time:
                return node
    return None
