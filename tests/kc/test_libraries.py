"""Imports, tables and promises through the commands and the API."""

import json

import numpy as np
import pytest

import kc

MAIN = """import "lib/sum.k"
kernel main(n: i32, x: i16[n]) -> i32 {
  return weighted(n, x)
}
"""
LIBRARY = """const W: i8[4] = file("w.npy")
fn weighted(n: i32, x: i16[n]) -> i32 {
  assume(n % 3 == 0 && n >= 3)
  var sum = 0
  for i in 0..n {
    sum += x[i] * W[i & 3]
  }
  return sum
}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lib").mkdir()
    (tmp_path / "main.k").write_text(MAIN)
    (tmp_path / "lib/sum.k").write_text(LIBRARY)
    np.save(tmp_path / "lib/w.npy", np.array([1, 2, 3, 4]))
    (tmp_path / "good.json").write_text('{"n": 3, "x": [1, 1, 1]}')
    (tmp_path / "bad.json").write_text('{"n": 2, "x": [1, 1]}')
    return tmp_path


def test_text_given_to_the_api_imports_from_the_current_folder():
    compiled = kc.compile(MAIN, "vliw4", unroll=1)
    assert compiled.run(n=3, x=[1, 10, 100]).outputs == {"return": 321}
    assert compiled.report["measured"]
    with pytest.raises(kc.Error, match=r"sum.k:3:3: error: this promise is broken, with n = 2"):
        compiled.run(n=2, x=[1, 10])


def test_assembly_and_binaries_carry_their_promises(cli):
    assert cli("compile", "main.k", "--target", "mesh4x4", "--unroll", 1, "-o", "main.s").status == 0
    assert cli("asm", "main.s", "-o", "main.bin").status == 0
    for program in ("main.s", "main.bin"):
        assert cli("sim", program).status == 0
        assert json.loads(cli("sim", program, "--input", "good.json", "--json").out)["outputs"]["return"] == 6
        status, _, err = cli("sim", program, "--input", "bad.json")
        assert status == 1
        assert "the promise `n % 3 == 0` of lib/sum.k:3 is broken, with n = 2" in err


@pytest.mark.parametrize(
    ("directive", "message"),
    [('.assume "m > 0"', "no scalar `m`"), ('.assume "n >"', "not a condition"), (".assume 3", "in quotes")],
)
def test_a_wrong_directive_is_refused(cli, project, directive, message):
    (project / "k.s").write_text(f".target vliw4\n.kernel k(n: i32)\n{directive}\n")
    err = cli("sim", "k.s").err
    assert "k.s:3" in err
    assert message in err


def test_the_compilers_own_runs_keep_the_promises(cli):
    status, out, _ = cli("run", "main.k", "--target", "vliw4", "--objective", "energy", "--unroll", 1)
    assert status == 0
    assert "n = 33" in out


def test_an_output_does_not_replace_an_import(cli, project):
    assert "also an input" in cli("compile", "main.k", "--target", "vliw4", "-o", "lib/sum.k").err
    assert (project / "lib/sum.k").read_text() == LIBRARY


def test_a_sweep_sees_a_change_to_an_import_or_a_table(cli, project):
    def points_cached():
        flags = ["--vary", "units.alu=2", "--unroll", 1, "--jobs", 1, "--cache", "cache"]
        assert cli("explore", "main.k", "--target", "vliw4", *flags).status == 0
        return len(list((project / "cache").iterdir()))

    assert (points_cached(), points_cached()) == (1, 1)
    np.save("lib/w.npy", np.array([4, 3, 2, 1]))
    assert points_cached() == 2
    (project / "lib/sum.k").write_text(LIBRARY.replace("+=", "-="))
    assert points_cached() == 3
