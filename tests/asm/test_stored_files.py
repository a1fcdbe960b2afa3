"""Files that users have stored must open in every later release. Never regenerate those in `format1/`."""

import json
from pathlib import Path

import pytest

from asm.binary import hex_of, read_program
from isa.load import load_machine, load_released

STORED = Path(__file__).with_name("format1")
RELEASED = json.loads((STORED / "released.json").read_text())
PROGRAMS = sorted(path.name for path in STORED.iterdir() if path.suffix in (".s", ".bin"))


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_machine_is_still_found_by_its_fingerprint(name):
    variant, fingerprint = STORED / f"{name}.toml", RELEASED[name]["fingerprint"]
    target = str(variant) if variant.exists() else name
    machine = load_released(target, fingerprint) or load_machine(target)
    assert machine.fingerprint == fingerprint, (
        "Stored code names its machine by this fingerprint. Before changing a built-in file, "
        "copy its released text into isa/targets/released/format1/, and never edit that copy."
    )


@pytest.mark.parametrize(
    ("target", "fingerprint"), [("hexagon", "a15b327e6ccb67ab"), ("openedge", "8a77a4b6b889f07e")]
)
def test_a_later_version_of_a_machine_is_found_too(target, fingerprint):
    assert (load_released(target, fingerprint) or load_machine(target)).fingerprint == fingerprint


@pytest.mark.parametrize("name", PROGRAMS)
def test_stored_code_gives_the_same_outputs_in_the_same_cycles(cli, name):
    status, out, err = cli("sim", STORED / name, "--input", STORED / "weigh.jsonl", "--json")
    assert status == 0, err
    assert [json.loads(line)["cycles"] for line in out.splitlines()] == RELEASED[Path(name).stem]["cycles"]


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.endswith(".bin")])
def test_stored_text_assembles_to_the_stored_words(name):
    binary = STORED / name
    stored = read_program(binary)
    assert hex_of(read_program(binary.with_suffix(".s"), stored.machine)) == hex_of(stored)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.endswith(".bin")])
def test_a_stored_binary_disassembles_to_text_that_runs(cli, tmp_path, name):
    text = tmp_path / "again.s"
    assert cli("disasm", STORED / name, "-o", text)[0] == 0
    before, after = (cli("sim", path, "--input", STORED / "weigh.jsonl") for path in (STORED / name, text))
    assert after[:2] == (0, before[1])


@pytest.mark.parametrize(("name", "target"), [("openedge", "openedge"), ("encoded", STORED / "encoded.toml")])
def test_a_stored_binary_opens_with_its_changed_target_given(name, target):
    today = load_machine(target)
    assert today.fingerprint != RELEASED[name]["fingerprint"]
    assert read_program(STORED / f"{name}.bin", today).machine.fingerprint == RELEASED[name]["fingerprint"]


def test_a_stored_binary_is_refused_once_the_users_own_file_changes(cli, tmp_path):
    (tmp_path / "encoded.bin").write_bytes((STORED / "encoded.bin").read_bytes())
    (tmp_path / "encoded.toml").write_text("units.word = 5\n" + (STORED / "encoded.toml").read_text())
    status, _, err = cli("disasm", tmp_path / "encoded.bin")
    assert status == 1 and "has changed since" in err
