"""The exported files, run by a simulator that knows only them and the chip's documented behaviour."""

import csv
import json
import re
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "samples"
NEIGHBOURS = {"ROUT": (0, 0), "SELF": (0, 0), "RCL": (0, -1), "RCR": (0, 1), "RCT": (-1, 0), "RCB": (1, 0)}
ARITHMETIC = {
    "SADD": lambda a, b: a + b,
    "SSUB": lambda a, b: a - b,
    "SMUL": lambda a, b: a * b,
    "SLT": lambda a, b: a << b,
    "SRT": lambda a, b: a % 2**32 >> b,
    "SRA": lambda a, b: a >> b,
    "LAND": lambda a, b: a & b,
    "LOR": lambda a, b: a | b,
    "LXOR": lambda a, b: a ^ b,
    "LNAND": lambda a, b: ~(a & b),
    "LNOR": lambda a, b: ~(a | b),
    "LXNOR": lambda a, b: ~(a ^ b),
    "BSFA": lambda a, b, flags: a if flags < 0 else b,
    "BZFA": lambda a, b, flags: a if flags == 0 else b,
}
BRANCHES = {"BEQ": int.__eq__, "BNE": int.__ne__, "BLT": int.__lt__, "BGE": int.__ge__}


def rows(path):
    return list(csv.reader(path.read_text().splitlines()))


def run(folder):
    """The outputs and the cycles. Reading what a store or a branch left behind is a KeyError."""
    code = rows(folder / "instructions.csv")
    memory = {int(address): int(value) for address, value in rows(folder / "memory.csv")[1:]}
    state, pc, cycles = {}, 0, 1
    while pc is not None:
        before, after, turns, longest = dict(state), pc + 1, 0, 1
        for r, c in ((r, c) for r in range(4) for c in range(4)):
            name, *fields = re.split(",? ", code[5 * pc + 1 + r][c])

            def read(field, r=r, c=c, before=before):
                if field in NEIGHBOURS:
                    return before[(r + NEIGHBOURS[field][0]) % 4, (c + NEIGHBOURS[field][1]) % 4, "ROUT"]
                return before[r, c, field] if field[0] == "R" else 0 if field == "ZERO" else int(field)

            turns += name in ("LWI", "SWI")
            longest = 3 if name == "SMUL" else longest
            if name in ARITHMETIC or name == "LWI":
                value = ARITHMETIC.get(name, memory.__getitem__)(*map(read, fields[1:]))
                state[r, c, "ROUT"] = state[r, c, fields[0]] = (value + 2**31) % 2**32 - 2**31
            elif name != "NOP":
                state.pop((r, c, "ROUT"), None)
                if name == "SWI":
                    memory[read(fields[1])] = read(fields[0])
                elif name == "EXIT":
                    after = None
                elif BRANCHES[name](read(fields[0]), read(fields[1])):
                    after = int(fields[2])
                    assert after > 0
        pc, cycles = after, cycles + max(longest, 1 + turns)
    places = json.loads((folder / "launch.json").read_text())["outputs"]
    outputs = {
        name: [memory[at["address"] + 4 * k] for k in range(*at["shape"])]
        if at["shape"]
        else memory[at["address"]]
        for name, at in places.items()
    }
    return outputs, cycles


def exported(cli, folder, name, case):
    (folder / "in.json").write_text(json.dumps(case["input"]))
    words = "export", SAMPLES / f"{name}.k", "--target", "openedge", "--input", folder / "in.json"
    assert cli(*words, "--unroll", 1, "-o", folder).status == 0
    outputs, cycles = run(folder)
    assert outputs == case["outputs"]
    return cycles


def cases(name):
    return [json.loads(line) for line in (SAMPLES / f"{name}.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", ["dsp/argmax", "dsp/axpy", "traps/guarded_load", "traps/wide_constants"])
def test_the_files_alone_give_the_outputs(cli, tmp_path, name):
    for case in cases(name)[::4]:
        exported(cli, tmp_path, name, case)


@pytest.mark.parametrize(("name", "shipped"), [("gsm", 7), ("sha", 9), ("reversebits", 3)])
def test_loops_beat_the_mappings_that_ship_with_the_chip(cli, tmp_path, name, shipped):
    few, many = cases(f"openedge/{name}")[-2:]
    short, long = (exported(cli, tmp_path, f"openedge/{name}", case) for case in (few, many))
    assert (long - short) / (many["input"]["n"] - few["input"]["n"]) < shipped


def test_the_context_image_holds_each_operation_at_its_word(cli, tmp_path):
    exported(cli, tmp_path, "dsp/dot", cases("dsp/dot")[3])
    code = rows(tmp_path / "instructions.csv")
    count = len(code) // 5
    kernel, *image = (int(word, 16) for word in re.findall(r"0x\w+", (tmp_path / "dot.h").read_text()))
    assert (kernel, len(image)) == (0xF000 + count - 1, 512)
    opcodes = {
        "NOP": 0,
        "SADD": 1,
        "SMUL": 3,
        "BEQ": 16,
        "BNE": 17,
        "BLT": 18,
        "BGE": 19,
        "LWI": 23,
        "SWI": 24,
    }
    for i, r, c in ((i, r, c) for i in range(count) for r in range(4) for c in range(4)):
        name = code[5 * i + 1 + r][c].split()[0]
        assert image[128 * r + c * count + i] >> 19 & 31 == {**opcodes, "EXIT": 25}[name]


def test_a_kernel_that_cannot_fit_is_told_its_size(cli, tmp_path):
    status, _, err = cli(
        "export",
        SAMPLES / "ml/depthwise.k",
        "--target",
        "openedge",
        "--effort",
        "low",
        "-o",
        tmp_path / "out",
    )
    assert status == 1
    assert re.search(r"needs \d+ instructions", err)
    assert not (tmp_path / "out").exists()
