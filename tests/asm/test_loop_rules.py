"""Hardware loops with a least body, no branches, an end label or a count bias."""

from pathlib import Path

import pytest

from asm.parser import parse_program
from asm.printer import format_program
from asm.simulator import Simulator
from backend.options import Options
from isa.load import load_machine
from kc.build import build
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.files import read_source
from lang.inputs import read_cases

SAMPLES = Path(__file__).parents[2] / "samples"
STEP = "addi a0, a0, 1\n"
TWO_LABELS = """
remove = ["cv.setup", "cv.setupi"]

[[instruction]]
syntax = "lsetup $level, {rs1}, {first}, {last}"
does = "set_count($level, rs1, first, last)"
operands.first = { kind = "label", relative = true, range = "u4*4" }
operands.last = { kind = "label", relative = true, range = "u10*4" }
timing = "alu"
each = [{ level = 0 }, { level = 1 }]
"""
VARIANTS = {
    "as it is": "",
    "a bias": "loops.count_bias = 1",
    "an inclusive end": "loops.end_inclusive = true",
    "long bodies": "loops = { min_body = 9, end_gap = 12 }",
    "branches": "loops.branches_inside = true",
    "no interlock": 'core.pipeline = "strict"',
    "two labels": TWO_LABELS,
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def variant(text, base="gap8"):
    Path("variant.toml").write_text(f'extends = "{base}"\n{text}')
    return "variant.toml"


def result_of(code, target="gap8"):
    text = f".kernel k() -> i32\n.result a0\nli a0, 0\n{code}\nret\n"
    return Simulator(parse_program(Source("k.s", text), load_machine(target))).run({}).outputs["return"]


def test_a_loop_runs_from_its_set_up_to_its_label():
    code = f"cv.setupi 1, 5, outer\ncv.setupi 0, 10, inner\n{STEP * 3}inner: {STEP * 2}outer: {STEP}"
    assert result_of(code) == 5 * (10 * 3 + 2) + 1


def test_a_bias_adds_passes_and_an_inclusive_end_a_bundle():
    code = f"cv.setupi 0, 10, end\n{STEP * 3}end: {STEP}"
    assert result_of(code, variant("loops.count_bias = 1")) == 11 * 3 + 1
    assert result_of(code, variant("loops.end_inclusive = true")) == 10 * 4


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (f"cv.setupi 0, 9, end\n{STEP * 2}end:", "has 2 bundles, and needs at least 3"),
        (f"cv.setupi 0, 9, end\nbeqz a0, end\n{STEP * 2}end:", "cannot hold a branch"),
        (f"j into\ncv.setupi 0, 9, end\n{STEP}into: {STEP * 2}end:", "branches into a hardware loop"),
        (f"cv.setupi 1, 9, o\ncv.setupi 0, 9, i\n{STEP * 3}i: {STEP}o:", "must go on for 2 bundles"),
        (f"cv.setupi 1, 9, o\ncv.setupi 0, 9, i\n{STEP * 3}o: {STEP}i:", "not the innermost loop"),
        (f"back: {STEP}cv.setupi 0, 9, back", "ends before it starts"),
        ("cv.setupi 0, 9, nowhere", "there is no label `nowhere`"),
        (f"cv.setupi 0, 9, end\n{STEP * 31}end:", r"\+128 bytes away"),
    ],
)
def test_a_loop_that_breaks_a_rule_is_refused(code, message):
    with pytest.raises(Diagnostic, match=message):
        result_of(code)


@pytest.mark.parametrize(
    ("base", "text", "message"),
    [
        ("vliw4", 'loops.end = ""', "must name the loop's end"),
        ("gap8", 'loops.end = "end{level}"\n' + TWO_LABELS, "a mark ends each loop"),
        ("gap8", "timing.alu.latency = 2", "the loop starts in the next bundle"),
        ("mesh4x4", "loops.min_body = 2", "a mesh cannot have `min_body`"),
    ],
)
def test_rules_that_do_not_fit_together_are_refused(base, text, message):
    with pytest.raises(Diagnostic, match=message):
        load_machine(variant(text, base))


def levels_used(machine, sample):
    """Compile a sample and run its text, whose loops the validator checks. Return the levels that it uses."""
    path = SAMPLES / f"{sample}.k"
    kernel = check(read_source(path))
    text = format_program(build(kernel, machine, Options(unroll=1, effort="low")).program)
    program = parse_program(Source("k.s", text), machine)
    simulator = Simulator(program)
    for case in read_cases(path.with_suffix(".jsonl"), kernel.signature)[:-1]:
        assert simulator.run(case.inputs).outputs == case.expected
    return {level for bundle in program.bundles for level in bundle.ends}


@pytest.mark.parametrize("rules", VARIANTS)
def test_compiled_loops_keep_the_rules(rules):
    machine = load_machine(variant(VARIANTS[rules]))
    assert levels_used(machine, "dsp/fir") == {0, 1}
    assert levels_used(machine, "dsp/horner") == {0}
    assert bool(levels_used(machine, "control/first_run")) == (rules == "branches")


def test_the_rules_hold_for_loops_with_marks_too():
    rules = "loops = { min_body = 4, end_gap = 3, count_bias = -1, branches_inside = false }"
    assert levels_used(load_machine(variant(rules, "vliw4")), "dsp/fir")


def test_pipelining_by_hand_keeps_a_biased_count(cli):
    target = variant("loops.count_bias = 1")
    body = "cv.lw t1, (a1), 4\ncv.lw t2, (a1), 4\ncv.mac a0, t1, t2\n"
    header = ".kernel k(x: i32[40]) -> i32\n.array x\n.argument a1 = &x\n.result a0\n"
    Path("k.s").write_text(f"{header}li a0, 0\ncv.setupi 0, 19, end\n{body}end: ret\n")
    assert cli("pipeline", "k.s", "--target", target, "-o", "fast.s").status == 0
    program = parse_program(read_source("fast.s"), load_machine(target))
    assert "_kernel" in Path("fast.s").read_text()
    assert Simulator(program).run({"x": [3] * 40}).outputs == {"return": 20 * 9}
