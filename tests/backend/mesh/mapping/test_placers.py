from pathlib import Path

import pytest

from backend.mesh.mapping.model import MappingProblem, PlacementNode, ValueEdge
from backend.mesh.mapping.placement_graphs import architecture_graph, load_store_graph
from backend.mesh.mapping.placers import embed_accesses, pin_in_program_order, place
from backend.options import Options
from backend.strategies import compile_kernel
from isa.load import load_machine
from lang.check import check
from lang.diagnostics import Diagnostic
from lang.files import read_source
from tests.backend.mesh.mapping.problems import QUICK, mesh

DSP = Path(__file__).parents[4] / "samples/dsp"

# b[i] = (a[i] + b[i]) * 5 / 3
ADD_MUL_DIV = MappingProblem(
    mesh(),
    (
        PlacementNode("a", reads=1),
        PlacementNode("b", reads=1, group="b"),
        *map(PlacementNode, ("add", "mul", "div")),
        PlacementNode("b =", yields=False, writes=1, group="b"),
    ),
    (ValueEdge(0, 2), ValueEdge(1, 2), ValueEdge(2, 3), ValueEdge(3, 4), ValueEdge(4, 5)),
)


def sum_of_loads(count):
    nodes = (
        *(PlacementNode(f"x{k}", reads=1) for k in range(count)),
        *(PlacementNode(f"s{k}") for k in range(count - 1)),
    )
    return MappingProblem(mesh(), nodes, tuple(ValueEdge(k, count + k // 2) for k in range(2 * count - 2)))


def loop_of(name, **options):
    kernel = check(read_source(DSP / f"{name}.k"))
    return compile_kernel(kernel, load_machine("mesh4x4"), Options(**options)).generated.loops[0]


def test_the_architecture_graph_has_the_links_and_the_banks():
    graph = architecture_graph(mesh())
    assert (len(graph), graph.number_of_edges()) == (16 + 4, 24 + 8)
    assert (graph.nodes[17], sorted(graph[17])) == ({"label": "bank 1", "kind": "memory"}, [4, 5])


def test_a_store_is_joined_only_to_the_load_of_its_own_array():
    assert sorted(load_store_graph(ADD_MUL_DIV).edges(data="weight")) == [(0, 1, 3), (1, 5, 3)]


def test_the_embedding_puts_joined_accesses_side_by_side():
    pes, hops = embed_accesses(ADD_MUL_DIV), ADD_MUL_DIV.fabric.hops
    assert (hops[pes[0]][pes[1]], pes[1] ^ pes[5]) == (1, 1)


def test_the_embedding_spreads_hundreds_of_accesses_evenly():
    pes = list(embed_accesses(sum_of_loads(200)).values())
    assert {pes.count(pe) for pe in pes} == {25}


def test_naive_goes_row_by_row_and_keeps_an_array_in_its_bank():
    assert pin_in_program_order(ADD_MUL_DIV) == {0: 0, 1: 1, 2: 2, 3: 3, 4: 4, 5: 0}


def test_exhaustive_accounts_for_every_assignment():
    outcome = place(ADD_MUL_DIV, "exhaustive", QUICK)
    assert outcome.mapping.ii == 1
    assert "of 128 assignments: 64 are mirror images" in outcome.note


def test_exhaustive_refuses_with_the_count():
    with pytest.raises(Diagnostic, match="12 loads and stores can be placed in 68,719,476,736 ways"):
        place(sum_of_loads(12), "exhaustive", QUICK)


@pytest.mark.parametrize("name", sorted(path.stem for path in DSP.glob("*.k")))
def test_auto_equals_exhaustive(name):
    assert loop_of(name, unroll=1).ii == loop_of(name, unroll=1, placer="exhaustive").ii


@pytest.mark.parametrize("placer", ["auto", "exhaustive"])
def test_the_store_lands_beside_the_load_of_its_array(placer):
    load, store = (
        slot.pe
        for slot in sorted(loop_of("add_mul_div", placer=placer, unroll=1).slots, key=lambda s: s.time)
        if "b[i]" in slot.label and slot.bank is not None
    )
    assert (store[0], store[1]) == (load[0], 1 - load[1])


def test_four_loads_takes_five_cycles_unpipelined_once_placed():
    assert (
        loop_of("four_loads", pipeline=False).ii
        <= 5
        < loop_of("four_loads", pipeline=False, placer="naive").ii
    )
