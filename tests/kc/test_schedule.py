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
    path.write_text("digraph {\n a -> b\n}")
    status, out, err = cli("schedule", path, "--json")
    assert (status, out) == (1, "")
    assert "bad.dot:2:4: error" in err
