"""The choice of a front end by a file's suffix, and `kc import`."""

import json
import sys
from types import SimpleNamespace

import pytest

import kc
from lang import front_ends
from lang.check import check
from lang.diagnostics import Source


def as_kernel(unit):
    return f"kernel answer() -> i32 {{ return {int(unit.data)} }}\n"


@pytest.fixture
def number(monkeypatch, tmp_path):
    """A file for a front end that reads one number, and gives the kernel that returns it."""
    front_end = SimpleNamespace(
        check_unit=lambda unit: check(Source(unit.path, as_kernel(unit))),
        translate_unit=lambda unit: {"answer.k": as_kernel(unit), "answer.bin": unit.data},
    )
    monkeypatch.setitem(sys.modules, "number_front_end", front_end)
    monkeypatch.setitem(front_ends.FORMATS, ".number", front_ends.Format("number_front_end"))
    path = tmp_path / "answer.NUMBER"
    path.write_text("42")
    return path


def test_the_suffix_chooses_the_front_end(cli, number):
    assert json.loads(cli("run", number, "--json").out)["outputs"] == {"return": 42}
    assert kc.compile(number, "vliw4").run().outputs == {"return": 42}
    assert cli("compare", number, "--target", "vliw4").status == 0
    assert cli("compare", number).status == 2


def test_import_writes_the_source_and_its_side_files(cli, number, tmp_path):
    folder = tmp_path / "new" / "folder"
    status, out, _ = cli("import", number, "-o", folder)
    assert (status, out.splitlines()) == (0, [str(folder / "answer.k"), str(folder / "answer.bin")])
    assert json.loads(cli("run", folder / "answer.k", "--json").out)["outputs"] == {"return": 42}


def test_a_kernel_file_is_not_imported(cli, tmp_path):
    status, _, err = cli("import", "samples/dsp/dot.k", "-o", tmp_path / "out")
    assert status == 1
    assert "not a kind of file that can be imported" in err
    assert not (tmp_path / "out").exists()
