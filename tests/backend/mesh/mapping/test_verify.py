import pytest
from attrs import evolve

from backend.mesh.mapping.model import (
    Mapping,
    MappingProblem,
    OperandSource,
    Placement,
    PlacementNode,
    ValueEdge,
    order_edge,
)
from backend.mesh.mapping.registers import Tap, Writer, allocate_registers
from backend.mesh.mapping.verify import verify_mapping
from backend.verify.error import VerificationError
from tests.backend.mesh.mapping.problems import mesh, plain

# x is loaded on PE 0 and copied to PE 1; PE 2 accumulates it, and PE 1 stores the sum.
PROBLEM = MappingProblem(
    mesh(),
    (
        PlacementNode("x", reads=1, holds=("p",), group="a"),
        PlacementNode("sum", home="s"),
        PlacementNode("store", yields=False, writes=1, group="a"),
    ),
    (ValueEdge(0, 1), ValueEdge(1, 1, 1), ValueEdge(1, 2)),
    (order_edge(0, 2, 1),),
)
GOOD = Mapping(
    3,
    (
        Placement(0, 0, 0),
        Placement(1, 2, 2, 0),
        Placement(2, 1, 3),
        Placement(0, 1, 1, None, OperandSource(0)),
    ),
    (OperandSource(3), OperandSource(1, 0), OperandSource(1)),
    {(0, "p"): 0, (2, "s"): 0},
)


def changed(items, index, **fields):
    return tuple(evolve(item, **fields) if k == index else item for k, item in enumerate(items))


def test_a_good_mapping_passes_only_at_an_ii_that_fits():
    verify_mapping(PROBLEM, GOOD)
    with pytest.raises(VerificationError, match="overbooked"):
        verify_mapping(PROBLEM, evolve(GOOD, ii=2))


@pytest.mark.parametrize(
    ("slot", "fields", "fault"),
    [
        (0, {"pe": 3}, "no memory port"),
        (0, {"pe": 16}, "cannot run on"),
        (2, {"pe": 5}, "bank of its group"),
        (2, {"time": 0}, "too soon"),
        (2, {"time": 2}, "not ready"),
        (2, {"time": 6}, "overwritten"),
        (3, {"pe": 4}, "out of reach"),
        (3, {"value": 1}, "not written there"),
        (1, {"register": 1}, "does not write its home"),
        (0, {"register": 0}, "overwrites a held register"),
        (0, {"register": 8}, "not available"),
    ],
)
def test_a_corrupted_slot_is_noticed(slot, fields, fault):
    with pytest.raises(VerificationError, match=fault):
        verify_mapping(PROBLEM, evolve(GOOD, slots=changed(GOOD.slots, slot, **fields)))


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"reserved": frozenset({(2, 0)})}, "not available"),
        ({"max_stages": 1}, "outside the stages"),
        ({"nodes": changed(PROBLEM.nodes, 0, last=True)}, "last cycle"),
        ({"nodes": changed(PROBLEM.nodes, 0, reads=3)}, "read 0 is overbooked"),
        ({"nodes": changed(PROBLEM.nodes, 2, busy=2)}, "issue slot 1 is overbooked"),
        ({"nodes": changed(PROBLEM.nodes, 1, holds=("k",))}, "lacks a register"),
        ({"edges": changed(PROBLEM.edges, 1, direct=True)}, "must read an output"),
        ({"edges": changed(PROBLEM.edges, 1, distance=2)}, "overwritten"),
    ],
)
def test_a_broken_demand_is_noticed(fields, fault):
    with pytest.raises(VerificationError, match=fault):
        verify_mapping(evolve(PROBLEM, **fields), GOOD)


def test_three_stays_round_the_circle_need_three_registers_though_only_two_overlap():
    edges = (ValueEdge(0, 2), ValueEdge(1, 0, 1), ValueEdge(2, 1, 1))
    writers, taps = [Writer(k, 0, k) for k in range(3)], [Tap(k, True) for k in range(3)]
    assert (
        allocate_registers(MappingProblem(mesh(1, 1, registers=2), plain(3), edges), 3, writers, taps) is None
    )
    roomy = MappingProblem(mesh(1, 1, registers=3), plain(3), edges)
    verify_mapping(roomy, allocate_registers(roomy, 3, writers, taps))
