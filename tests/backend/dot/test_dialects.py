"""One small loop in the style of each tool, and graphs as people type them."""

import pytest

from backend.dot.dataflow import read_dataflow
from backend.dot.syntax import read_dot
from lang.diagnostics import Source


def read(text, *overrides):
    return read_dataflow(read_dot(Source("g.dot", text)), overrides)


def opcodes(graph):
    return {name: reading.opcode for name, reading in graph.operations.items()}


def carried(graph):
    return {(edge.source, edge.sink): edge.distance for edge in graph.edges if edge.distance}


def note(graph):
    return "; ".join(graph.remarks.clauses)


def test_cgra_mapper_keeps_to_program_order():
    graph = read(
        """digraph "DFG for'clip' function" {
        Node0phi[label="Φ"]; Node1phi[label="Φ"]; Node2load[label="ld"]; Node3fadd[label="+"];
        Node4phi[label="(4) phi"]; Node5getelementptrstore; Node6br[label="br"];
        edge [color=blue]
        Node6br -> Node0phi; Node6br -> Node2load
        edge [color=red]
        Node0phi -> Node1phi; Node1phi -> Node3fadd; Node2load -> Node3fadd
        Node0phi -> Node4phi; Node3fadd -> Node4phi; Node4phi -> Node0phi
        Node4phi -> Node5getelementptrstore; Node4phi -> Node6br }"""
    )
    assert list(opcodes(graph).values()) == ["phi", "phi", "load", "fadd", "phi", "store", "br"]
    # Node4phi joins the arms of a condition, so nothing that enters it is carried.
    assert carried(graph).keys() == {
        ("Node6br", "Node0phi"),
        ("Node6br", "Node2load"),
        ("Node4phi", "Node0phi"),
        ("Node0phi", "Node1phi"),
    }
    assert "CGRA-Mapper" in note(graph)


def test_early_cgra_mapper_draws_the_sequence_and_points_stores_at_their_address():
    graph = read(
        """digraph "DFG for'fill' function" {
        Node0xa0[label="  %p = phi i32* [ %q, %body ], [ %out, %entry ]"];
        Node0xb0[label="  store i32 0, i32* %p, align 4"];
        Node0xc0[label="  %q = getelementptr i32, i32* %p, i64 1"];
        Node0xa0 -> Node0xb0; Node0xb0 -> Node0xc0
        edge [color=red]
        Node0xb0 -> Node0xa0; Node0xa0 -> Node0xc0; Node0xc0 -> Node0xa0 }"""
    )
    assert list(opcodes(graph).values()) == ["phi", "store", "add"]
    edges = [(edge.source[-2:], edge.sink[-2:], edge.distance) for edge in graph.edges]
    assert edges == [("a0", "b0", None), ("a0", "c0", None), ("c0", "a0", 1)]


def test_morpher_marks_back_edges_by_dashes_and_not_by_red():
    graph = read(
        """digraph Region_18 {
        "Op_0" [label = " phi i BB=body HyIns=SELECT,\n0, ASAP=0, ALAP=0"]
        "Op_1" [label = " load v BB=body HyIns=LOADH,\n1, ASAP=1, ALAP=1"]
        "Op_2" [label = " OutLoopLOAD C=0x8BB=body HyIns=LOAD,\n2, ASAP=0, ALAP=1"]
        "Op_3" [label = " CMERGEBB=body,\n3, ASAP=2, ALAP=2"]
        "Op_4" [label = " STOREB"]
        "Op_0" -> "Op_1" [style = bold, color = black]; "Op_1" -> "Op_3" [style = bold, color = red];
        "Op_2" -> "Op_4" [style = bold, color = cyan]; "Op_3" -> "Op_0" [style = dashed, color = black];
        "Op_1" -> "Op_4" [style = bold, color = green]; }"""
    )
    assert list(opcodes(graph).values()) == ["select", "load", "copy", "copy", "store"]
    assert carried(graph) == {("Op_3", "Op_0"): 1, ("Op_4", "Op_1"): 1}
    assert [edge.source for edge in graph.edges if not edge.carries_value] == ["Op_2", "Op_4"]
    assert "reversed 1 edge drawn against the dependence: `Op_1` -> `Op_4`" in note(graph)


def test_cgra_me_has_live_values_and_unmarked_phis():
    graph = read(
        """digraph G { const0 [opcode=const, constVal="1"]; base [opcode=input]; i [opcode=phi];
        x [opcode=load]; last [opcode=phi]; next [opcode=add]; result [opcode=output];
        base -> i [operand=LHS]; next -> i [operand=RHS]; i -> next; const0 -> next;
        i -> x [operand=addr]; x -> last; const0 -> last; last -> result }"""
    )
    assert opcodes(graph) == {"i": "phi", "x": "load", "last": "phi", "next": "add"}
    assert carried(graph) == {("next", "i"): 1, ("x", "last"): 1}
    assert "no slot for 1 live-in, 1 live-out and 1 constant" in note(graph)


def test_sat_mapit_labels_nodes_with_llvm_ir():
    graph = read(
        """digraph total { { 0 [label="0    %load = phi i32 [ 0, %entry ], [ %store, %body ]"];
        1 [label="1  offset"]; 2 [label="2    %mul = load i32, i32* %p"];
        3 [label="3    %store = add nsw i32 %load, %mul"];
        7 [label="7 C_-4"]; 8 [label="8 LiveInArg"]; 9 [label="9 LiveOut"];
        0 -> 1 -> 2 -> 3; 3 -> 0 [color=red]; 7 -> 1 [color=goldenrod1]; 8 -> 2; 3 -> 9 } }"""
    )
    assert opcodes(graph) == {"0": "phi", "1": "mul", "2": "load", "3": "add"}
    assert carried(graph) == {("3", "0"): 1}


def test_ccf_says_it_with_colours():
    graph = read(
        """digraph loop_3 { { 0 [shape=box, color=red, label="0"]; 1 [color=black, label="1"];
        node [color=blue]; 2 [label="2"]; 3 [label="3"]; 4 [label="4"]; 5 [label="5"];
        node [color=black]; 6 [label="ConstInt4"]; 7 [label="gPtr1"]; 8 [label="gVar2"];
        1 -> 0 [style=bold, color=red, label=2]; 7 -> 0 [color=orange, label=4]; 0 -> 1; 6 -> 1 [color=gray]
        0 -> 2; 1 -> 4; 3 -> 5; 1 -> 8 [color=orange, label=4]
        2 -> 3 [style=dotted, color=blue, label="4"]; 4 -> 5 [style=dotted, color=blue, label="4"] } }"""
    )
    assert list(opcodes(graph).values()) == ["phi", "", "load", "load", "store", "store"]
    assert carried(graph) == {("1", "0"): 2}


def test_genmap_gives_each_node_a_type():
    graph = read(
        """digraph { # a comment
        "INPUT_0" [type=input]; "3" [type=const,value=3]; "OUTPUT_0" [type=output]
        "op1" [type=op,opcode=MULT]; "op2" [type=op,opcode=SRA]
        "INPUT_0" -> "op1" -> "op2" -> "OUTPUT_0"; "3" -> "op2" [operand=1] }"""
    )
    assert opcodes(graph) == {"op1": "mul", "op2": "sar"}
    assert "GenMap" in note(graph)


def test_express_names_operations_in_labels():
    graph = read(
        """digraph { 1 [label=imp]; IN_2 [label=MemR]; LOD_3; 4 [label=MUL_4]; 5 [label=STR]; 6 [label=exp]
        {1 IN_2 LOD_3} -> 4 -> {5 6} }"""
    )
    assert opcodes(graph) == {"IN_2": "load", "LOD_3": "load", "4": "mul", "5": "store"}


@pytest.mark.parametrize(
    ("attributes", "opcode"),
    [
        ('opcode="ld.i16"', "load"),
        ("opcode=<load>", "load"),
        ("opcode=oload", "copy"),
        ("opcode=butterfly, label=load", "butterfly"),
        ("type=SW", "store"),
        ('label="t = a * b"', "mul"),
        ('label="store y[i+1] = a + b"', "store"),
        ('label="{<f0> + | 3}"', "add"),
        ("label=<<b>LOAD</b><br/>x>", "load"),
        ('label="n3\\nΦ"', "phi"),
        ('label="<<"', "shl"),
        ("label=loadA", "load"),
        ("label=payload", ""),
        ('label="x[i-1]"', ""),
    ],
)
def test_an_operation_is_found_where_it_was_typed(attributes, opcode):
    assert opcodes(read(f"digraph {{ n [{attributes}] }}")) == {"n": opcode}


def test_a_node_in_the_midst_of_the_graph_is_never_left_out():
    graph = read("digraph { a [opcode=add]; b [opcode=output]; a -> b -> out -> a; k [label=3]; k -> a }")
    assert opcodes(graph) == {"a": "add", "b": "copy", "out": ""}


def test_overrides_match_names_labels_and_opcodes_and_the_last_wins():
    text = 'digraph { IN_1; IN_2; n [label="x[i]"]; m [opcode=fetch]; {IN_1 IN_2 n} -> m }'
    graph = read(text, ("IN_*", "ld"), ("IN_2", "const"), ("x*", "load"), ("fetch", "add"), ("IN", "add"))
    assert opcodes(graph) == {"IN_1": "load", "n": "load", "m": "add"}
    assert ["`IN` matches no" in warning for warning in graph.remarks.warnings] == [True]


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("phi1 -> a -> phi2 -> b -> phi1", {("a", "phi2"): 1, ("b", "phi1"): 1}),
        ("start -> phi -> a -> phi", {("a", "phi"): 1}),
        ("a -> phi; b -> phi", {}),
        ("phi1 -> a -> phi2 -> b; b -> phi1 [distance=3]", {("b", "phi1"): 3}),
        ("a -> b; c -> d; edge [color=red]; b -> c; d -> a", {("b", "c"): 1, ("d", "a"): 1}),
        ("a -> b [style=dashed, label=2]; b -> a", {("a", "b"): 2}),
        ("a -> b [color=blue]; b -> a", {("a", "b"): 1}),
        ('a -> b [label="d=2"]; b -> a', {("a", "b"): 2}),
        ("edge [color=red]; a -> b -> c -> a", {("c", "a"): 1}),
        ("a -> b [color=red]; b -> c", {}),
        ("a -> b; b -> a [distance=0]", {("a", "b"): 1}),
        ("a -> b; b -> a [style=invis]", {}),
    ],
)
def test_which_edges_are_carried(edges, expected):
    graph = read(f"digraph {{ {edges} }}")
    assert carried(graph) == expected
    assert graph.remarks.proviso is None


def test_a_label_speaks_where_a_name_only_looks_like_cgra_mappers():
    assert opcodes(read("digraph { Node1a [label=load]; Node2b [label=add] }")) == {
        "Node1a": "load",
        "Node2b": "add",
    }


def test_a_node_that_holds_a_unit_is_an_operation():
    assert opcodes(read("digraph { in [unit=mem]; in -> out }")) == {"in": ""}
