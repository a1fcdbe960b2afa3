import json

import pytest

DOT_PRODUCT = """// as a CGRA tool would write it
digraph "dot product" {
  "x[i]" [opcode=load]; y [opcode="LOAD"]; k [opcode=const, constVal=3];
  product [opcode=mul]; add [opcode=add]; sum [opcode=phi];
  "x[i]" -> product [operand=0]; y -> product [operand=1]; k -> add;
  product -> add; sum -> add; /* unmarked: */ add -> sum;
}
"""


@pytest.fixture
def run(cli, tmp_path):
    def run(text, *flags, target="mesh4x4"):
        (tmp_path / "g.dot").write_text(text)
        return cli("map", tmp_path / "g.dot", "--target", target, *flags)

    return run


def test_json_has_a_slot_for_each_operation_and_the_back_edge_is_announced(run):
    status, out, err = run(DOT_PRODUCT, "--json")
    found = json.loads(out)
    assert (status, found["ii"], found["mii"], found["optimal"]) == (0, 2, 2, True)
    slots = {slot["value"]: slot for slot in found["slots"] if not slot["copy"]}
    assert slots.keys() == {"x[i]", "y", "product", "add", "sum"}
    assert slots["y"]["pe"][1] < 2
    assert slots["sum"]["time"] < slots["add"]["time"]
    assert "g.dot:6" in err
    assert "`add` -> `sum` closes a cycle" in err


def test_the_listing_draws_the_grid_and_the_recurrence(run):
    out = run(DOT_PRODUCT).out
    assert all(words in out for words in ("II 2, optimal", "Critical recurrence", "cycle 1", "x[i] from"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("digraph { alpha [opcode=add]; alpha -> alpah }", "did you mean `alpha`"),
        ("digraph { k [opcode=const] }", "has 0 operations"),
        ("digraph { a [opcode=add]; a -> a [distance=-1] }", "whole number"),
        ("digraph { a [opcode=add]; a -> a [distance=65] }", "at most 64 iterations"),
    ],
)
def test_a_bad_graph_is_told_why(run, text, message):
    status, out, err = run(text)
    assert (status, out) == (1, "")
    assert message in err


def test_a_load_needs_a_machine_with_a_port(run, tmp_path):
    (tmp_path / "bare.toml").write_text('format = 1\nextends = "mesh4x4"\nmemory.columns = []\n')
    status, _, err = run(DOT_PRODUCT, target=tmp_path / "bare.toml")
    assert status == 1
    assert "`x[i]` is a load, but no PE" in err


def test_a_vliw_is_refused(run):
    assert "not a mesh" in run(DOT_PRODUCT, target="sc140").err
