"""Instructions with several results, conditions over several flags, and named memories."""

import pytest

import kc
from backend import mir
from tests.backend.select.dsp_support import FILES, ROOT, compiled, loop_operations, run

DOT = (ROOT / "samples/dsp/dot.k").read_text()
EDGES = (-(1 << 31), -1, 0, 1, (1 << 31) - 1)


def mnemonics(built):
    return [operation.instruction.mnemonic for operation in mir.operations(built.compilation.code.body)]


def test_a_dot_product_is_one_instruction_that_reads_both_memories():
    built = compiled(DOT, "xy")
    assert len(loop_operations(built)) == 1
    assert sorted(array.banks for array in built.program.arrays) == [(0,), (1,)]
    cycles = [run(built, n=n) for n in (0, 1, 2, 50)]  # a load past the end of an array would be a fault
    assert cycles[3] - cycles[2] == 48


def test_two_loads_of_one_array_are_not_merged_across_memories():
    text = "kernel k(n: i32, a: i16[2 * n]) -> i32 { var s = 0\n for i in 0..n { s += a[i] * a[n + i] }\n"
    built = compiled(text + "return s }", "xy")
    assert len(loop_operations(built)) == 3
    run(built, n=9)


def test_a_load_and_a_store_share_an_instruction():
    text = "kernel k(n: i32, a: i32[n], out y: i32[n]) { var last = 0\n"
    built = compiled(text + "for i in 0..n { y[i] = last; last = a[i] ^ 5 } }", "buses")
    assert "ldst" in mnemonics(built)
    run(built, n=11)


def test_a_quotient_and_its_remainder_take_one_instruction():
    built = compiled("kernel k(a: i32, b: i32) -> i32 { return a / b ^ a % b }", "xy")
    assert mnemonics(built).count("divmod") == 1
    run(built, a=-1234, b=17)


@pytest.mark.parametrize("target", ["xy", "buses"])
def test_each_comparison_is_one_compare_and_a_test_of_its_flags(target):
    operators = ("==", "!=", "<", "<=", ">", ">=")
    lines = [f"y[{n}] = a[{n}] {operator} b ? c : {n}" for n, operator in enumerate(operators)]
    built = compiled(
        "kernel k(a: i32[6], b: i32, c: i32, out y: i32[6]) {\n" + "\n".join(lines) + "}", target
    )
    assert mnemonics(built).count("cp" if target == "xy" else "sub") == len(operators)
    for a in EDGES:
        for b in EDGES:
            run(built, {"a": [a] * 6}, b=b, c=99)


def test_a_word_reaches_flags_that_only_a_compare_sets():
    text = "kernel k(n: i32, a: i32[2]) -> i32 { var s = n\n for j in 0..(a[0] & 3) { s += s * a[1] }\n"
    built = compiled(text + "return s }", "xy", unroll=2)
    for count in range(4):
        run(built, {"a": [count, 3]}, n=5)


def test_arrays_that_one_loop_reads_lie_apart():
    built = compiled(DOT, "buses")
    assert run(built, n=60) - run(built, n=20) == 40


def test_an_access_to_the_wrong_memory_is_a_fault(cli, tmp_path):
    text = compiled(DOT, "xy").assembly.replace("bank 1", "bank 0")
    (tmp_path / "k.s").write_text(text)
    status, _, err = cli("sim", tmp_path / "k.s", "--target", FILES["xy"], "--set", "n=4")
    assert status == 1 and "it reaches only memory `Y`" in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "sc140"\nmemory.banks = ["X", "X"]', "from 2 to 4 different names"),
        ('extends = "mesh4x4"\nmemory.banks = ["X", "Y"]', "a mesh has one bank, or"),
        ('extends = "hexagon"\nmemory.banks = ["X", "Y"]', "not `linked`"),
        ('extends = "sc140"\noperands.p = { kind = "r", memory = "X" }', "`memory.banks` has no `X`"),
    ],
)
def test_memories_that_cannot_be_are_refused(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(kc.Error, match=message):
        kc.compile("kernel k() {}", tmp_path / "m.toml")
