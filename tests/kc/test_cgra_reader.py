"""`kc sim` on the CSV files of OpenEdgeCGRA."""

import json
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "samples"
IDLE = "NOP,NOP,NOP,NOP\n"
# It sums as many words as the second column's pointer finds a count for.
CODE = (
    f'0\nNOP,LWD R1,NOP,NOP\n{IDLE * 3}1,,,\nLWD ROUT,"SSUB R1, R1, 1",NOP,NOP\n{IDLE * 3}'
    f'2\nNOP,"BNE R1, ZERO, 1",NOP,NOP\n"SADD R0, R0, RCT",NOP,NOP,NOP\n{IDLE * 2}'
    f"3\n{IDLE}SWD R0,NOP,NOP,EXIT\n{IDLE * 2}"
)
FILES = {
    "instructions.csv": CODE,
    "memory.csv": "Address,Data\n100,5\n104,-20\n108,300\n200,3\n",
    "launch.json": '{"load": [100, 200, 0, 0], "store": [400, 0, 0, 0]}',
}


def write(folder, **changes):
    for name, text in FILES.items():
        old, new = changes.get(name.partition(".")[0], ("", ""))
        (folder / name).write_text(text.replace(old, new), newline="")


@pytest.mark.parametrize("ending", ["\n", "\r\n", ",,\n\n"])
def test_code_that_uses_the_pointers(ending, cli, tmp_path):
    write(tmp_path, instructions=("\n", ending), memory=("\n", ending))
    result = json.loads(cli("sim", tmp_path / "instructions.csv", "--json").out)
    assert (result["outputs"], result["cycles"]) == ({"400": 285}, 14)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"instructions": ("SWD R0", "SWX R0")}, "instructions.csv:18:1: error: openedge has no instruction"),
        ({"instructions": ("ZERO, 1", "ZERO, 9")}, "instructions.csv:12:6: error: there is no label"),
        ({"instructions": (",EXIT", "")}, "instructions.csv:18:1: error: expected 4 cells"),
        ({"instructions": ("1,,,\n", "")}, "instructions.csv:6:1: error: expected an instruction's number"),
        ({"memory": ("104,", "105,")}, "memory.csv:3:1: error: an address is a multiple of 4"),
        ({"memory": ("-20", "1.5")}, "memory.csv:3:1: error: expected an address and a word"),
        ({"launch": ("400, ", "")}, "`store` must list 4"),
        ({"launch": ("}", ', "outputs": {"y": {"address": 0}}}')}, "the `shape` of `y`"),
    ],
)
def test_mistakes_are_placed(changes, message, cli, tmp_path):
    write(tmp_path, **changes)
    status, _, err = cli("sim", tmp_path)
    assert status == 1
    assert message in err


def test_what_export_writes_gives_the_same_outputs_and_cycles(cli, tmp_path):
    kernel = tmp_path / "k.k"
    kernel.write_text("""
        kernel k(w: i64, x: i32[2][2], out y: u32[2][2]) -> i64 {
          for i in 0..2 { y[i][1] = x[i][0] | 1 << 31 }
          return w
        }""")
    flags = ("--target", "openedge", "--effort", "low")
    assert cli("export", kernel, *flags, "-o", tmp_path / "out").status == 0
    assert json.loads(cli("sim", tmp_path / "out", "--json").out) == json.loads(
        cli("run", kernel, *flags, "--json").out
    )
