"""GNU-style files: those written by hand, and those that `kc export` writes. None needs the outside tools."""

import json
from pathlib import Path

import pytest

from asm.directives import parse_signature
from asm.gnu.reader import read_function
from asm.simulator import Simulator
from isa.load import load_for_assembly
from lang.diagnostics import Diagnostic, Source

SAMPLES = Path(__file__).parents[2] / "samples"


def run(text, target="rv32im", signature="f() -> i32", **inputs):
    header = parse_signature(Source("--signature", signature))
    return Simulator(read_function(Source("f.s", text), load_for_assembly(target), header).program).run(
        inputs
    )


def word_at(data, place="d"):
    return run(f".data\n{data}\n.text\nf: la a0, {place}\nlw a0, 0(a0)\nret").outputs["return"]


@pytest.mark.parametrize(
    ("data", "word"),
    [
        ("d: .byte 1, -1, 0x10, 010", 0x0810FF01),
        ("d: .half 1; .short -2", -0x1FFFF),
        (".byte 9\n.p2align 2\nd: .word 7", 7),
        (".quad -1\nd:\n.8byte 0x1122334455667788", 0x55667788),
        ('d: .ascii "a#;" /* "x" */\n.asciz ""', 0x003B2361),
        (r'd: .string "\n\377\\"', 0x005CFF0A),
        ("d: .float -1.5", -0x40400000),
        ("d: .fill 2, 2, 0x0102", 0x01020102),
        ("N = 3\n.equ M, N * 2\nd: .space 1, M\n.zero N", 6),
        ("d: .long e - d\n.skip 8\ne: .byte 0", 12),
        (".comm d, 4, 4", 0),
        (".word 1, 2\ne: .word 3, 4\n.set d, e + 4", 4),
        ('.pushsection .debug_info, "", @progbits\n.uleb128 x\n.popsection\nd: .word 5', 5),
    ],
)
def test_data(data, word):
    assert word_at(data) == word


def test_data_may_be_written_but_tables_may_not():
    code = "d: .word 5\n.text\nf: la a1, d\nlw a0, (a1)\nadd a0, a0, a0\nsw a0, (a1)\nlw a0, (a1)\nret"
    assert run(f".data\n{code}").outputs["return"] == 10
    with pytest.raises(Diagnostic, match="read-only"):
        run(f".section .rodata\n{code}")


def test_numeric_labels_mean_the_nearest():
    code = "li a0, 0; li a1, 3\n1: addi a0, a0, 5; addi a1, a1, -1\nbnez a1, 1b\nj 1f\nli a0, 0\n1: ret"
    assert run(code).outputs["return"] == 15


def test_the_signature_picks_the_function_and_the_others_are_not_read():
    text = ".globl f, g\ng: call elsewhere\nf: li a0, 4\nret"
    assert run(text).outputs["return"] == 4
    with pytest.raises(Diagnostic, match="`elsewhere` lies outside this function"):
        run(text, signature="g()")
    with pytest.raises(Diagnostic, match="no function `h`"):
        run(text, signature="h()")


@pytest.mark.parametrize(
    ("text", "message", "line"),
    [
        (".text\n.macro twice\nret", "does not read `.macro`", 2),
        ("f: li a0, 1\n.word 0x8067", "stands among instructions", 2),
        (".data\nret", "not for code", 2),
        ("f: ret\nf: ret", "defined twice", 2),
        ("ret\n.data\n.byte 256", "does not fit", 3),
        ("ret\n.data\n.word nowhere", "not `nowhere`", 3),
        ("ret\n.bss\n.space 4000000000", "bytes", 3),
        ("ret\n/* open", "never closed", 2),
        ("li a0, 0\njr a0", "through a register", 2),
        (".data\n.word 1", "no instructions", 1),
    ],
)
def test_mistakes_are_placed(text, message, line):
    with pytest.raises(Diagnostic, match=message) as caught:
        run(text)
    assert caught.value.span.line == line


def on_hexagon(code, **inputs):
    inputs = {"a": [0, 0]} | inputs
    return run(code, "hexagon", "f(inout a: i32[2]) -> i32", **inputs)


def test_a_loop_may_end_before_it_starts():
    code = """{ r0 = #0; loop0(top,#3); jump top }
    end: { r0 = add(r0,#1) } :endloop0
    jumpr r31
    top: { r0 = asl(r0,#4); jump end }"""
    outcome = on_hexagon(code)
    assert (outcome.outputs["return"], outcome.cycles) == (0x111, 8)


def test_one_mark_ends_both_loops():
    code = "{ r0 = #0; loop1(o,#3) }\no: loop0(i,#4)\ni: { r0 = add(r0,#1) } :endloop01\njumpr r31"
    assert on_hexagon(code).outputs["return"] == 12


@pytest.mark.parametrize(("mark", "loaded"), [("", 7), (":mem_noshuf", 9)])
def test_a_load_sees_the_store_beside_it_only_if_marked(mark, loaded):
    code = f"r1 = #9\n{{ memw(r0+#0) = r1; r0 = memw(r0+#0) }} {mark}\njumpr r31"
    assert on_hexagon(code, a=[7, 0]).outputs["return"] == loaded


def test_the_first_jump_and_the_last_store_count():
    code = """{ r1 = #1; r2 = #2 }
    { memw(r0+#0) = r1; memw(r0+#0) = r2 }
    { if (p0.new) jump:t one; jump two; p0 = cmp.eq(r1,#1) }
    one: { r0 = #1; jumpr r31 }
    two: { r0 = #2; jumpr r31 }"""
    assert on_hexagon(code).outputs == {"a": [2, 0], "return": 1}


def test_clearing_the_top_bit_keeps_the_others_of_a_nan():
    code = "r0 = memw(r0+#0)\n{ r0 = clrbit(r0,#31); jumpr r31 }"
    assert on_hexagon(code, a=[-0x7FFFFF, 0]).outputs["return"] == 0x7F800001


@pytest.mark.parametrize("target", ["hexagon", "rv32im"])
def test_what_export_writes_runs_with_no_flags(target, cli, tmp_path):
    kernel = tmp_path / "a0.k"
    kernel.write_text("""
        const r1: i16[4] = [7, -8, 9, 10]
        kernel a0(n: i32, a: i32, w: i64, b: i32, c: i32, d: i32, v: i64, x: u8[n], out y: i32[n]) -> i64 {
          var seen: i32[20000]
          for i in 0..n {
            seen[x[i] * 70] += a
            y[i] = r1[x[i] & 3] * d + seen[i * 70] + (b ^ c)
          }
          return w - v
        }""")
    flags = ("--target", target, "--effort", "low", "--unroll", "1")
    assert cli("export", kernel, *flags, "-o", tmp_path).status == 0
    assert ".bss" in (tmp_path / "a0.s").read_text()
    assert cli("asm", tmp_path / "a0.s").status == 0
    exported = json.loads(cli("sim", tmp_path / "a0.s", "--json").out)
    assert exported == json.loads(cli("run", kernel, *flags, "--json").out)


def test_a_function_exported_from_c_runs_with_a_signature(cli, tmp_path):
    source, data = tmp_path / "f.c", tmp_path / "in.json"
    source.write_text(
        "int bias = 5; int f(const short *x, int n) { int s = bias; while (n--) s += *x++; return s; }"
    )
    data.write_text('{"x": [1, 20, -300], "n": 3}')
    assert cli("export", source, "--target", "rv32im", "--effort", "low", "-o", tmp_path).status == 0
    assert "--signature" in cli("sim", tmp_path / "f.s").err
    signature = "f(x: i16[3], n: i32) -> i32"
    outcome = cli("sim", tmp_path / "f.s", "--signature", signature, "--input", data, "--json")
    assert json.loads(outcome.out)["outputs"] == {"return": -274}


def test_a_binary_keeps_the_data_of_its_file(cli, tmp_path):
    source = tmp_path / "f.s"
    source.write_text(".data\nd: .word 5\n.text\nf: la a1, d\nlw a0, (a1)\nsw zero, (a1)\nret")
    flags = ("--target", "rv32im", "--signature", "f() -> i32")
    assert cli("asm", source, *flags, "-o", tmp_path / "f.bin").status == 0
    assert json.loads(cli("sim", tmp_path / "f.bin", "--json").out)["outputs"] == {"return": 5}
