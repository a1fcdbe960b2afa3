"""Loops with no count, and exits that really leave their loops, on both back ends."""

import pytest

from backend.options import Options
from isa.load import load_machine
from kc.build import build
from lang.check import check
from lang.diagnostics import Diagnostic
from lang.files import source_of

BRANCHES = ["beq", "bne", "blt", "ble", "bgt", "bge"]
BREAKS = [f"break.{branch[1:]}" for branch in BRANCHES]


def only(*kept):
    """Return the settings of a machine that has no hardware loops, and only these branches."""
    return {"loops.depth": 0, "remove": [branch for branch in (*BRANCHES, "jump") if branch not in kept]}


MACHINES = {
    "a mesh": ("mesh4x4", {}),
    "a mesh without hardware loops": ("openedge", {}),
    "a mesh whose loops cannot end in a branch": ("mesh4x4", {"loops.branch_at_end": False}),
    "a mesh that cannot arm a loop": ("mesh4x4", {"remove": ["loop0"]}),
    "a mesh that branches only on equality": ("mesh4x4", only("beq", "jump")),
    "a mesh that branches only on less": ("mesh4x4", only("blt")),
    "a mesh that branches only on a difference": ("mesh4x4", only("bne", "jump")),
    "a VLIW with one flag": ("sc140", {}),
    "a VLIW without a break": ("hexagon", {}),
    "a VLIW without hardware loops": ("sc140", {"loops.depth": 0}),
    "a VLIW that branches only if its flag is set": ("sc140", {"remove": ["bf", "break"]}),
    "a VLIW that branches only if its flag is clear": ("sc140", {"remove": ["bt", "break"]}),
    "a VLIW that branches only on less": ("vliw4", only("blt")),
}
FIND = """kernel find(n: i32, key: i32) -> i32 {
  var k = 0
  for i in 0..n {
    if k == key { break }
    k += 1
  }
  return k
}"""
HALVE = """kernel halve(n: i32, key: i32) -> i32 {
  var x = n; var k = 0
  while x > key { x >>= 1; k += 1 }
  return k
}"""


def built(text, target, settings=None, **options):
    kernel = check(source_of("k.k", text))
    return build(kernel, load_machine(target, settings or {}), Options(effort="low", **options))


@pytest.mark.parametrize("pipeline", [True, False])
@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize(("text", "expected"), [(FIND, 3), (HALVE, 15)], ids=["break", "while"])
def test_an_exit_leaves_its_loop(text, expected, name, pipeline):
    outcome = built(text, *MACHINES[name], unroll=1, pipeline=pipeline).simulator.run(
        {"n": 100_000, "key": 3}
    )
    assert outcome.outputs["return"] == expected
    assert outcome.cycles <= 20 * expected + 20


def test_an_early_exit_from_a_long_loop_takes_tens_of_cycles():
    assert built(FIND, "openedge").simulator.run({"n": 100_000, "key": 3}).cycles <= 100


def test_a_machine_that_cannot_branch_refuses_only_a_loop_with_no_count():
    settings = {"remove": [*BRANCHES, *BREAKS, "jump", "break"]}
    assert (
        built(FIND, "vliw4", settings, pipeline=False).simulator.run({"n": 9, "key": 3}).outputs["return"]
        == 3
    )
    with pytest.raises(Diagnostic, match="this loop has no count, and `vliw4` has no conditional") as refusal:
        built(HALVE, "vliw4", settings)
    assert refusal.value.span.line == 3


@pytest.mark.parametrize("target", ["mesh4x4", "hexagon"])
def test_a_while_is_pipelined_and_counts_nothing(target):
    text = """kernel k(n: i32, x: i32[n], inout y: i32[n]) {
      var i = 1
      while i < n { let v = x[i] * x[i]; y[i] = v * v + 1; i += 3 }
    }"""
    program = built(text, target, unroll=1)
    (report,) = program.compilation.generated.loops
    assert report.stages > 1
    assert len(report.slots) - sum(slot.copy for slot in report.slots) <= len(report.loop.block.operations)
    for n in range(14):
        program.run_checked({"n": n, "x": list(range(n)), "y": [7] * n})


def test_a_loop_with_no_count_leaves_the_hardware_loops_to_others():
    text = """kernel k(n: i32, inout y: i32[n]) {
      for i in 0..n { while y[i] > 9 { y[i] >>= 1 } }
    }"""
    program = built(text, "vliw4", {"loops.depth": 1}, unroll=1)
    assert any(bundle.starts for bundle in program.program.bundles)
    program.run_checked({"n": 4, "y": [0, 10, 1 << 30, 9]})


BODIES = {
    "a list is followed": "var at = 0; while at < n && x[at] > 0 { y[at] += 1; at += x[at] }; return at",
    "the end of the array is the condition": """var i = n
        while i > 0 && x[i - 1] != 0 { i -= 1; y[i] = i }
        return i""",
    "a store decides the next test": """var k = 0
        while n > 0 && y[0] < 12 { y[0] += x[k % n] & 3 | 1; k += 1 }
        return k""",
    "the body always breaks": "var k = 5; while k < n { k += 7; y[0] = k; break }; return k",
    "only a return leaves": "var k = 1; while 1 { if k >= n { return k }; y[k] = k; k *= 2 }",
    "continue": """var i = 0; var s = 0
        while i < n { i += 1; if x[i - 1] & 1 { continue }; if s > 9 { break }; s += i; y[i - 1] = s }
        return s""",
    "a return from a nest": """for i in 0..n {
          for j in 0..i { if x[i] == x[j] { return i * 99 + j }; y[j] += 1 }
        }
        return -1""",
    "whiles in a nest": """var gap = 1; var k = 0
        while gap < n { var i = 0; while i + gap < n { y[i] += y[i + gap]; i += 2 * gap; k += 1 }; gap *= 2 }
        return k""",
    "a while under a condition": """var k = 0
        for i in 0..n { if x[i] & 1 { var v = x[i]; while v > 0 { v -= 2; y[i] += v; k += 1 } } }
        return k""",
    "a step": "var s = 0; for i in 1..n step (n & 3) + 1 { s = s * 3 + x[i]; y[i] = s }; return s",
    "a step that would wrap": """var k = 0
        for i in -2147483647..2147483647 step 2147483647 - n { k += 1 }
        return k""",
}


@pytest.mark.parametrize("target", ["mesh4x4", "sc140", "hexagon"])
@pytest.mark.parametrize("name", BODIES)
def test_general_loops_agree_with_the_interpreter(name, target):
    program = built(f"kernel k(n: i32, x: i32[n], inout y: i32[n]) -> i32 {{ {BODIES[name]} }}", target)
    data = [1, 2, 5, 1, 3, 4, 0, 2, 7, 1, 6, 8, 3]
    for n in (*range(8), len(data)):
        program.run_checked({"n": n, "x": data[:n], "y": list(range(n))})
