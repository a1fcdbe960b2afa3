import random

import pytest

from backend.dot.scheduling import read_graph
from backend.dot.syntax import read_dot, read_dot_source
from lang.diagnostics import Diagnostic, Source

RICH = r"""
# 1 "from the preprocessor"
/* a comment
   on two lines */
STRICT DiGraph "my graph" {
  rankdir = LR; graph [units = "mem:2," + " mul:1"]
  node [unit=mem] edge [delay=1]
  "a \"b\"":out:s -> nodes -> é_1 [distance=2; color=red][delay="3"]  // a chain
  subgraph cluster_0 { node [unit=mul]; units="none"; x, y }
  z [label=<<b>bold</b> &gt;>, width=.5, unit=""]
  {x y} -> {z; 12}
  x -> z [delay=-2]
}"""


def texts(attributes):
    return {key: attribute.text for key, attribute in attributes.items()}


def test_dot_as_tools_write_it():
    dot = read_dot(Source("g.dot", RICH))
    assert (dot.name, texts(dot.attributes)) == ("my graph", {"rankdir": "LR", "units": "mem:2, mul:1"})
    units = {name: node.attributes["unit"].text for name, node in dot.nodes.items()}
    assert units == {
        'a "b"': "mem",
        "nodes": "mem",
        "é_1": "mem",
        "x": "mul",
        "y": "mul",
        "z": "",
        "12": "mem",
    }
    assert [(edge.source, edge.sink, edge.attributes["delay"].text) for edge in dot.edges] == [
        ('a "b"', "nodes", "3"),
        ("nodes", "é_1", "3"),
        ("x", "z", "-2"),
        ("x", "12", "1"),
        ("y", "z", "1"),
        ("y", "12", "1"),
    ]
    assert (dot.nodes["y"].span.line, dot.nodes["y"].span.text) == (9, "y")


def test_a_dependence_graph():
    graph, _ = read_graph(Source("g.dot", RICH))
    assert graph.units == {"mem": 2, "mul": 1}
    assert [(edge.delay, edge.distance) for edge in graph.edges[1:3]] == [(3, 2), (-2, 0)]
    assert graph.nodes[5].alternatives == ((),)


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("", 1, "expected `digraph`, but found the end of the file"),
        ("digraph { a", 12, "expected a statement or `}`"),
        ("digraph { a -> ; }", 16, "expected a name"),
        ('digraph { a [x="1] }', 16, "string is never closed"),
        ("digraph { a /* }", 13, "comment is never closed"),
        ("digraph { a } digraph { b }", 15, "expected the end of the file"),
        ("graph { a -- b }", 1, "direction"),
        ("digraph { a -- b }", 13, "`->`"),
        ("digraph { }", 1, "0 nodes"),
        ("digraph { a -> b [delay=1.5] }", 25, "whole number"),
        ("digraph { a -> b [delay=1, distance=-1] }", 37, "whole number from 0"),
        ('digraph { units="mem" a }', 17, "not a unit and its count"),
        ('digraph { units="m:1,m:2" a }', 17, "twice"),
        ('digraph { units="mem:1" a [unit=men] }', 33, "did you mean `mem`"),
        ('digraph { units="m:0" a [unit=m] }', 31, "there are none"),
        ("digraph { a -> b -> a [delay=1] }", 18, "a -> b -> a has delay 2 but no distance"),
        ('digraph { units="m:1" node [unit=m] a -> b -> a [delay=0] }', 37, "ties `a`"),
    ],
)
def test_a_mistake_has_a_place_and_a_cause(text, column, message):
    with pytest.raises(Diagnostic) as caught:
        read_graph(Source("g.dot", text))
    assert message in str(caught.value)
    assert caught.value.span.column == column


def test_nesting_is_limited():
    with pytest.raises(Diagnostic, match="nests subgraphs"):
        read_dot(Source("g.dot", "digraph " + "{" * 3000 + "}" * 3000))


def test_damaged_text_gives_a_graph_or_a_diagnostic():
    rng, refused = random.Random(0), 0
    for _ in range(600):
        at = rng.randrange(len(RICH))
        text = RICH[:at] + rng.choice(["", *'{}[]";=<>-\\\n', "node", "->"]) + RICH[at + rng.randrange(4) :]
        try:
            assert read_graph(Source("g.dot", text))[0].nodes
        except Diagnostic as problem:
            refused += 1
            assert problem.span
    assert 100 < refused < 600


def test_a_graph_far_past_the_limit_is_refused_before_it_is_parsed():
    chain = "".join(f"n{k} -> n{k + 1}\n" for k in range(50))
    with pytest.raises(Diagnostic, match="far past the limit of 10 nodes"):
        read_dot(Source("g.dot", f"digraph {{ {chain} ?"), max_nodes=10)
    remarks = f'digraph {{ a [label="]{chain}"] /* {chain} */ }}'
    assert list(read_dot(Source("g.dot", remarks), max_nodes=10, max_edges=1).nodes) == ["a"]


def test_a_reopened_subgraph_keeps_its_members_and_defaults():
    text = """digraph { subgraph s { node [k=1]; a; { b } } subgraph s { c } -> d
        subgraph t { subgraph s {} -> e } }"""
    dot = read_dot(Source("g.dot", text))
    assert [(edge.source, edge.sink) for edge in dot.edges] == [("a", "d"), ("b", "d"), ("c", "d")]
    assert [name for name, node in dot.nodes.items() if node.attributes] == ["a", "b", "c"]


def test_latin_1_is_read_only_where_it_is_declared(tmp_path):
    path = tmp_path / "g.dot"
    path.write_bytes("digraph {\n charset=latin1\n café }".encode("latin-1"))
    assert list(read_dot(read_dot_source(str(path))).nodes) == ["café"]
    path.write_bytes("digraph {\n café }".encode("latin-1"))
    with pytest.raises(Diagnostic, match=r"g.dot:2:5: error: .*UTF-8"):
        read_dot_source(str(path))
