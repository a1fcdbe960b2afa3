"""Files that users have stored must open in every later release. Never regenerate those in `format1/`."""

import json
from pathlib import Path

import pytest

from asm.binary import hex_of, read_program
from isa.load import builtin_names, load_machine

STORED = Path(__file__).with_name("format1")
RELEASED = json.loads((STORED / "released.json").read_text())
PROGRAMS = sorted(path.name for path in STORED.iterdir() if path.suffix in (".s", ".bin"))


@pytest.mark.parametrize("target", builtin_names())
def test_a_built_in_target_keeps_its_fingerprint(target):
    assert load_machine(target).fingerprint == RELEASED.get(target, {}).get("fingerprint"), (
        "Binaries name their machine by this fingerprint, as does code for any file that extends it. "
        "Pin a new target in released.json, with stored code of its own. To change a released one, give "
        "the new machine a new name, or ship the old file too and have the loader find it by fingerprint."
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_stored_code_gives_the_same_outputs_in_the_same_cycles(cli, name):
    status, out, err = cli("sim", STORED / name, "--input", STORED / "weigh.jsonl", "--json")
    assert status == 0, err
    assert [json.loads(line)["cycles"] for line in out.splitlines()] == RELEASED[Path(name).stem]["cycles"]


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.endswith(".bin")])
def test_stored_text_assembles_to_the_stored_words(name):
    binary = STORED / name
    assert hex_of(read_program(binary.with_suffix(".s"))) == hex_of(read_program(binary))
