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


UNSPACED = """.target vliw4
.kernel k(n: i32, x: i32[n]) -> i32
.argument r0 = n
.argument r1 = &x
.result r0
    mov r2, 0
    mov r4, 1
    mov r5, 2
    mul r6, r5, r5 | jump go        ; the branch's target comes too soon
go: add r2, r2, r6
    loop0 r0
    loopstart0
    add r2, r2, r4                  ; so does the next iteration
    ld.i32 r3, [r1], 4
    div r7, r3, r5
    mul r4, r3, r3                  ; the divider holds the multiplier
    mov r7, 1                       ; it would overtake the quotient
    mul r4, r4, r7
    loopend0
    add r2, r2, r4
    mul r0, r2, r5
    halt
"""


def test_sequential_code_need_not_wait_for_results(cli, tmp_path):
    source, out, data = tmp_path / "loop.s", tmp_path / "out.s", tmp_path / "in.json"
    source.write_text(UNSPACED)
    data.write_text('{"n": 5, "x": [1, 2, 3, 4, 5]}')
    result = cli("pipeline", source, "-o", out)
    assert result.status == 0, result.err
    assert "empty bundles" in result.out
    assert json.loads(cli("sim", out, "--input", data, "--json").out)["outputs"] == {
        "return": 2 * (4 + 1 + 55)
    }


def test_code_that_waits_already_is_given_nothing(cli):
    assert json.loads(cli("pipeline", SAMPLES / "asm/mpy_mac.s", "--json").out)["notes"] == []


def test_code_without_an_interface_is_told_to_declare_one(cli, tmp_path):
    source = tmp_path / "loop.s"
    source.write_text(".target sc140\ndoen0 #9\nloopstart0\nmove.w (r0)+,d1\nloopend0\nstop\n")
    status, _, err = cli("pipeline", source)
    assert status == 1
    assert "`.argument` places them" in err


GUARDED = """.target vliw4
.kernel f(n: i32, inout x: i32[4*n+64], inout y: i32[4*n+64], out z: i32[16])
.argument r0 = n
.argument r1 = &x
.argument r2 = &y
.argument r3 = &z
add r1, r1, 64
add r2, r2, 64
mov r7, 8
mov r8, -4
gt p0, r7, r7
gt p1, r8, r8
loop0 r0
loopstart0
st.i32 r8, [r1], 4
ld.i32 r8, [r1 + 12]
(!p1) ld.i16 r8, [r1 - 2]
(!p1) ld.i8 r8, [r1 - 2]
loopend0
(!p0) add r7, r7, 1
st.i32 r7, [r2]
halt
"""


def report_of(cli, tmp_path, text, *flags):
    source = tmp_path / "loop.s"
    source.write_text(text)
    assert cli("pipeline", source, *flags).status == 0
    return json.loads(cli("pipeline", source, "--json", *flags).out)


def test_a_loop_that_would_get_slower_is_kept(cli, tmp_path):
    report = report_of(cli, tmp_path, GUARDED)
    (loop,) = report["loops"]
    assert report["measured"]["cycles"] == report["measured"]["cycles_before"] == 202
    assert (loop["ii"], loop["optimal"], loop["pipelined"]) == (6, False, False)
    assert loop["lower_bound"] <= 6
    assert "left as it was: it takes 6 cycles an iteration" in report["notes"][-1]


def test_a_bound_that_the_original_could_beat_is_not_called_optimal(cli, tmp_path):
    padded = GUARDED.replace("loopend0", "nop\n" * 9 + "loopend0")
    report = report_of(cli, tmp_path, padded)
    (loop,) = report["loops"]
    assert report["measured"]["cycles"] < report["measured"]["cycles_before"]
    assert loop["lower_bound"] <= 6
    assert loop["ii"] <= 6 or not loop["optimal"]


def test_a_count_too_short_to_gain_keeps_the_original(cli, tmp_path):
    report = report_of(cli, tmp_path, (SAMPLES / "asm/mpy_mac.s").read_text(), "--set", "n=1")
    assert report["measured"]["cycles"] == report["measured"]["cycles_before"]
    assert "cycles instead of" in report["notes"][-1]
