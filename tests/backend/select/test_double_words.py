"""Compiled `i64` code, simulated from its text, against the reference interpreter."""

import itertools

import pytest

from backend.options import Options
from kc.build import build
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.interpreter import interpret
from lang.types import I32, I64
from tests.backend.select.support import machine_named

TARGETS = ["sc140", "mesh4x4", "hexagon"]
EDGES = [0, 1, -1, 2**31, 2**32 - 1, -(2**32), 0x123456789ABCDEF, -0x7EDCBA9876543, I64.max, I64.min]
AS_WRITTEN = Options(unroll=1, pipeline=False, effort="low")


def agrees(text, machine, cases, options=AS_WRITTEN):
    kernel = check(Source("wide.k", text))
    built = build(kernel, machine_named(machine), options)
    for inputs in cases:
        assert built.simulator.run(inputs).outputs == interpret(kernel, inputs), inputs
    return built


def hot_instructions(built):
    hot = [report for report in built.compilation.generated.loops if not report.loop.info.is_remainder]
    return [operation.instruction.does for operation in hot[0].loop.block.operations]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "expressions",
    [
        ["a + b", "a - b", "-a", "~a ^ b & 0xFF00000000", "abs(a)", "a + 0x500000000"],
        ["a * b", "a * i32(b)", "zext(i32(a)) * zext(i32(b))", "i64(i32(a)) * i32(b)", "a * 1000003"],
        ["a << (b & 63)", "a >> (b & 63)", "a >>> (b & 63)", "a << 32", "a >> 45", "a >>> 7", "a << 1"],
        ["a < b", "a <= b", "a == b", "a != 0", "a >= 0", "a > 0x100000000", "a ? 3 : b"],
        ["min(a, b)", "max(a, b)", "clz(a)", "sat32(a)", "sat16(a)", "clamp(a, -128, 127)", "i32(a >> 16)"],
        ["b ? a / b : 0", "b ? a % b : 0", "a / 1000", "a % -7", "a / 0x100000000"],
        ["i32(b) ? udiv(i32(a), i32(b)) : 0", "umod(i32(a), 10)", "umulhi(i32(a), i32(b))"],
    ],
    ids=["sums", "products", "shifts", "comparisons", "limits", "quotients", "unsigned"],
)
def test_operations(expressions, target):
    stores = "; ".join(f"y[{n}] = {expression}" for n, expression in enumerate(expressions))
    text = f"kernel k(a: i64, b: i64, out y: i64[{len(expressions)}]) {{ {stores} }}"
    cases = [{"a": a, "b": b, "y": [0] * len(expressions)} for a, b in itertools.product(EDGES, repeat=2)]
    agrees(text, target, cases)


@pytest.mark.parametrize("target", [*TARGETS, "vliw4", "cambricon"])
def test_parameters_results_tables_and_local_arrays(target):
    text = """
        const T: i64[3] = [1, -0x200000003, 0x7000000000000000]
        kernel k(n: i32, a: i64, m: i32, b: i64, c: i64, x: i64[n]) -> i64 {
          var t: i64[3]
          for i in 0..n { if x[i] > a { t[i % 3] += x[i] ^ T[i % 3] } }
          return t[0] + t[m] * b - c
        }"""
    agrees(text, target, [{"n": 10, "a": -(2**33), "m": 2, "b": 2**35 + 5, "c": 7, "x": EDGES}])


@pytest.mark.parametrize("target", ["sc140", "mesh4x4"])
@pytest.mark.parametrize("options", [AS_WRITTEN, Options(effort="low")], ids=["plain", "tuned"])
@pytest.mark.parametrize(
    ("element", "term", "extremes"),
    [
        ("i16", "x[i] * h[i]", (-32768, 32767)),
        ("i32", "x[i]", (I32.min, I32.max)),
        ("u16", "h[i]", (65535, 0)),
    ],
)
def test_a_sum_of_words_is_exact_at_the_extremes_with_no_carry(element, term, extremes, options, target):
    text = f"""kernel k(n: i32, x: {element}[n], h: {element}[n]) -> i64 {{
        var sum: i64 = 5
        for i in 0..n {{ sum -= {term} }}
        return sum }}"""
    sizes = (0, 1, 255, 256, 257, 1030)
    cases = [{"n": n, "x": [x] * n, "h": [h] * n} for n in sizes for x in extremes for h in extremes]
    built = agrees(text, target, cases, options)
    assert not any("ult" in does for does in hot_instructions(built))


def test_a_sum_stays_exact_past_the_length_of_one_run():
    text = "kernel k(n: i32, x: i32[n]) -> i64 { var s: i64 = 0; for i in 0..n { s += x[i] }; return s }"
    agrees(text, "vliw4", [{"n": 70_000, "x": [value] * 70_000} for value in (-1, I32.min, I32.max)])


def test_a_half_that_nobody_reads_costs_nothing():
    text = """kernel k(n: i32, x: i32[n]) -> i32 {{
        var s: {} = 1
        for i in 0..n {{ s = s * 3 + x[i] }}
        return i32(s) }}"""
    cases = [{"n": 3, "x": [I32.max, 5, I32.min]}]
    for target in TARGETS:
        wide, narrow = (agrees(text.format(kind), target, cases) for kind in ("i64", "i32"))
        assert hot_instructions(wide) == hot_instructions(narrow)


@pytest.mark.parametrize(("element", "product"), [("i32", "i64(x[i]) * x[i]"), ("i16", "x[i] * x[i]")])
def test_a_wide_multiply_accumulate_is_one_instruction_on_a_pair(element, product):
    text = f"""kernel k(n: i32, x: {element}[n]) -> i64 {{
        var sum: i64 = 0
        for i in 0..n {{ sum += {product} }}
        return sum }}"""
    built = agrees(text, "hexagon", [{"n": 9, "x": [-32768] * 9}])
    assert [does for does in hot_instructions(built) if "[" not in does] == ["xx = xx + i64(s) * i64(t)"]


def with_instruction(tmp_path, does, wide):
    path = tmp_path / "long.toml"
    path.write_text(
        f"""format = 1
        extends = "sc140"
        [[instruction]]
        syntax = "smlal {{a}},{{b}},{{acc}}"
        does = "{does}"
        wide = {wide}
        operands = {{ a = "d", b = "d", acc = "d*2" }}
        uses = ["dalu"]
        """
    )
    return str(path)


def test_a_users_own_instruction_on_a_pair_also_serves_for_a_plain_product(tmp_path):
    machine = with_instruction(tmp_path, "acc = acc + i64(a) * b", ["acc"])
    text = "kernel k(a: i32, b: i32, c: i32) -> i64 { return i64(a) * b + i64(c) * c }"
    built = agrees(text, machine, [{"a": I32.min, "b": I32.max, "c": -77777}])
    assert [op.instruction.mnemonic for b in built.program.bundles for op in b.operations].count("smlal") == 2


def test_a_meaning_may_not_put_a_double_word_in_one_register(tmp_path):
    with pytest.raises(Diagnostic, match="this is an `i64`, and one word is needed"):
        machine_named(with_instruction(tmp_path, "acc = i64(a) * b", []))
