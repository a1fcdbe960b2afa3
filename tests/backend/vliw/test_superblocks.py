"""Code is packed across a loop's guards and joins, and takes a value from its own bundle where it can."""

import pytest

import kc

DOT = """kernel k(n: i32, a: i16[n], b: i16[n]) -> i32 {
  var s = 0; for i in 0..n { s += a[i] * b[i] }; return s
}"""
TAKE = """extends = "vliw4"
core.pipeline = "{}"
[[instruction]]
syntax = "take {{d}}, {{a}}, {{b}}"
does = "d = a ^ b"
timing = "alu"
operands = {{ a = {{ kind = "r", forwarded = true }} }}
"""


def cycles_of(compiled):
    return [compiled.run(n=n, a=list(range(n)), b=[3] * n).cycles for n in range(17)]


def test_a_guard_shares_its_packet_with_its_comparison_and_the_set_up():
    compiled = kc.compile(DOT, "hexagon", unroll=1)
    first = compiled.assembly.partition("{")[2].partition("}")[0]
    assert "cmp.gt" in first and ".new) jump" in first and "add(r0," in first
    assert cycles_of(compiled)[16] <= 21


def test_an_epilog_is_packed_with_what_follows_unless_size_comes_first():
    fast, small = (kc.compile(DOT, "hexagon", unroll=1, optimize=goal) for goal in ("speed", "size"))
    assert cycles_of(fast)[16] < cycles_of(small)[16]
    assert small.report["code_size"] <= fast.report["code_size"]


@pytest.mark.parametrize("pipeline", ["interlocked", "strict"])
def test_a_users_forwarding_form_is_chosen_only_beside_its_writer(pipeline, tmp_path):
    machine = tmp_path / "m.toml"
    machine.write_text(TAKE.format(pipeline))
    chained = kc.compile("kernel k(x: i32, y: i32) -> i32 { return (x + y ^ y) * (x + y) }", machine)
    assert "take" in chained.assembly and chained.run(x=5, y=9).outputs["return"] == (14 ^ 9) * 14
    assert "take" not in kc.compile("kernel k(x: i32, y: i32) -> i32 { return x ^ y }", machine).assembly
