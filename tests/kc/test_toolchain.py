import json
from pathlib import Path

import pytest

from isa.load import builtin_names, load_for_assembly, load_machine
from isa.schema import SCHEMA

ROOT = Path(__file__).parents[2]
DOT = ROOT / "samples/dsp/dot.k"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("target", [name for name in builtin_names() if not name.startswith("hexagon")])
def test_a_binary_runs_as_its_text_does_and_survives_disassembly(cli, target):
    assert cli("compile", DOT, "--target", target, "--effort", "low", "--unroll", 1, "-o", "k.s").status == 0
    for words in ("asm k.s -o k.bin", "disasm k.bin -o back.s", "asm back.s -o back.bin"):
        assert cli(*words.split()).status == 0
    assert Path("k.bin").read_bytes() == Path("back.bin").read_bytes()
    text, binary = (
        cli("sim", name, "--input", DOT.with_suffix(".jsonl"), "--json") for name in ("k.s", "k.bin")
    )
    assert (text.status, text.out) == (0, binary.out)


def test_corrupting_any_instruction_of_a_loop_is_noticed(cli):
    cli("compile", DOT, "--target", "mesh4x4", "--unroll", 1, "-o", "k.s")
    lines = Path("k.s").read_text().splitlines()
    start = next(n for n, line in enumerate(lines) if line.endswith("kernel:"))
    end = next(n for n in range(start, len(lines)) if "loopend" in lines[n])
    operations = [n for n in range(start, end) if ") " in lines[n].split(";")[0]]
    assert len(operations) >= 3
    for n in operations:
        head, closing = lines[n].partition(") ")[0], "}" * ("}" in lines[n].split(";")[0])
        Path("bad.s").write_text("\n".join([*lines[:n], f"{head}) mov out, 1 {closing}", *lines[n + 1 :]]))
        status, _, err = cli("sim", "bad.s", "--input", DOT.with_suffix(".jsonl"), "--json")
        assert status == 1
        assert "not those that this case expects" in err or "undefined" in err


def test_a_trace_shows_each_bundle_and_keeps_out_of_the_json(cli):
    Path("k.s").write_text(".target vliw4\n.kernel k() -> i32\n.result r0\nmov r0, 6\nadd r0, r0, 1 | halt\n")
    status, out, err = cli("sim", "k.s", "--trace", "--json")
    assert (status, json.loads(out)["outputs"]) == (0, {"return": 7})
    assert " ".join(err.split()) == "0 line 4 mov r0, 6 -> r0=6 1 line 5 add r0, r0, 1 halt -> r0=7"


def test_illegal_assembly_leaves_the_output_file_alone(cli):
    Path("k.s").write_text(".target sc140\nadd #99999,d0,d0\n")
    Path("k.bin").write_text("old")
    status, _, err = cli("asm", "k.s", "-o", "k.bin")
    assert (status, Path("k.bin").read_text()) == (1, "old")
    assert "k.s:2:1" in err
    assert "sc140.toml:" in err


def test_targets_lists_each_with_a_description(cli):
    listed = json.loads(cli("targets", "--json").out)
    assert [target["name"] for target in listed] == builtin_names()
    assert all(target["description"] for target in listed)


@pytest.mark.parametrize("target", builtin_names())
def test_every_built_in_target_has_a_clean_file_and_a_reference(cli, target):
    from asm.ambiguity import ambiguous_syntax
    from isa.lint import overlapping_encodings, unreachable_pes

    machine = load_for_assembly(target)
    checks = (ambiguous_syntax, overlapping_encodings, unreachable_pes)
    assert [str(problem) for check in checks for problem in check(machine)] == []
    assert cli("isa", "show", target).out.count("\n    does ") == len(machine.instructions)


def test_a_new_file_passes_its_check_and_is_never_overwritten(cli):
    assert cli("isa", "new", "my.toml").status == 0
    assert cli("isa", "check", "my.toml").status == 0
    assert "already exists" in cli("isa", "new", "my.toml").err
    Path("sub").mkdir()
    assert cli("isa", "new", "sub/variant.toml", "--extends", "my.toml").status == 0
    assert len(load_machine("sub/variant.toml").instructions) == len(load_machine("my.toml").instructions)


def test_check_names_the_line_of_each_mistake(cli):
    Path("bad.toml").write_text(
        """format = 1
extends = "openedge"
remove = ["SWI", "SWD"]
grid.wrap = false
grid.links = { RCL = [0, -1], RCR = [0, 1], RCT = [0, 2], RCB = [0, -2] }
memory.rows = [0]
[[instruction]]
syntax = "MAX {d}, {a}, {b}"
does = "d = max(a, b)"
opcode = 2
[[instruction]]
syntax = "max {d}, {a}, {b}"
does = "d = min(a, b)"
"""
    )
    status, out, err = cli("isa", "check", "bad.toml")
    assert (status, out.count("FAILED")) == (1, 5)
    assert "bad.toml:8:10: error: the encoding of `MAX {d}, {a}, {b}` overlaps that of `SSUB" in err
    assert "bad.toml:12:10: error: ambiguous syntax" in err
    assert "bad.toml:5:1: error: unreachable PEs" in err
    assert "a store of `i32`" in err


def test_the_published_schema_is_the_loaders_and_accepts_every_target(cli):
    import tomllib

    from jsonschema import Draft202012Validator

    assert json.loads((ROOT / "docs/isa.schema.json").read_text()) == json.loads(cli("isa", "schema").out)
    Draft202012Validator.check_schema(SCHEMA)
    validator = Draft202012Validator(SCHEMA)
    for path in (ROOT / "isa/targets").glob("*.toml"):
        validator.validate(tomllib.loads(path.read_text()))
    assert not validator.is_valid({"format": 1, "grid": {"rows": "four"}})
