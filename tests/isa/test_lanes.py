"""Packed instructions in ISA files: what they mean, and how mistakes in them are told."""

import json

import pytest

from isa.load import load_machine
from lang.diagnostics import Diagnostic

ENTRY = """format = 1
extends = "vliw4"

[[instruction]]
syntax = "packed {{d}}, {{a}}, {{b}}"
does = "{does}"
operands = {{ d = "r", a = "r", b = "r" }}
lanes = {{ {lanes} }}
timing = "alu"
"""
BYTES = 'd = "i8", a = "i8", b = "i8"'


@pytest.mark.parametrize(
    ("does", "lanes", "cause"),
    [
        ("for i in 0..4 { d[i] = a + b[i] }", BYTES, "`a` has lanes, so say which"),
        ("for i in 0..4 { d[i] = a[i + 1] + b[i] }", BYTES, "`a` has 4 lanes, and so no lane 4"),
        ("for i in 0..3 { d[i] = a[i] + b[i] }", BYTES, "each of the 4 lanes of `d` must be assigned"),
        ("for i in 0..4 { d[0] = a[i] + b[i] }", BYTES, "each of the 4 lanes of `d` must be assigned"),
        ("for i in 0..4 { d[i] = a[i] + b[i] + 0.5 }", BYTES, "lanes hold integers"),
        ("for i in 0..b { d[i] = a[i] }", 'd = "i8", a = "i8"', "a loop over lanes is written"),
        ("assume(b > 1); for i in 0..4 { d[i] = a[i] }", 'd = "i8", a = "i8"', "assume(operand == number)"),
        ("for i in 0..4 { d[i] = u8[a + b + i] }", 'd = "u8"', "lanes of one vector register"),
        ("for i in 0..4 { d[i] = a[i] + b[i] }", 'd = "i7", a = "i8", b = "i8"', "i7"),
        ("for i in 0..4 { d[i] = a[i] + b[i] }", BYTES + ', z = "i8"', "`z`"),
    ],
)
def test_a_mistake_is_told_with_its_place(does, lanes, cause, tmp_path):
    path = tmp_path / "packed.toml"
    path.write_text(ENTRY.format(does=does, lanes=lanes))
    with pytest.raises(Diagnostic) as caught:
        load_machine(path)
    assert cause in caught.value.message
    assert caught.value.span.line in (6, 8)


@pytest.mark.parametrize(
    ("does", "lanes", "expected"),
    [
        ("for i in 0..4 { d[i] = a[i] + b[i] }", BYTES, 0x80_00_05_03),
        ("for i in 0..4 { d[i] = sat8(a[i] + b[i]) }", BYTES, 0x7F_00_05_03),
        ("for i in 0..4 { d[i] = a[3 - i] & b[0] }", BYTES, 0x00_02_02_02),
        ("for i in 0..2 { d[i] = a[2 * i] * b[2 * i] }", 'd = "i16", a = "u8", b = "i8"', 0x00FF_0002),
        ("d = a[3] * b[3] + a[2] * b[2]", 'a = "i8", b = "i8"', 127 - 1),
    ],
    ids=["wrapping", "saturating", "shuffling", "widening", "across lanes"],
)
def test_the_simulator_runs_each_lane(does, lanes, expected, cli, tmp_path):
    (tmp_path / "packed.toml").write_text(ENTRY.format(does=does, lanes=lanes))
    (tmp_path / "k.s").write_text(
        ".kernel k(a: i32, b: i32) -> i32\n.argument r0 = a\n.argument r1 = b\n.result r0\n"
        "packed r0, r0, r1\nhalt\n"
    )
    settings = ("--set", f"a={0x7F_FF_02_01}", "--set", f"b={0x01_01_03_02}")
    status, out, err = cli("sim", tmp_path / "k.s", "--target", tmp_path / "packed.toml", *settings, "--json")
    assert status == 0, err
    assert json.loads(out)["outputs"]["return"] & 0xFFFFFFFF == expected
