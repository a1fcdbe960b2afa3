"""Loops that a branch closes, and machines with exposed pipelines or delay slots."""

import json
from pathlib import Path

import pytest

from asm.parser import parse_program
from asm.simulator import Simulator
from lang.files import read_source

C62X = Path(__file__).parents[3] / "samples" / "isa" / "c62x.toml"
HEAD = """.kernel k(n: i32, x: i32[n + 1], out y: i32[n + 1]) -> i32
.argument r0 = n
.argument r1 = &x
.argument r2 = &y
.independent r1, r2
.result r0
"""
BODY = "ld.i32 r5, [r1], 4\nmul r6, r5, 3\nst.i32 r6, [r2], 4\n"


@pytest.fixture
def pipeline(cli, tmp_path):
    """Pipelines some text. Returns its loop's report, and a simulator of the new code."""

    def run(text, *flags, target='extends = "vliw4"'):
        machine, source, output = (tmp_path / name for name in ("m.toml", "k.s", "out.s"))
        machine.write_text(target)
        source.write_text(text)
        status, out, err = cli("pipeline", source, "--target", machine, "-o", output, "--json", *flags)
        assert status == 0, err
        (report,) = json.loads(out)["loops"]
        return report, Simulator(parse_program(read_source(output)))

    return run


def outputs(simulator, n):
    return simulator.run({"n": n, "x": list(range(1, n + 2)), "y": [0] * (n + 1)}).outputs


# Each leaves its index in r0. With each: the iterations, and that index, for a given n.
STYLES = {
    "down to zero": ("top: {}sub r0, r0, 1\nbgt r0, 0, top", lambda n: (max(n, 1), min(n - 1, 0))),
    "by threes to an end": (
        "mul r7, r0, 3\nmov r0, -3\ntop: add r0, r0, 3\n{}bne r0, r7, top",
        lambda n: (n + 1, 3 * n),
    ),
    "past a limit": (
        "mov r7, r0\nmov r0, 0\ntop: {}add r0, r0, 5\nble r0, r7, top",
        lambda n: (n // 5 + 1, n // 5 * 5 + 5),
    ),
    "tested before it steps": (
        "mov r7, r0\nmov r0, 0\ntop: {}{{ add r0, r0, 2 | blt r0, r7, top }}",
        lambda n: (-(-n // 2) + 1, -(-n // 2) * 2 + 2),
    ),
    "unsigned, through a register": (
        "mov r7, r0\nmov r0, 0\ntop: {}add r0, r0, 1\nult r8, r7, r0\nbeq r8, 0, top",
        lambda n: (n + 1, n + 1),
    ),
    "tested at the top": (
        "mov r7, r0\nmov r0, 0\ntop: bge r0, r7, out\n{}add r0, r0, 1\njump top\nmov r0, 99\nout:",
        lambda n: (n, n),
    ),
}


@pytest.mark.parametrize("depth", [0, 1], ids=["by a counter", "on the hardware"])
@pytest.mark.parametrize("style", STYLES)
def test_the_count_comes_from_the_branch(style, depth, pipeline):
    code, expected = STYLES[style]
    target = f'extends = "vliw4"\nloops.depth = {depth}'
    report, new = pipeline(f"{HEAD}{code.format(BODY)}\nhalt", "--set", "n=200", target=target)
    assert report["stages"] > 1
    for n in (*range(12), 41):
        trips, index = expected(n)
        assert outputs(new, n) == {"y": [3 * (i + 1) * (i < trips) for i in range(n + 1)], "return": index}


def test_a_loop_that_ends_on_its_data_is_packed_but_reads_no_further(pipeline):
    code = (
        f"{HEAD}top: {BODY}add r7, r0, 1\nxor r8, r5, r7\nand r9, r5, 1\nsub r0, r0, r9\nbgt r0, 0, top\nhalt"
    )
    report, new = pipeline(code.replace("n + 1", "99"), "--set", "n=3")
    assert report["stages"] == 1
    result = new.run({"n": 50, "x": list(range(1, 100)), "y": [0] * 99}).outputs
    assert result["y"] == [3 * i for i in range(1, 100)]


def test_the_level_of_an_outer_hardware_loop_is_left_alone(pipeline):
    inner = "mov r1, r3\nmov r2, r4\nmov r7, r0\ntop: " + BODY + "sub r7, r7, 1\nbge r7, 0, top\n"
    code = f"mov r3, r1\nmov r4, r2\nmov r9, 0\nloop0 3\nloopstart0\n{inner}"
    code += "add r9, r9, 1\nloopend0\nmov r0, r9\nhalt"
    report, new = pipeline(HEAD + code)
    assert report["stages"] > 1
    assert outputs(new, 9) == {"y": [3 * i for i in range(1, 11)], "return": 3}


EXPOSED = 'extends = "vliw4"\ncore.pipeline = "exposed"'
# The store comes before the product lands, so it takes that of the iteration before.
STALE = (
    f"{HEAD}mov r6, 77\nloop0 r0\nloopstart0\nld.i32 r5, [r1], 4\nnop 4\nmul r6, r5, 3\nst.i32 r6, [r2], 4\n"
)


@pytest.mark.parametrize("waits", ["nop 3\n", ""], ids=["it lands in its own iteration", "in the next"])
def test_a_stale_read_keeps_its_meaning(waits, pipeline):
    report, new = pipeline(f"{STALE}{waits}loopend0\nnop 3\nmov r0, r6\nhalt", target=EXPOSED)
    assert report["stages"] > 1
    for n in range(1, 12):
        assert outputs(new, n) == {"y": [77, *range(3, 3 * n, 3), 0], "return": 3 * n}


def test_sequential_code_waits_instead(pipeline):
    _, new = pipeline(f"{STALE}loopend0\nmov r0, r6\nhalt", "--sequential", target=EXPOSED)
    assert outputs(new, 9) == {"y": [*range(3, 30, 3), 0], "return": 27}


def test_a_stale_read_after_the_loop_is_refused(pipeline):
    with pytest.raises(AssertionError, match="`r6` is used before this result lands, across an end"):
        pipeline(f"{STALE}loopend0\nmov r0, r6\nhalt", target=EXPOSED)


@pytest.mark.parametrize("counted", [True, False], ids=["with its waits", "sequential"])
def test_delay_slots(counted, pipeline):
    head = ".kernel k(n: i32, x: i32[n + 1], out y: i32[n + 1]) -> i32\n.result A4\n"
    head += ".argument A4 = &x\n.argument B4 = n\nADD 1, B4, B0 || MVK 0, A7\ntop: LDW *A4++(4), A2\n"
    if counted:
        code = (
            "ADD -1, B0, B0\n[B0] B top\nNOP 2\nMPY A2, A2, A3\nNOP\nADD A3, A7, A7\nRET B3\nMV A7, A4\nNOP 4"
        )
    else:
        code = "MPY A2, A2, A3\nADD A3, A7, A7\nADD -1, B0, B0\n[B0] B top\nMV A7, A4\nRET B3"
    flags = () if counted else ("--sequential",)
    report, new = pipeline(head + code, "--set", "n=200", *flags, target=f'extends = "{C62X}"')
    assert report["ii"] <= 2
    for n in (*range(20), 41):
        assert outputs(new, n)["return"] == sum(i * i for i in range(n + 2))


def test_a_loop_that_names_a_symbol_is_refused(cli, tmp_path):
    source = tmp_path / "f.s"
    source.write_text(
        ".data\nd: .word 1\n.text\nf: lui a1, %hi(d)\nlw a2, %lo(d)(a1)\nadd a0, a0, a2\nbltz a0, f\nret"
    )
    assert "names `d`" in cli("pipeline", source, "--target", "rv32im", "--signature", "f(n: i32)").err
