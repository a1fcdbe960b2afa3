"""Slips that a newcomer makes on the command line: each is told its cause, and harms no file."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "samples"
DOT, LOOP = SAMPLES / "dsp/dot.k", SAMPLES / "asm/mpy_mac.s"


@pytest.mark.parametrize(
    ("command", "first", "second"),
    [
        (("compile", DOT, "--target", "sc140", "--effort", "low"), "-o", "--report"),
        (("pipeline", LOOP), "-o", "--report"),
    ],
)
@pytest.mark.parametrize("unwritable", ["missing/file", "."])
def test_one_unwritable_output_leaves_the_others_alone(cli, tmp_path, command, first, second, unwritable):
    kept = tmp_path / "kept"
    kept.write_text("old")
    status, _, err = cli(*command, first, kept, second, tmp_path / unwritable)
    assert (status, kept.read_text(), list(tmp_path.iterdir())) == (1, "old", [kept])
    assert "cannot write" in err


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (("compile", DOT, "--target", "sc140", "-o", "-"), 2, "/dev/stdout"),
        (("run", LOOP), 1, "looks like assembly"),
        (("sim", DOT), 1, "it is a kernel"),
        (("explore", DOT, "--target", "vliw4", "--vary", "units.aul=1,2"), 1, "has no `aul`"),
        (("explore", DOT, "--target", "vliw4", "--vary", "timing.lod.latency=1,2"), 1, "mean `load`?"),
        (("explore", DOT, "--target", "vliw4", "--vary", "grid=2x2"), 1, "has no grid"),
    ],
)
def test_the_cause_is_named(cli, words, status, cause):
    result = cli(*words)
    assert result.status == status
    assert cause in result.err


def test_a_mesh_without_memory_ports_is_not_blamed_on_its_loads(cli, tmp_path):
    target = tmp_path / "cut.toml"
    target.write_text('extends = "mesh4x4"\nmemory.columns = [7]\n')
    err = cli("compile", DOT, "--target", target).err
    assert "has a memory port" in err
    assert "memory.columns = [7]" in err


def test_a_mnemonic_stands_for_its_family(cli):
    shown = cli("isa", "show", "vliw4", "ld").out
    assert "ld.i8" in shown
    assert "ld.u16" in shown


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
def test_writing_to_standard_output_keeps_the_file_that_it_goes_to(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as stream:
        words = [sys.executable, "-m", "kc", "pipeline", LOOP, "-o", "/dev/stdout"]
        subprocess.run(words, cwd=SAMPLES.parent, stdout=stream, check=True)
    text = log.read_text()
    assert text.startswith("earlier\n.format 1")
    assert "verdict" in text
