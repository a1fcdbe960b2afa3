import json
import re
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

import pytest
from pygraphviz import AGraph

from kc.views.stages import Stage

SAMPLES = Path(__file__).parents[2] / "samples"
DOT, PREFIX_SUM = SAMPLES / "dsp/dot.k", SAMPLES / "dsp/prefix_sum.k"
HOSTILE = '[bold]<b>&"x"\\ \x1b[31m'


def squeezed(text):
    return re.sub(" +", " ", text)


def test_the_written_assembly_runs_and_the_report_describes_it(cli, tmp_path):
    text, report = tmp_path / "dot.s", tmp_path / "dot.json"
    flags = ["--target", "mesh4x4", "--unroll", 1, "--set", "n=100"]
    assert cli("compile", DOT, *flags, "-o", text, "--report", report).status == 0
    assert cli("sim", text, "--input", DOT.with_suffix(".jsonl"), "--json").status == 0
    figures = json.loads(report.read_text())
    assert (figures["format"], figures["kernel"], figures["target"]) == (1, "dot", "mesh4x4")
    assert all(array["banks"] for array in figures["arrays"].values())
    (loop,) = figures["loops"]
    assert [loop[key] for key in ("ii", "mii", "res_mii", "rec_mii", "unroll", "optimal")] == [1] * 6
    measured = figures["measured"]
    assert 100 < measured["cycles"] < 120
    assert measured["transfer_cycles"] in (50, 100)  # 200 bytes an array, in two banks or in one
    assert json.loads(cli("run", DOT, *flags, "--json").out)["cycles"] == measured["cycles"]
    assert json.loads(cli("compile", DOT, *flags, "--json").out) == figures


def test_the_listing_gives_the_verdict_and_spells_out_the_recurrence(cli):
    out = squeezed(cli("compile", SAMPLES / "traps/histogram.k", "--target", "vliw4", "--unroll", 1).out)
    assert "II 5, optimal" in out
    assert "a recurrence that takes 5 cycles to advance 1 iteration" in out
    assert re.search(r"└─ st\S* \w+\[.*memory, on \w+ 1 1 assumed", out)
    parts = [
        "verdict",
        "Critical recurrence",
        "Reservation table",
        "_prolog:",
        "_kernel:",
        "_epilog:",
        "code size",
    ]
    assert sorted(parts, key=out.index) == parts


def test_the_listing_of_a_mesh_draws_routes_banks_and_the_true_capacity(cli):
    flags = ["--target", "mesh4x4", "--unroll", 1]
    out = cli("compile", DOT, *flags).out
    assert len(re.findall("[→←↑↓]", out[out.index("Mapping") : out.index("Costs")])) >= 2
    assert re.search(r"bank \d +64 KiB ═ [■□] [■□] · · +\w+: i16\[n\]", out)
    most = int(re.search(r"fit up to n = ([\d,]+)", out)[1].replace(",", ""))
    assert cli("run", DOT, *flags, "--set", f"n={most}").status == 0
    assert "does not fit" in cli("run", DOT, *flags, "--set", f"n={most + 1}").err


def test_advice_is_given_only_where_recompiling_gains(cli):
    flags = ["--target", "vliw4", "--unroll", 1, "--no-expand", "--no-split"]
    out = " ".join(cli("compile", SAMPLES / "traps/long_life.k", *flags).out.split())
    after = re.search(r"leave out --no-split: recompiled, a call takes (\d+) cycles instead of", out)
    split = json.loads(cli("compile", SAMPLES / "traps/long_life.k", *flags[:-1], "--json").out)
    assert int(after[1]) == split["call"]["cycles"]
    assert "advice" not in cli("compile", SAMPLES / "traps/histogram.k", *flags).out


def test_users_text_stays_text(cli, tmp_path):
    kernel = tmp_path / "k.k"
    kernel.write_text(
        f"kernel f(n: i32, out y: i32[n]) {{\n for i in 0..n # {HOSTILE}\n {{ y[i] = i < 3 }} }}"
    )
    out = cli("compile", kernel, "--target", "sc140", "--html", tmp_path / "k.html").out
    assert '[bold]<b>&"x"' in out
    assert "\x1b" not in out
    assert "[bold]&lt;b&gt;&amp;" in (tmp_path / "k.html").read_text()


@pytest.mark.parametrize("stage", get_args(Stage))
def test_emit_replaces_the_listing(stage, cli):
    status, out, _ = cli("compile", PREFIX_SUM, "--target", "sc140", "--unroll", 1, "--emit", stage)
    assert status == 0
    assert ("x: i32[n]" if stage == "asm" else "x[") in out
    assert "verdict" not in out


def test_run_checks_the_outputs_that_a_case_expects(cli, tmp_path):
    case = {"input": {"n": 2, "x": [5, 7]}, "outputs": {"x": [5, 12]}}
    (cases := tmp_path / "cases.jsonl").write_text(json.dumps(case))
    assert json.loads(cli("run", PREFIX_SUM, "--input", cases, "--json").out) == {"outputs": {"x": [5, 12]}}
    assert (
        "equal the interpreter's and the file's"
        in cli("run", PREFIX_SUM, "--input", cases, "--target", "vliw4").out
    )
    cases.write_text(json.dumps(case | {"outputs": {"x": [5, 13]}}))
    status, _, err = cli("run", PREFIX_SUM, "--input", cases)
    assert status == 1
    assert "x[1] is 12, but should be 13" in err


def test_run_notices_code_that_disagrees_with_the_interpreter(cli, monkeypatch):
    from asm.printer import format_program

    monkeypatch.setattr(
        "kc.build.format_program", lambda program: format_program(program).replace("mac ", "msu ")
    )
    status, _, err = cli("run", DOT, "--target", "mesh4x4", "--unroll", 1)
    assert status == 1
    assert "disagrees with the interpreter: return is" in err


@pytest.mark.parametrize(("kind", "label"), [("ddg", "[i]"), ("loadstore", "st "), ("arch", "bank 3")])
def test_graphs_are_drawn_with_no_other_program(kind, label, cli, tmp_path, monkeypatch):
    words = ["graph", SAMPLES / "dsp/add_mul_div.k", "--target", "mesh4x4", "--unroll", 1, "--kind", kind]
    assert any(label in node.attr["label"] for node in AGraph(string=cli(*words).out))
    monkeypatch.setenv("PATH", "")
    assert cli(*words, "-o", tmp_path / "g.svg").status == 0
    assert label in "".join(ElementTree.parse(tmp_path / "g.svg").getroot().itertext())


def test_export_writes_the_assembly_the_header_and_the_c(cli, tmp_path):
    assert cli("export", DOT, "--target", "sc140", "--unroll", 1, "-o", tmp_path / "new folder").status == 0
    assert sorted(path.name for path in (tmp_path / "new folder").iterdir()) == ["dot.c", "dot.h", "dot.s"]
    assert "int32_t dot(int32_t n, const int16_t *__restrict" in (tmp_path / "new folder/dot.h").read_text()
