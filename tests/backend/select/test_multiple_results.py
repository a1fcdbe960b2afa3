"""A refusal blames the instruction with two results, where the machine does not lack the operation."""

import pytest

import kc

MACHINE = """format = 1
registers = { r = 8, Z = { names = ["Z"], bits = 1 }, N = { names = ["N"], bits = 1 } }
units = { alu = 1 }
convention = { scalars = ["r0-r3"], addresses = ["r0-r3"], result = "r0" }
operands = { d = "r", e = "r", a = "r", b = "r", k = "s32", target = "label" }
instruction = [
    { syntax = "cmp {a}, {b}", does = "Z = a == b; N = a < b", uses = ["alu"] },
    { syntax = "faddsub {d}, {e}, {a}, {b}", does = "d = a + b; e = a - b", floats = ["a", "b", "d", "e"] },
    { syntax = "mov {d}, {a}", does = "d = a", uses = ["alu"] },
    { syntax = "li {d}, {k}", does = "d = k", uses = ["alu"] },
    { syntax = "add {d}, {a}, {b}", does = "d = a + b", uses = ["alu"] },
    { syntax = "sub {d}, {a}, {b}", does = "d = a - b", uses = ["alu"] },
    { syntax = "and {d}, {a}, {b}", does = "d = a & b", uses = ["alu"] },
    { syntax = "xor {d}, {a}, {b}", does = "d = a ^ b", uses = ["alu"] },
    { syntax = "shl {d}, {a}, {b}", does = "d = a << b", uses = ["alu"] },
    { syntax = "sar {d}, {a}, {b}", does = "d = a >> b", uses = ["alu"] },
    { syntax = "bne {target}", does = "if !Z { goto(target) }", uses = ["alu"] },
    { syntax = "blt {target}", does = "if N { goto(target) }", uses = ["alu"] },
    { syntax = "ld {d}, {a}", does = "d = i32[a]", uses = ["alu"] },
    { syntax = "st {b}, {a}", does = "i32[a] = b", uses = ["alu"] },
    { syntax = "halt", does = "halt()", uses = ["alu"] },
]
"""


def refusal(tmp_path, kernel):
    (tmp_path / "m.toml").write_text(MACHINE)
    with pytest.raises(kc.Error) as caught:
        kc.compile(kernel, tmp_path / "m.toml")
    return str(caught.value)


def test_a_compare_that_sets_two_flags_is_named(tmp_path):
    message = refusal(
        tmp_path, "kernel k(n: i32) -> i32 { var s = 1\n for i in 0..n { s += s ^ i }\n return s }"
    )
    assert "m.toml:7:" in message and "`cmp` writes `Z` and `N`" in message


def test_arithmetic_with_a_second_result_is_named(tmp_path):
    message = refusal(tmp_path, "kernel k(a: f32, b: f32) -> f32 { return a + b }")
    assert "m.toml:8:" in message and "`faddsub` writes `d` and `e`" in message
