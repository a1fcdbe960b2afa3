"""Delay slots, conditions in ordinary registers, and clusters."""

from collections import Counter
from pathlib import Path

import pytest

from backend.options import Options
from isa.load import load_machine
from kc.build import build, seeded_inputs
from lang.diagnostics import Diagnostic
from tests.lang.support import checked

SAMPLES = Path(__file__).parents[2] / "samples"
C62X = load_machine(SAMPLES / "isa" / "c62x.toml")


def built(name, machine, **options):
    return build(checked((SAMPLES / f"{name}.k").read_text()), machine, Options(effort="low", **options))


def cycles(compiled, n):
    """Of a run whose outputs equal the interpreter's."""
    return compiled.run_checked(seeded_inputs(compiled.kernel, {"n": str(n)}, n)).cycles


def delayed(slots, **settings):
    return load_machine("vliw4", {"core.delay_slots": slots, "loops.depth": 0, **settings})


def test_both_sides_share_a_dot_product_at_one_cycle_an_element():
    dot = built("dsp/dot", C62X)
    assert cycles(dot, 1000) - cycles(dot, 200) <= 800
    (loop,) = [each for each in dot.compilation.generated.loops if not each.loop.info.is_remainder]
    sides = Counter(unit[-1] for slot in loop.slots for unit, _ in slot.units)
    assert min(sides["1"], sides["2"]) >= sides.total() / 4


@pytest.mark.parametrize(
    "name", ["dsp/argmax", "dsp/cmul", "nest/center", "traps/compact", "control/first_run"]
)
def test_the_c62x_is_right_at_every_short_count(name):
    compiled = built(name, C62X)
    assert all(cycles(compiled, n) for n in (1, 2, 3, 7, 12, 16, 17, 23))


@pytest.mark.parametrize("pipeline", ["strict", "interlocked"])
@pytest.mark.parametrize("slots", [1, 4, 9])
def test_delay_slots_cost_a_pipeline_nothing(slots, pipeline):
    plain = built("dsp/vecadd", delayed(0, **{"core.branch_penalty": 0}), unroll=1)
    slow = built(
        "dsp/vecadd", delayed(slots, **{"core.branch_penalty": 0, "core.pipeline": pipeline}), unroll=1
    )
    assert all(cycles(slow, n) for n in range(14))
    assert cycles(slow, 240) - cycles(slow, 120) == cycles(plain, 240) - cycles(plain, 120)


def test_slots_that_outlast_a_pass_are_primed_in_the_prolog():
    compiled = built("dsp/vecadd", delayed(9), unroll=1)
    (loop,) = compiled.compilation.generated.loops
    assert loop.primed == 9 // (loop.ii * loop.expansion) > 0
    prolog = compiled.assembly.partition("_kernel:")[0]
    assert prolog.count("jump L4_kernel") + prolog.count("jump L3_kernel") == loop.primed


def test_a_branch_in_anothers_slot_takes_effect_at_its_own_time(cli, tmp_path):
    (tmp_path / "k.s").write_text(
        ".kernel k() -> i32\n.result A4\n"
        "MVK 0, A4 || B far\nB near\nNOP\nNOP\nNOP\nADDK 1, A4\nADDK 10, A4\n"
        "near: RET B3\nNOP\nNOP\nNOP\nNOP\nADDK 100, A4\n"
        "far: ADDK 1000, A4\nADDK 10000, A4\n"
    )
    status, out, err = cli("sim", tmp_path / "k.s", "--target", SAMPLES / "isa" / "c62x.toml", "--json")
    assert status == 0, err
    assert '"return": 1101' in out and '"cycles": 13' in out


@pytest.mark.parametrize(
    ("target", "settings", "words"),
    [
        ("mesh4x4", {"core.delay_slots": 1}, "a mesh has no `core.delay_slots`"),
        ("sc140", {"convention.clusters": ["d"]}, "two or more different classes"),
        ("sc140", {"convention.clusters": ["d", "e"]}, "has no class `e`"),
        ("sc140", {"convention.clusters": ["d", "T"]}, "cannot keep values in `T`"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(target, settings, words):
    with pytest.raises(Diagnostic, match=words):
        load_machine(target, settings)
