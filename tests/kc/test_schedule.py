import json
from pathlib import Path

import pytest

BIQUAD = Path(__file__).parents[2] / "samples/graphs/biquad.dot"


@pytest.mark.parametrize("scheduler", ["auto", "ims", "sms", "slack", "exact"])
def test_json(cli, scheduler):
    found = json.loads(cli("schedule", BIQUAD, "--scheduler", scheduler, "--json").out)
    assert (found["ii"], found["mii"], found["res_mii"], found["optimal"]) == (4, 4, 3, True)
    assert len(found["times"]) == 9
    assert found["times"]["y"] - found["times"]["a1"] == 3


def test_the_listing_explains_an_ii_above_mii(cli, tmp_path):
    path = tmp_path / "crowded.dot"
    path.write_text(
        'digraph { units="m:1"; edge [delay=1]; b, "[red]c" [unit=m]\n'
        'a -> {b "[red]c"} -> d; d -> a [distance=1] }'
    )
    out = cli("schedule", path).out
    assert "II 4, optimal" in out
    assert "MII 3" in out
    assert "crowds m into too few cycles" in out
    assert "[red]c" in out


def test_bad_input(cli, tmp_path):
    path = tmp_path / "bad.dot"
    path.write_text("digraph {\n a -> b [delay=x]\n}")
    status, out, err = cli("schedule", path, "--json")
    assert (status, out) == (1, "")
    assert "bad.dot:2:16: error" in err


LOOP = "digraph { x [label=ld]; m [label=mul]; s [label=phi]; k [label=const]; {x k s} -> m -> s }"


def test_a_missing_delay_is_1_and_one_note_says_so(cli, tmp_path):
    (tmp_path / "g.dot").write_text(LOOP)
    status, out, err = cli("schedule", tmp_path / "g.dot", "--json")
    assert (status, json.loads(out)["ii"], json.loads(out)["times"].keys()) == (0, 2, {"x", "m", "s"})
    assert len(err.splitlines()) == 1
    assert "delay 1 for 3 edges" in err


@pytest.mark.parametrize(
    ("text", "target", "ii"),
    [
        (LOOP, "vliw4", 4),
        ("digraph { m [opcode=mul]; m -> m [distance=1, delay=7]; m -> add }", "vliw4", 7),
        ("digraph { node [opcode=ld]; a; b; c; d; e }", "sc140", 3),
        ("digraph { node [opcode=ld]; a; b; c; d; e; f; g; h; i }", "mesh4x4", 2),
    ],
)
def test_a_target_gives_the_delays_and_units_that_are_not_stated(cli, tmp_path, text, target, ii):
    (tmp_path / "g.dot").write_text(text)
    assert json.loads(cli("schedule", tmp_path / "g.dot", "--target", target, "--json").out)["ii"] == ii
