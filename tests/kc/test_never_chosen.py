"""`kc isa check` names the forms that the compiler cannot choose, and only those."""

from pathlib import Path

import pytest

from backend.options import Options
from isa.load import load_machine
from kc.authoring.never_chosen import never_chosen
from kc.build import build
from lang.check import check
from lang.diagnostics import Source

SAMPLES = Path(__file__).parents[2] / "samples"
BASE = """extends = "vliw4"
registers.m = 1
registers.acc = { count = 2, bits = 40 }
operands = { m = "m", acc = "acc", e = "r" }
"""
MOVES = {"lac {acc}, {a}": "acc = a", "sac {d}, {acc}": "d = acc"}
CASES = {
    "pre {d}, {a}": ("d = i32[a + 4]; a = a + 4", "", "the compiler steps after the access"),
    "rev {d}, {a}, {b}": ("d = i32[a]; a = bitrev(bitrev(a) + b)", "", "nor steps round a buffer"),
    "ring {d}, {a}, {b}": ("d = i32[a]; a = a & ~b | a + 4 & b", "", "may lie at any address"),
    "addm {d}, {a}": ("d = a + m", "", "no instruction puts a value in `m`"),
    "plus {d}, {a}, {b}": ("d = a + b", "duration = 2", "does the same at no more cost"),
    "slow {d}, {a}, {b}, {e}": ("d = a - b ^ e", "duration = 9", "done one by one"),
    "dbnz {a}, {target}": ("a = a - 1; if a != 1 { goto(target) }", "", "of which one is control"),
    "mac40 {acc}, {a}": ("acc = max(acc, a)", 'wide = ["acc"]', "reads the bits above the low word"),
    "quick {d}, {a}, {b}, {e}": ("d = a + b ^ e", "", None),
    "both {d}, {e}, {a}, {b}": ("d = a + b; e = a - b", "", None),
}


def test_each_form_has_its_reason(tmp_path):
    entries = {**{syntax: (does, "", None) for syntax, does in MOVES.items()}, **CASES}
    text = BASE
    for syntax, (does, more, _) in entries.items():
        text += f'[[instruction]]\nsyntax = "{syntax}"\ndoes = "{does}"\ntiming = "alu"\n{more}\n'
    (tmp_path / "m.toml").write_text(text)
    found = {each.forms[0].text: each.reason for each in never_chosen(load_machine(tmp_path / "m.toml"))}
    for syntax, (_, _, reason) in entries.items():
        assert reason in found[syntax] if reason else syntax not in found, syntax


@pytest.mark.parametrize("target", ["hexagon", "openedge", *map(str, sorted(SAMPLES.glob("isa/*.toml")))])
def test_compiled_code_has_none_of_the_listed_forms(target):
    machine = load_machine(target)
    listed = {form for each in never_chosen(machine) for form in each.forms}
    for name in ("dsp/argmax.k", "codec/copy_until.k"):
        kernel = check(Source(name, (SAMPLES / name).read_text()))
        program = build(kernel, machine, Options(effort="low", unroll=1)).program
        assert listed.isdisjoint(each.instruction for bundle in program.bundles for each in bundle.operations)
