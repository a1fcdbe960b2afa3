"""Deadline-first placement, for recurrences so crowded that the published orders reach a dead end.

One node of each recurrence is fixed, which gives the others their windows. They are then placed from the end
backwards, the one whose window closes first going first. This builds the schedule whose existence
`prove_crowding` only tests.
"""

from __future__ import annotations

from backend.schedule.exact import choose_anchors
from backend.schedule.graph import DependenceGraph
from backend.schedule.paths import windows
from backend.schedule.result import Attempt, Schedule
from backend.schedule.sms import Order, place_in_order


def schedule_by_deadline(graph: DependenceGraph, ii: int, swing: Order) -> Schedule | Attempt:
    """Schedule the recurrences, the largest first, and then the other nodes in the order `swing`."""
    order: Order = {}
    for members, subgraph in sorted(graph.recurrences, key=lambda pair: -len(pair[0])):
        anchor = choose_anchors(subgraph)[0]
        early, _ = windows(subgraph, ii, anchor)
        backwards = sorted(subgraph.order, key=early.__getitem__)[::-1]
        # False places a node as late as its window allows.
        order.update((members[node], False) for node in (anchor, *backwards))
    order.update({node: top_down for node, top_down in swing.items() if node not in order})
    return place_in_order(graph, ii, order, "deadline")
