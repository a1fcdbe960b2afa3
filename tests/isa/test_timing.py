"""Latencies that depend on the reader, post-increments, and keys that have no effect."""

import subprocess
import sys
from pathlib import Path

import pytest

from asm.parser import parse_program
from asm.simulator import Simulator
from backend.options import Options
from backend.strategies import compile_kernel
from isa.load import BUILTIN, builtin_names, load_machine
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.files import read_source

SAMPLES = Path(__file__).parents[2] / "samples"
MADD = """
[[instruction]]
syntax = "madd {acc}, {a}, {b}"
does = "acc = acc + a * b"
timing = "multiply"
"""
BRANCH = '[[instruction]]\nsyntax = "go {l}"\ndoes = "goto(l)"\noperands = { l = "label" }\n'
STORE = '[[instruction]]\nsyntax = "put {a}, {b}"\ndoes = "i32[a] = b"\noperands = { a = "r", b = "r" }\n'


@pytest.fixture
def variant(tmp_path):
    def load(text, base="vliw4"):
        path = tmp_path / "variant.toml"
        path.write_text(f'extends = "{base}"\n{text}\n')
        return load_machine(path)

    return load


def madd(acc, settings=""):
    return f'{settings}\n{MADD}operands = {{ acc = {{ kind = "r", {acc} }}, a = "r", b = "r" }}\n'


def simulate(machine, body):
    text = f".kernel k(n: i32) -> i32\n.argument r0 = n\n.argument r1 = 3\n.result r0\n{body}\nnop\nnop\nhalt"
    return Simulator(parse_program(Source("k.s", text), machine)).run({"n": 1})


@pytest.mark.parametrize(("advance", "cycles"), [(0, 7), (1, 6), (2, 5), (9, 5)])
def test_an_advance_shortens_a_stall_but_never_below_one_cycle(variant, advance, cycles):
    machine = variant(madd(f"advance = {advance}", 'core.pipeline = "interlocked"'))
    outcome = simulate(machine, "madd r0, r1, r1\nmadd r0, r1, r1")
    assert (outcome.outputs["return"], outcome.cycles) == (19, cycles)


def test_a_strict_pipeline_lets_only_the_advanced_operand_read_early(variant):
    machine = variant(madd("advance = 2"))
    assert simulate(machine, "madd r0, r1, r1\nmadd r0, r1, r1").outputs["return"] == 19
    with pytest.raises(Diagnostic, match="takes 3 cycles, and has had 1"):
        simulate(machine, "madd r1, r0, r0\nmadd r0, r1, r1")


@pytest.mark.parametrize(("first", "cycles"), [("madd r0, r1, r1", 5), ("mul r0, r1, r1", 7)])
def test_a_bypass_needs_both_of_its_ends(variant, first, cycles):
    machine = variant(madd("bypass = true", 'core.pipeline = "interlocked"'))
    assert simulate(machine, f"{first}\nmadd r0, r1, r1").cycles == cycles


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (madd("advance = 1, lead = 1"), "both a `lead` and an `advance`"),
        (madd("advance = 1", 'core.pipeline = "exposed"'), "exposed pipeline has no `advance`"),
        ('core.pipeline = "exposed"\ntiming.alu.advance = 1', "exposed pipeline has no `advance`"),
    ],
)
def test_an_impossible_advance_is_refused(variant, text, message):
    with pytest.raises(Diagnostic, match=message):
        variant(text)


@pytest.mark.parametrize(("base", "timing"), [("mesh4x4", "memory"), ("hexagon", "store")])
@pytest.mark.filterwarnings("ignore:.*has no effect")
def test_a_post_increment_does_not_wait_for_its_store(variant, base, timing):
    machine = variant(f"timing.{timing}.latency = 3", base)
    steps = [o for i in machine.instructions if i.stores for o in i.operands if o.written]
    assert steps and {operand.latency for operand in steps} == {1}


def test_slow_memory_leaves_vecadd_at_an_ii_of_1(variant):
    machine = variant("timing.memory.latency = 3", "mesh4x4")
    compiled = compile_kernel(check(read_source(SAMPLES / "dsp/vecadd.k")), machine, Options(unroll=1))
    assert [loop.ii for loop in compiled.generated.loops] == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BRANCH + "latency = 6", "6:1: `latency` has no effect on a branch"),
        ("timing.control.latency = 2\nloops.depth = 0", "`latency` has no effect"),
        (STORE + "latency = 2", "`latency` has no effect on a store"),
        (BRANCH + "alignment = 8", "`alignment` has no effect"),
        (BRANCH + "advance = 1", "`advance` has no effect"),
        (madd("latency = 2"), None),
        (STORE.replace('b = "r"', 'b = { kind = "r", latency = 2 }'), "that is not written"),
        (madd("immediate = true"), "`immediate` has no effect"),
        (madd('own = "me"'), "`own` has no effect"),
        ("energy.hop = 1.0", "without a .grid."),
        ("memory.interleave = 4", "on a single core"),
        ("core.interlocks_when_off = true", "unless the pipeline is interlocked"),
        (f'timing.alu.latency = 2\n{BRANCH}timing = "alu"', None),
    ],
)
def test_a_key_gets_a_warning_if_it_has_no_effect_on_anything(variant, recwarn, text, message):
    if message:
        with pytest.warns(UserWarning, match=message):
            variant(text)
    else:
        variant(text)
        assert not recwarn


@pytest.mark.parametrize("name", builtin_names())
def test_a_copy_of_a_built_in_target_gets_no_warning(name, tmp_path, recwarn):
    copy = tmp_path / "copy.toml"
    copy.write_bytes((BUILTIN / f"{name}.toml").read_bytes())
    load_machine(copy)
    assert not recwarn


@pytest.mark.parametrize("command", ["sim delay.s", "isa show slow.toml go"])
def test_commands_warn_of_a_branch_latency_and_do_not_show_it(tmp_path, command):
    (tmp_path / "slow.toml").write_text(f'extends = "vliw4"\n{BRANCH}latency = 6\n')
    (tmp_path / "delay.s").write_text('.target "slow.toml"\ngo end\nend: halt\n')
    words = [str(tmp_path / word) if "." in word else word for word in command.split()]
    done = subprocess.run([sys.executable, "-m", "kc", *words], capture_output=True, text=True, check=True)
    assert done.stderr.count("slow.toml:6:1: `latency` has no effect on a branch") == 1
    assert "latency" not in done.stdout
