import json
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "samples"
FLAGS = ("--no-expand", "--scheduler", "sms")


def cycles_an_iteration(cli, tmp_path, program, arrays):
    def cycles(n):
        data = tmp_path / "in.json"
        data.write_text(json.dumps({"n": n, **arrays(n)}))
        return json.loads(cli("sim", program, "--input", data, "--json").out)["cycles"]

    return (cycles(120) - cycles(20)) / 100


@pytest.mark.parametrize(
    ("name", "before", "arrays"),
    [
        ("mpy_mac", 4, lambda n: {"gain": 3, "x": [1] * n, "w": [2] * n, "bias": [3] * n}),
        ("gsm_half_rate", 5, lambda n: {"rc": 3, "rc2": 4, "v": [1] * 2 * n, "p": [2] * n}),
    ],
)
def test_splitting_speeds_up_the_samples(cli, tmp_path, name, before, arrays):
    source, out, report = SAMPLES / f"asm/{name}.s", tmp_path / "out.s", tmp_path / "report.json"
    assert cli("pipeline", source, "-o", out, *FLAGS, "--no-split").status == 0
    assert cycles_an_iteration(cli, tmp_path, out, arrays) == before
    listing = cli("pipeline", source, "-o", out, "--report", report, *FLAGS).out
    assert cycles_an_iteration(cli, tmp_path, out, arrays) == 3
    assert "splits the anti edge" in listing
    assert name != "mpy_mac" or "tfr d3,d7 splits" in listing
    (loop,) = json.loads(report.read_text())["loops"]
    assert (loop["rec_mii_before_split"], loop["ii"]) == (before, 3)


def test_the_gsm_loop_is_the_gsm_kernel(cli):
    result = cli(
        "pipeline", SAMPLES / "asm/gsm_half_rate.s", "--input", SAMPLES / "dsp/gsm_aflat.jsonl", "--json"
    )
    assert result.status == 0, result.err
    assert json.loads(result.out)["measured"]["cases"] > 3


def test_a_false_promise_is_caught_and_nothing_is_written(cli, tmp_path):
    source, out = tmp_path / "loop.s", tmp_path / "out.s"
    source.write_text(
        ".target sc140\n.kernel k(inout a: i32[21])\n.argument r0 = &a\n.argument r1 = &a + 4\n"
        ".independent r0, r1\ndoen0 #20\nloopstart0\n"
        "move.l (r0)+,d1\nadd #1,d1,d2\nmove.l d2,(r1)+\nloopend0\nstop\n"
    )
    out.write_text("old")
    status, _, err = cli("pipeline", source, "-o", out)
    assert (status, out.read_text()) == (1, "old")
    assert "disagrees with the original" in err
    assert ".independent" in err
