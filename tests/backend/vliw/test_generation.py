"""Whole kernels on VLIW machines, run from their text against the interpreter."""

from functools import cache
from pathlib import Path

import pytest

from backend.options import Options
from backend.schedule.graph import EdgeKind
from backend.vliw.lir import Instr, min_distances
from backend.vliw.packetizer import must_stay_ordered
from isa.load import load_machine
from kc.build import build, seeded_inputs
from lang.check import check
from lang.diagnostics import Source

SAMPLES = {path.stem: path for path in (Path(__file__).parents[3] / "samples").glob("*/*.k")}
BARE = str(Path(__file__).with_name("bare.toml"))
TRIPS = range(14)

SWAP = """kernel swap(n: i32, x: i32[n], out y: i32[n]) -> i32 {
  var a = 1; var b = 2; var c = 3
  for i in 0..n { let t = a; a = b; b = c; c = t + x[i]; y[i] = a * b - t }
  return a + 10 * b + 100 * c
}"""
TRANSPOSED = """kernel transposed(n: i32, h: i32, g: i32, x: i32[n], out y: i32[n]) -> i32 {
  var s1 = 5; var s2 = 6
  for i in 0..n { y[i] = mac(s1, h, x[i]); s1 = mac(s2, g, x[i]); s2 = x[i] * 7 }
  return s1 ^ s2
}"""
CONDITIONS = """kernel conditions(n: i32, k: i32, x: i8[n], inout y: i32[n], inout z: i32[n]) {
  for i in 0..n {
    let a = x[i] > 0; let b = x[i] & 1; let c = k > 3
    if a { if b { y[i] = 1 } else if c { z[i] = 2 } }
    if b && c { z[i] += 3 }
    if a { y[i] += 4 }
  }
}"""
DEEP = """kernel deep(n: i32, x: i32[n + 6]) -> i32 {
  var sum = 0
  for a in 0..n % 3 { for b in 0..n % 2 + 1 { for c in a..2 { for d in 0..n % 3 { for e in b..2 {
    for f in 0..n { sum = sum * 3 + x[f + a + b + c + e] - d }
  } } } } }
  return sum
}"""
SEARCH = """kernel search(n: i32, x: u8[n], inout y: i32[n]) -> i32 {
  var last = -1
  for i in 0..n { if x[i] > 225 { break }; y[i] = x[i] * 3; last = i }
  return last
}"""
LATE_INDEX = """kernel late(n: i32, x: i32[n], out y: i32[n]) {
  for i in 0..n { y[i] = ((((x[i] + i) * 3 ^ 5) * 7 ^ 9) * 11 ^ 13) - i }
}"""


@cache
def machine_of(target, overrides):
    return load_machine(target, dict(overrides))


def built(text, target="sc140", overrides=None, **flags):
    kernel = check(Source("k.k", SAMPLES[text].read_text() if text in SAMPLES else text))
    flags = {"unroll": 1, "effort": "low"} | flags
    return build(kernel, machine_of(target, tuple((overrides or {}).items())), Options(**flags))


def cycles(result, n):
    return result.run_checked(
        seeded_inputs(result.kernel, {"n": str(n)} if n is not None else {}, n or 0)
    ).cycles


def rate(result):
    return (cycles(result, 96) - cycles(result, 48)) / 48


def loop(result):
    return result.compilation.generated.loops[0]


MACHINES = {
    "sc140": ("sc140", {}),
    "vliw4": ("vliw4", {}),
    "hexagon": ("hexagon", {}),
    "bare": (BARE, {}),
    "bare, with room": (BARE, {"registers.r": 16}),
    "no loops": ("sc140", {"loops.depth": 0}),
    "few registers": ("sc140", {"registers.d": 8, "registers.r": 8, "loops.depth": 1}),
    "two predicates": ("vliw4", {"registers.r": 8, "registers.p.count": 2, "loops.depth": 0}),
}


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("flags", [{}, {"expand": False}], ids=str)
@pytest.mark.parametrize("text", [SWAP, TRANSPOSED, CONDITIONS, SEARCH], ids=lambda text: text[7:11])
def test_every_short_trip_count(text, flags, machine):
    result = built(text, *MACHINES[machine], **flags)
    assert all(cycles(result, n) > 0 for n in (*TRIPS, 41))


@pytest.mark.parametrize("machine", MACHINES)
def test_a_nest_deeper_than_the_hardware_loops(machine):
    result = built(DEEP, *MACHINES[machine])
    assert cycles(result, 5) > cycles(result, 0)


@pytest.mark.parametrize("count", range(4, 14))
def test_a_constant_count_needs_no_short_loop(count):
    text = "kernel k(x: i32[N], out y: i32[N]) { for i in 0..N { y[i] = x[i] * x[i] * 3 + x[i] } }"
    result = built(f"const N = {count}\n{text}", "vliw4")
    assert cycles(result, None) > 0
    assert "_short" not in result.assembly


def test_copies_split_a_long_lifetime():
    whole, split = built("long_life", split=False), built("long_life", expand=False)
    assert rate(split) < rate(whole) == loop(whole).bounds.rec_mii
    assert EdgeKind.ANTI in {edge.kind for edge in loop(whole).bounds.cycle.edges}
    assert loop(split).unsplit[1].rec_mii == loop(split).splits[0].rec_mii_before > loop(split).ii
    assert loop(split).expansion == loop(whole).expansion == 1
    assert any(slot.copy for slot in loop(split).slots)
    assert "splits the anti edge" in split.assembly


def test_expansion_wins_where_copies_would_fill_the_slots():
    result = built("long_life")
    assert rate(result) == 1
    assert loop(result).expansion > 1


def test_a_slow_mac_is_taken_apart():
    whole, split = built("energy", "vliw4", split=False), built("energy", "vliw4")
    assert rate(split) <= 2 < rate(whole)
    assert any("apart" in step.what for step in loop(split).splits)


def test_an_induction_is_cloned_for_its_late_reader():
    result = built(LATE_INDEX, overrides={"units.dalu": 12}, expand=False)
    assert any("cloned" in step.what for step in loop(result).splits)
    assert rate(result) == 1


def test_without_pipelining_iterations_do_not_overlap():
    result = built("chain", "vliw4", pipeline=False)
    assert not loop(result).pipelined
    assert rate(result) == loop(result).ii > rate(built("chain", "vliw4"))


def test_invariants_are_reloaded_when_that_is_faster():
    names = [f"k{n}" for n in range(18)]
    total = " ^ ".join(f"(x[i] + {name})" for name in names)
    parameters = ", ".join(f"{name}: i32" for name in names)
    text = (
        f"kernel k(n: i32, {parameters}, x: i32[n], out y: i32[n]) {{ for i in 0..n {{ y[i] = {total} }} }}"
    )
    result = built(text)
    assert loop(result).pipelined and "loaded again" in loop(result).notes[0]
    assert rate(result) < rate(built(text, pipeline=False))


def test_an_invariant_fills_a_quad_before_the_loop():
    body = "for i in 0..n { unroll for j in 0..4 { y[i][j] = v } }"
    text = f"kernel k(n: i32, v: i32, inout y: i16[n][4]) {{ {body} }}"
    result = built(text, overrides={"units.dalu": 1})
    assert rate(result) == loop(result).bounds.mii == 1


def test_more_variables_than_registers():
    names = [f"v{n}" for n in range(24)]
    steps = "; ".join(
        f"{name} += {before} ^ x[i]" for before, name in zip(names[-1:] + names, names, strict=False)
    )
    declared = "; ".join(f"var {name} = n + {k}" for k, name in enumerate(names))
    body = f"{declared}\nfor i in 0..n {{ {steps} }}\nreturn {' - '.join(names)}"
    text = f"kernel k(n: i32, x: i32[n]) -> i32 {{ {body} }}"
    for machine in "sc140", "hexagon", "two predicates":
        result = built(text, *MACHINES[machine])
        assert all(cycles(result, n) > 0 for n in (0, 1, 5))
        assert "spill" in result.assembly


def test_each_core_spills_to_its_own_frame():
    result = built("conv3x3", "dynamiq8", {"registers.r": 10}, cores=4)
    assert result.program.cores == 4 and "spill" in result.assembly
    assert cycles(result, 9) > 0


def test_a_crowded_loop_is_ordered_for_its_registers():
    result = built(SAMPLES["lattice"].read_text().replace("for i in 7", "unroll for i in 7"))
    assert rate(result) <= 45


@pytest.mark.parametrize("machine", ["sc140", "vliw4", "hexagon", "no loops"])
def test_break_leaves_at_once(machine):
    result = built("copy_until", *MACHINES[machine])
    runs = [{"n": n, "x": [1] * 20 + [30000] + [2] * (n - 21), "y": [0] * n} for n in (64, 640)]
    short, long = (result.run_checked(inputs).cycles for inputs in runs)
    assert short == long


def test_a_packed_prolog_keeps_the_instances_of_one_store_in_order():
    result = built("kernel k(n: i32, x: u8[n], out y: i32[256]) { for i in 0..n { y[x[i]] = i } }", "hexagon")
    (store,) = (op for op in loop(result).loop.block.operations if op.instruction.stores)
    order = min_distances(loop(result).loop.block.memory)
    assert must_stay_ordered(Instr(store, order=order, iteration=0), Instr(store, order=order, iteration=1))
