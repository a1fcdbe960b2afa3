"""Every scheduler against a plain statement of legality, and the proofs against brute force."""

import math
import random
from collections import Counter
from itertools import product
from typing import get_args

import networkx as nx
import pytest

from backend.options import Scheduler
from backend.schedule.bounds import compute_bounds, critical_cycle
from backend.schedule.exact import schedule_exactly
from backend.schedule.graph import DependenceGraph, Edge, EdgeKind, Node
from backend.schedule.infeasibility import prove_crowding, prove_self_collision
from backend.schedule.list_scheduler import find_unplaceable, list_schedule, schedule_without_overlap
from backend.schedule.result import Schedule, lifetimes, max_live
from backend.schedule.search import Rejection, modulo_schedule
from backend.schedule.shorten import shorten_lifetimes
from backend.schedule.verify import verify_schedule
from backend.verify.error import VerificationError
from isa.model import UnitUse

SCHEDULERS = get_args(Scheduler)
UNITS = {"alu": 2, "mul": 1, "bus": 2, "mem": 1}
ALU, MEM = ((UnitUse("alu"), UnitUse("bus", 1)),), ((UnitUse("mem"),),)
KINDS = [
    ((),),
    ALU,
    MEM,
    ((UnitUse("mul"), UnitUse("bus", 3)),),
    ((UnitUse("mul"), UnitUse("mul", 1), UnitUse("mul", 2)),),
    ((UnitUse("mem"), UnitUse("mem", 2)),),
    ((UnitUse("alu"), UnitUse("alu")), (UnitUse("mem"),)),
]


def random_graph(seed, size):
    rng = random.Random(seed)
    edges = []
    for _ in range(rng.randrange(2 * size + 1)):
        source, sink = rng.randrange(size), rng.randrange(size)
        distance = rng.choice([0, 0, 0, 1] if source < sink else [1, 1, 2, 3])
        edges.append(
            Edge(source, sink, rng.randint(-1, 4), distance, rng.choice([EdgeKind.TRUE, EdgeKind.ANTI]))
        )
    return DependenceGraph(UNITS, tuple(Node(f"n{k}", rng.choice(KINDS)) for k in range(size)), tuple(edges))


def fits(graph, ii, times, choices):
    held = Counter(
        (use.unit, (time + use.cycle) % ii)
        for node, time, choice in zip(graph.nodes, times, choices, strict=True)
        for use in node.alternatives[choice]
    )
    return all(count <= graph.units[unit] for (unit, _), count in held.items())


def legal(graph, schedule):
    ii, times = schedule.ii, schedule.times
    in_order = all(times[e.sink] + e.distance * ii >= times[e.source] + e.delay for e in graph.edges)
    return in_order and min(times) == 0 and fits(graph, ii, times, schedule.choices)


def exists(graph, ii):
    """Try every row for every node, and see whether stages can be found for them."""
    for rows in product([0], *[range(ii)] * (len(graph.nodes) - 1)):
        stages = nx.MultiDiGraph()
        for e in graph.edges:
            stages.add_edge(
                e.source, e.sink, weight=(rows[e.sink] - rows[e.source] - e.delay) // ii + e.distance
            )
        picks = product(*(range(len(node.alternatives)) for node in graph.nodes))
        if any(fits(graph, ii, rows, choices) for choices in picks) and not nx.negative_edge_cycle(stages):
            return True
    return False


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_schedules_are_legal(scheduler):
    for seed in range(120):
        graph = random_graph(seed, 1 + seed % (10 if scheduler == "exact" else 20))
        outcome = modulo_schedule(graph, scheduler)
        assert legal(graph, outcome.schedule), seed
        assert outcome.schedule.ii >= outcome.bounds.mii
        assert all(attempt.ii < outcome.schedule.ii for attempt in outcome.attempts)


def test_proofs_agree_with_brute_force():
    refuted = 0
    for seed in range(250):
        graph = random_graph(seed, 4)
        mii = compute_bounds(graph).mii
        if mii > 6:
            continue
        possible, found = exists(graph, mii), schedule_exactly(graph, mii, 10_000)
        assert legal(graph, found) if possible else found.proven, seed
        assert not (possible and (prove_crowding(graph, mii) or prove_self_collision(graph, mii))), seed
        assert mii == 1 or not exists(graph, mii - 1), seed
        refuted += not possible
    assert refuted > 5


def test_rec_mii_is_the_worst_cycle():
    for seed in range(150):
        graph = random_graph(seed, 6)
        ratios = [1]
        for nodes in nx.simple_cycles(nx.DiGraph((edge.source, edge.sink) for edge in graph.edges)):
            hops = zip(nodes, nodes[1:] + nodes[:1], strict=True)
            for edges in product(*([e for e in graph.edges if (e.source, e.sink) == hop] for hop in hops)):
                ratios.append(math.ceil(sum(e.delay for e in edges) / sum(e.distance for e in edges)))
        assert compute_bounds(graph).rec_mii == max(ratios), seed


def test_a_cycle_within_one_iteration_is_impossible():
    graph = DependenceGraph({}, (Node("a"), Node("b")), (Edge(0, 1, 1), Edge(1, 0, 0)))
    assert critical_cycle(graph).distance == 0
    with pytest.raises(ValueError, match="no II"):
        compute_bounds(graph)


def test_demand_counts_operations_that_may_choose():
    either = ((UnitUse("mul"),), (UnitUse("mem"),))
    graph = DependenceGraph(UNITS, (*[Node("x", either)] * 4, Node("y", MEM)), ())
    assert (compute_bounds(graph).res_mii, compute_bounds(graph).demands[0].name) == (3, "mem|mul")


def test_straight_line_schedules_are_legal():
    for seed in range(100):
        graph = random_graph(seed, 1 + seed % 25)
        assert legal(graph, schedule_without_overlap(graph)), seed


def test_a_swap_issues_in_one_cycle():
    swap = (Edge(1, 2, 0, kind=EdgeKind.ANTI), Edge(2, 1, 0, kind=EdgeKind.ANTI))
    nodes = (Node("first", ALU), Node("a", ALU), Node("b", ALU))
    assert list_schedule(DependenceGraph(UNITS, nodes, swap)).times == (0, 1, 1)
    assert find_unplaceable(DependenceGraph(UNITS, nodes, swap)) is None
    assert find_unplaceable(DependenceGraph({"alu": 1, "bus": 2}, nodes, swap)) == 1


def test_shortening_keeps_a_schedule_legal_and_saves_registers():
    before = after = 0
    for seed in range(100):
        graph = random_graph(seed, 12)
        schedule = modulo_schedule(graph, "ims").schedule
        shorter = shorten_lifetimes(graph, schedule)
        assert legal(graph, shorter), seed
        before, after = before + max_live(graph, schedule), after + max_live(graph, shorter)
    assert after < before


def test_max_live_counts_overlapping_iterations():
    graph = DependenceGraph(
        {}, (Node("a"), Node("b"), Node("c")), (Edge(0, 1, 1), Edge(0, 2, 1), Edge(1, 2, 1, 1))
    )
    schedule = Schedule(2, (0, 1, 5), (0, 0, 0))
    assert lifetimes(graph, schedule) == {(0, None): (0, 5), (1, None): (1, 7)}
    assert max_live(graph, schedule) == 6


def test_the_verifier_notices_exactly_the_illegal_changes():
    caught = 0
    for seed in range(100):
        graph = random_graph(seed, 8)
        good = modulo_schedule(graph, "ims").schedule
        times = [time + (node == seed % 8) for node, time in enumerate(good.times)]
        moved = Schedule(good.ii, tuple(time - min(times) for time in times), good.choices)
        if legal(graph, moved):
            verify_schedule(graph, moved)
        else:
            caught += 1
            with pytest.raises(VerificationError):
                verify_schedule(graph, moved)
    assert caught > 30


CHAIN = DependenceGraph(UNITS, (Node("a", MEM), Node("b", MEM)), (Edge(0, 1, 30),))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_the_caller_bounds_the_search(scheduler):
    assert modulo_schedule(CHAIN, scheduler, ceiling=1).schedule is None
    later = modulo_schedule(CHAIN, scheduler, start=5)
    assert (later.schedule.ii, later.optimal) == (5, False)
    fussy = modulo_schedule(
        CHAIN, scheduler, accept=lambda s: None if s.ii >= 13 else Rejection("too many registers")
    )
    assert (fussy.schedule.ii, fussy.optimal) == (13, False)
    assert fussy.attempts[-1].reason == "too many registers"
    assert modulo_schedule(CHAIN, scheduler, accept=lambda s: Rejection("never")).schedule is None


def test_a_hopeless_rejection_ends_the_search():
    offered = []

    def accept(schedule):
        offered.append(schedule)
        return Rejection("far too many registers", hopeless=True)

    result = modulo_schedule(CHAIN, ceiling=50, accept=accept)
    assert (len(offered), result.schedule, result.abandoned) == (1, None, True)


@pytest.mark.parametrize("scheduler", ["ims", "sms", "slack"])
def test_a_failure_names_the_operation_and_the_unit(scheduler):
    gapped = Node("wide", ((UnitUse("mem"), UnitUse("mem", 2)),))
    graph = DependenceGraph(UNITS, (gapped, Node("pair", ((UnitUse("mem"), UnitUse("mem", 1)),))), ())
    outcome = modulo_schedule(graph, scheduler)
    assert [(a.ii, a.unit, a.node is None) for a in outcome.attempts] == [(4, "mem", False)]
    assert (outcome.schedule.ii, outcome.optimal) == (5, False)
    assert modulo_schedule(graph, "exact").optimal
