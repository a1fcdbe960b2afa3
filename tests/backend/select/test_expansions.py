"""What a machine lacks is built from what it has, and gives the same value for every edge case."""

import itertools
import math

import pytest

import kc
from backend.select.matching import bits
from lang.diagnostics import Diagnostic
from lang.middle.opcodes import INT_MAX, INT_MIN, OPCODES, evaluate
from tests.backend.select.support import Run, keeping, machine_named, opcodes_of, selected, with_only

EDGES = (0, 1, -1, 7, -32768, 32767, 0x12345678, -0x0ABCDEF1, INT_MAX, INT_MIN)
INTEGER = [o for o in OPCODES.values() if o.spelling and not {"f", "d"} & set(o.takes + o.gives)]
BASES = (
    "add sub and or xor shl sar shr mul",
    "add sub and shl shr",
    "add not or xor sar lt",
    "add sub and xor shl sar i16 select eq ge",
)


def spelt(opcode, *names):
    if opcode.spelling[0].isalpha():
        return f"{opcode.spelling}({', '.join(names)})"
    if opcode.name == "select":
        return "{} ? {} : {}".format(*names)
    return f" {opcode.spelling} ".join(names) if len(names) > 1 else opcode.spelling + names[0]


def agrees(opcode, machine, edges, kind="i32"):
    names = "abc"[: len(opcode.takes)]
    parameters = ", ".join(f"{name}: {kind}" for name in names)
    gives = "f32" if opcode.gives == "f" else "i32"
    found = selected(f"kernel k({parameters}) -> {gives} {{ return {spelt(opcode, *names)} }}", machine)
    for values in itertools.product(edges[: 3 if len(names) == 3 else None], repeat=len(names)):
        got = Run(found, machine, dict(zip(names, values, strict=True))).outputs["return"]
        want = evaluate(opcode.name, *values)
        assert bits(got) == bits(want) or (math.isnan(got) and math.isnan(want)), values


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("opcode", INTEGER, ids=lambda opcode: opcode.name)
def test_integer_operation(opcode, basis):
    slow = any(word in opcode.name for word in ("div", "rem", "mul")) and "mul" not in basis
    agrees(opcode, with_only("mesh4x4", basis), EDGES[2::3] + EDGES[-1:] if slow else EDGES)


@pytest.mark.parametrize("comparison", ["flt feq", "fle"])
@pytest.mark.parametrize(
    "name", ["fneg", "fsub", "fabs", "fmin", "fmax", "fne", "feq", "fle", "fge", "flt", "fgt"]
)
def test_float_operation(name, comparison):
    machine = with_only("vliw4", f"add sub and or xor shr ne fadd fmul {comparison}")
    agrees(OPCODES[name], machine, (0.0, -0.0, 1.5, -2.25, math.inf, math.nan), "f32")


def test_wide_product_from_a_narrow_multiplier():
    machine = keeping(machine_named("sc140"), lambda i: "mul" not in opcodes_of(i) or "i16" in opcodes_of(i))
    agrees(OPCODES["mul"], machine, EDGES)
    assert len(selected("kernel k(a: i32, b: i32) -> i32 { return a * b }", machine).body) == 1


@pytest.mark.parametrize("divisor", [2, 3, 7, 10, 641, 65536, -1, -5, -8, INT_MAX, 0x80000000])
@pytest.mark.parametrize("narrowed", ["x", "i16(x)", "u8(x)"])
@pytest.mark.parametrize(("name", "sign"), [("div", "/"), ("rem", "%")])
def test_division_by_a_constant_needs_no_loop(name, sign, narrowed, divisor):
    machine = with_only("mesh4x4", BASES[0])
    found = selected(f"kernel k(x: i32) -> i32 {{ return {narrowed} {sign} {divisor} }}", machine)
    assert len(found.body) == 1
    for x in (*EDGES, -21, 21, -20, 6410, -6409):
        operand = x if narrowed == "x" else evaluate(narrowed[:-3], x)
        assert Run(found, machine, {"x": x}).outputs["return"] == evaluate(name, operand, bits(divisor))


def test_float_on_an_integer_machine_names_the_first_line_and_the_targets_that_have_it():
    with pytest.raises(Diagnostic, match="no floating point") as refusal:
        kc.compile(
            "kernel k(a: f32, out y: f32[99]) {\n  let s = a * a\n  for i in 0..99 { y[i] += s }\n}", "sc140"
        )
    assert refusal.value.span.line == 2
    assert "vliw4" in refusal.value.hint
    assert "sc140" not in refusal.value.hint


def test_an_operation_with_nothing_to_build_it_from_is_refused():
    with pytest.raises(Diagnostic, match="no instruction for `>>`"):
        selected("kernel k(a: i32) -> i32 { return a >> 3 }", with_only("mesh4x4", "add sub"))
