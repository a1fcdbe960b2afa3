"""Loops whose bounds, subscripts or sizes lie near the ends of `i32`, compiled and simulated."""

import itertools

import pytest

from backend.options import Options
from isa.load import load_machine
from kc.build import build
from lang.check import check
from lang.diagnostics import Source
from lang.inputs import checked_inputs
from lang.middle import ir
from lang.middle.lower import lower

INT_MIN, INT_MAX = -(2**31), 2**31 - 1
ENDS = (INT_MIN, INT_MIN + 3, -1, 2, INT_MAX - 3, INT_MAX)
TARGETS = ("mesh4x4", "openedge", "sc140", "hexagon", "vliw4", "cambricon", "dynamiq8")


def compiled(text, target, **options):
    """Return a function that simulates the kernel and checks it against the interpreter."""
    built = build(check(Source("test.k", text)), load_machine(target), Options(**options))
    return lambda **inputs: built.run_checked(checked_inputs(built.kernel.signature, inputs))


def summing(head):
    return f"""kernel k(a: i32, b: i32) -> i32 {{
      var s = 0; var seen = 0
      {head} {{ s = s * 3 + i; seen += 1; if seen == 7 {{ break }} }}
      return s + seen
    }}"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("span", ["a..0x7FFFFFFF", "0x7FFFFFFF..a step -1"])
def test_a_range_longer_than_the_greatest_integer_is_not_empty(span, target):
    text = f"""kernel k(a: i32) -> i32 {{
      var s = 0
      for i in {span} {{ s += 1; if s == 10 {{ break }} }}
      return s
    }}"""
    run = compiled(text, target)
    for a, expected in ((-1, 10), (INT_MIN, 10), (INT_MAX - 3, 3), (INT_MAX, 0)):
        outcome = run(a=a)
        assert outcome.outputs["return"] == expected
        assert outcome.cycles < 300


@pytest.mark.parametrize(
    ("head", "target"),
    [
        ("for i in a..b", "mesh4x4"),
        ("for i in a..b step -1", "sc140"),
        ("for i in a..b step 2", "hexagon"),
        ("for i in a..b step -2", "vliw4"),
        ("for i in a..b step 3", "hexagon"),
        ("for i in a..b step 0x7FFFFFFF", "vliw4"),
        ("for i in a..b step 0x80000000", "sc140"),
        ("unroll(3) for i in a..b", "vliw4"),
        ("unroll(2) for i in a..b step -2", "hexagon"),
        ("for i in a..a + 4", "sc140"),
        ("for i in a..a - 4", "hexagon"),
        ("for i in 0..b step 4", "vliw4"),
        ("for i in 0..b", "openedge"),
        ("for i in 0x80000000..0x7FFFFFFF", "hexagon"),
    ],
)
def test_every_pair_of_extreme_bounds(head, target):
    run = compiled(summing(head), target)
    for a, b in itertools.product(ENDS, ENDS):
        assert run(a=a, b=b).cycles < 2000


def test_cores_share_a_short_range_at_either_end():
    text = "kernel k(a: i32, b: i32) -> i32 { var s = 0; for i in a..b { s += i ^ 5 }; return s }"
    run = compiled(text, "dynamiq8", cores=3)
    assert run(a=INT_MAX, b=INT_MIN).outputs["return"] == 0
    for a in (INT_MIN, INT_MAX - 20):
        run(a=a, b=a + 20)


@pytest.mark.parametrize(("stride", "count"), [(0x10000, 0x10001), (0x40000000, 300)])
def test_cores_do_not_share_a_loop_whose_subscript_wraps_around(stride, count):
    text = f"""kernel k(n: i32, out y: i32[1]) {{
      for i in 0..n {{ if i * {stride} == 0 {{ y[i * {stride}] += 1 }} }}
    }}"""
    assert compiled(text, "dynamiq8", cores=2)(n=count).outputs["y"] == [
        len(range(0, count, 2**32 // stride))
    ]


def test_a_size_that_wraps_says_nothing_of_its_parameter():
    text = "kernel k(n: i32, x: i32[2 * n]) -> i32 { var s = 0; for i in 9..n { s += 1 }; return s }"
    assert compiled(text, "vliw4")(n=INT_MIN + 1, x=[1, 2]).outputs["return"] == 0


def test_a_load_keeps_its_guard_where_the_bound_may_wrap():
    text = """kernel k(n: i32, a: i32, x: i32[n]) -> i32 {
      var s = 0
      let far = a >>> 1
      for i in 0..n - far - far { if i < n { s += x[i] }; if i == 9 { break } }
      return s
    }"""
    assert compiled(text, "vliw4")(n=2, a=-64, x=[1, 2]).outputs["return"] == 3


def test_an_index_that_wraps_into_the_array_is_not_refused():
    text = "kernel k(out y: i32[8]) { for i in 0..4 { y[(i + 0x7FFFFFFF) * 2 + 2] = i } }"
    assert compiled(text, "vliw4")().outputs["y"] == [0, 0, 1, 0, 2, 0, 3, 0]


@pytest.mark.parametrize("target", ["mesh4x4", "hexagon"])
def test_subscripts_on_either_side_of_the_wrap_are_neighbours(target):
    text = """kernel k(a: i32, n: i32, inout y: i32[n + 1]) {
      for i in 0..n { y[i + a + 0x80000000] = y[i + a + 0x7FFFFFFF] * 3 }
    }"""
    outcome = compiled(text, target)(a=INT_MIN + 1, n=12, y=[1] * 13)
    assert outcome.outputs["y"] == [3**k for k in range(13)]


@pytest.mark.parametrize(
    ("loop", "saturates"),
    [
        ("for i in 0..b { y[0] += 1 }", False),
        ("for i in 3..n { y[0] += 1 }", False),
        ("for i in 3..b { y[0] += 1 }", False),
        ("for i in a..b { y[i - 1] += 1 }", False),
        ("for i in a..b { if a { y[i] += 1 } }", True),
    ],
)
def test_only_a_count_that_may_wrap_pays_for_saturation(loop, saturates):
    kernel = lower(check(Source("test.k", f"kernel k(a: i32, b: i32, n: i32, out y: i32[n]) {{ {loop} }}")))
    opcodes = {node.opcode for node in ir.walk(kernel.body) if isinstance(node, ir.Op)}
    assert ("ssub" in opcodes) == saturates
