import random

import pytest
from attrs import evolve

from backend.mesh.mapping.bounds import lower_bounds
from backend.mesh.mapping.model import Edge, Fabric, Node, Order, Problem, Search, grid_links
from backend.mesh.mapping.search import map_graph

QUICK = Search(effort="low")


def mesh(rows=4, columns=4, registers=8, **links):
    banks = tuple(pe // columns if pe % columns < 2 else None for pe in range(rows * columns))
    return Fabric(rows, columns, grid_links(rows, columns, **links), registers, banks, 2, 1)


def plain(count):
    return tuple(Node(f"n{k}") for k in range(count))


def chain(count):
    return tuple(Edge(k, k + 1) for k in range(count - 1))


def random_problem(seed):
    """A small loop that uses every feature of the model, on a grid of any shape."""
    rng = random.Random(seed)
    fabric = mesh(rng.randint(1, 4), rng.randint(1, 5), torus=rng.random() < 0.3, diagonal=rng.random() < 0.3)
    count = rng.randint(1, min(16, 3 + 2 * fabric.size))
    slow = rng.random() < 0.3
    nodes, edges, orders = [], [], []
    for k in range(count):
        kind = rng.choice(["load", "store", "alu", "alu", "alu"]) if k else "load"
        latency = rng.choice([1, 1, 2, 4]) if slow and kind == "alu" else 1
        for source in rng.choices([n for n in range(k) if nodes[n].yields], k=rng.randint(1, 2)) if k else ():
            edges.append(Edge(source, k, rng.choice([0, 0, 0, 0, 1, 3]), direct=rng.random() < 0.1))
        accumulates = kind == "alu" and rng.random() < 0.2
        edges += [Edge(k, k, 1)] * accumulates
        if kind == "store":
            orders += [Order(0, k, 0), Order(k, 0, 1, 2)]
        nodes.append(
            Node(
                f"{kind}{k}",
                latency=latency,
                busy=4 if latency == 4 else 1,
                yields=kind != "store",
                reads=kind == "load",
                writes=kind == "store",
                holds=tuple(rng.sample("ab", rng.randint(0, 1))),
                home=k if accumulates else None,
                group=None if kind == "alu" else rng.choice([None, "x", "y"]),
            )
        )
    nodes[-1] = evolve(nodes[-1], last=rng.random() < 0.3)
    stages = rng.choice([None, None, 1, 2])
    return Problem(fabric, tuple(nodes), tuple(edges), tuple(orders), frozenset({(0, 0)}), stages)


@pytest.mark.parametrize("seed", range(40))
def test_random_problems_map_and_pass_the_verifier(seed):
    outcome = map_graph(random_problem(seed), Search(steps=3000))
    assert outcome.mapping.ii >= outcome.bounds.mii


def test_a_chain_fills_the_grid_at_ii_1():
    outcome = map_graph(Problem(mesh(), plain(16), chain(16)), Search())
    assert (outcome.mapping.ii, outcome.mapping.copies, outcome.optimal) == (1, 0, True)


def test_one_pe_runs_everything_in_turn():
    edges = (Edge(0, 1), Edge(0, 2), Edge(1, 3), Edge(2, 3))
    assert map_graph(Problem(mesh(1, 1), plain(4), edges), QUICK).mapping.ii == 4


def test_a_long_distance_is_a_line_of_copies():
    mapping = map_graph(Problem(mesh(), plain(2), (Edge(0, 1), Edge(0, 1, 8))), QUICK).mapping
    assert (mapping.ii, mapping.copies) == (1, 8)


def test_the_bound_counts_copies():
    bounds = lower_bounds(Problem(mesh(2, 2), plain(2), (Edge(0, 1), Edge(0, 1, 4))))
    assert (bounds.res_mii, bounds.rec_mii, bounds.mii) == (1, 1, 2)
    assert "routing needs 4 slots" in bounds.cause


def test_flat_mode_gives_the_length_of_the_longest_chain():
    nodes = (*plain(4), Node("slow", latency=2))
    mapping = map_graph(Problem(mesh(), nodes, chain(5), max_stages=1), QUICK).mapping
    assert (mapping.ii, mapping.stages) == (6, 1)


def test_nodes_on_one_pe_share_an_invariant():
    nodes = tuple(Node(name, holds=("scale",)) for name in "abc")
    assert map_graph(Problem(mesh(1, 1, registers=1), nodes, chain(3)), QUICK).mapping.held == {
        (0, "scale"): 0
    }


def test_an_accumulator_reads_its_home():
    problem = Problem(mesh(), (Node("sum", home="sum"),), (Edge(0, 0, 1),))
    mapping = map_graph(problem, QUICK).mapping
    assert mapping.reads[0].register == mapping.slots[0].register == mapping.held[mapping.slots[0].pe, "sum"]


def test_a_failure_under_a_ceiling_says_why():
    ring = Problem(mesh(1, 4), plain(4), (Edge(0, 1), Edge(1, 2), Edge(2, 3), Edge(3, 0, 4)))
    outcome = map_graph(ring, Search(max_ii=1, steps=500))
    assert outcome.mapping is None
    assert [attempt.ii for attempt in outcome.attempts if attempt.failure] == [1]


def test_an_impossible_node_is_refused_at_once():
    outcome = map_graph(Problem(mesh(), (Node("x[i]", pes=frozenset({3}), reads=1),)), QUICK)
    assert outcome.mapping is None
    assert [(a.steps, a.failure) for a in outcome.attempts] == [(0, "no PE can run `x[i]`")]


def test_the_same_seed_gives_the_same_mapping():
    problem = random_problem(3)
    assert map_graph(problem, QUICK) == map_graph(problem, QUICK)


def test_paths_of_odd_difference_need_ii_2_unless_there_are_diagonals():
    edges = (Edge(0, 1), Edge(0, 1, 1))
    assert lower_bounds(Problem(mesh(), plain(2), edges)).mii == 2
    assert map_graph(Problem(mesh(diagonal=True), plain(2), edges), QUICK).mapping.ii == 1
