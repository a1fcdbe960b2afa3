import pytest
from attrs import evolve

from asm.parser import parse_program
from asm.printer import format_program
from asm.program import Bundle
from isa.load import load_machine
from lang.diagnostics import Diagnostic, Source

NEAT = """\
.format 1
.target sc140
.kernel scale(n: i32, x: i16[n + 1][2], inout y: u8[n], scratch t: f32[4]) -> i32
.array t at 64
.table "gains.1": i16[3] at 16
    .data 1, -2, 3
.table halves: f32[2]
    .data 0.5, -inf
.local spill: i32[2] at 32
.array x
.array y
.argument d0 = n
.argument r0 = &x - 4
.argument [8] = -7
.independent r0, r1
.result d0

    [ doen0 #8
      move.l #64,r1 ]
top.1:
    loopstart0
    [ mac -d0,d1,d2
      move.2w (r0-4),d2:d3
      iff tfr d0,d5
      ift add #-1,d0,d0
      ift move.w d0,(r1)+ ]
    loopend0
    nop
    stop
"""


def test_text_survives_parsing_and_printing():
    assert format_program(parse_program(Source("k.s", NEAT))) == NEAT


def test_hand_written_code_may_be_in_either_case_with_constants_and_starcore_layout(parse):
    rough = """
\tDOEN0 #(N - 0x2) * 2   MOVE.L #buffer+0b100000,R1
top.1: LOOPSTART0
[
  Mac -D0, D1, D2   move.2w ( r0 + -4 ), d2 : d3
  iff tfr d0,d5
  IFT
    add #0xFFFF - 65536,d0,d0 ; "a comment's quote
    move.w d0,(r1)+
] loopend0
[ nop ]
stop
.const N = 6
.local buffer: i32[N] at 32
"""
    assert parse("sc140", rough).bundles == parse("sc140", NEAT).bundles


def test_comments_cannot_become_code(parse):
    program = parse("vliw4", "halt")
    operation = evolve(program.bundles[0].operations[0], note="x\nmov r0, 1\u2028nop")
    noted = evolve(program, comments=("a\nhalt",), bundles=(Bundle((operation,), comments=("b\rnop",)),))
    assert parse("vliw4", format_program(noted).replace("\r", "\n")) == program


@pytest.mark.parametrize(
    ("target", "text", "words"),
    [
        ("sc140", "imca d0,d1,d2 ; <-", "did you mean `imac`?"),
        ("sc140", "add d0,d1,d16 ; <-", "expected d0-d15, not `d16`"),
        ("sc140", "add d0,d1 ; <-", "expected `,`, but the line ends"),
        ("sc140", "move.2w (r0),d1:d2 ; <-", "an aligned pair such as d0:d1"),
        ("sc140", ".const TAPS = 4\ndoen0 #TAP ; <-", "did you mean `TAPS`?"),
        ("sc140", "ift stop ; <-", "cannot stand under `ift`"),
        ("sc140", "[ stop ; <-", "never closed"),
        ("sc140", "stop ] ; <-", "expected an instruction"),
        ("sc140", "stop\nend: ; <-", "no instruction follows"),
        ("sc140", "loopstart0\nloopend0 ; <-", "right after an instruction"),
        ("sc140", ".tabel t: i8[1] ; <-", "did you mean `.table`?"),
        ("sc140", ".table t: i8[1]\n.data 128 ; <-", "does not fit `i8`"),
        ("sc140", ".data 1 ; <-", "must follow a `.table`"),
        ("sc140", ".format 2 ; <-", "up to format 1"),
        ("sc140", ".kernel k(x: i8) ; <-", "plain `i32`, `i64` or `f32`"),
        ("sc140", ".kernel k(xs: i8[1])\n.array x ; <-", "did you mean `xs`?"),
        ("sc140", ".const A = 1\n.const A = 2 ; <-", "declared twice"),
        ("sc140", f".const A = {'(' * 99}1{')' * 99} ; <-", "nested too deeply"),
        ("sc140", f".const A = {'999999 * ' * 99}1 ; <-", "too large"),
        ("mesh4x4", "add out, west, 1 ; <-", "a PE's row and column"),
        ("mesh4x4", "(0,0) add out, wets, 1 ; <-", "did you mean `west`?"),
        ("openedge", "NOP\n" * 64 + "NOP ; <-\nNOP", "over twice the maximum"),
        ("openedge", "(0,0) SWD 5 ; <-", "expected `,`"),
        ("openedge", "(0,0) BSFA R0, R1, R2, ROUT ; <-", "expected SELF, RCL"),
    ],
)
def test_a_mistake_is_shown_where_it_is(parse, refused, target, text, words):
    refused(lambda: parse(target, text), text, words)


def test_assembly_finds_its_isa_file_after_both_have_moved(tmp_path):
    first, second = tmp_path / "old place", tmp_path / "new place"
    first.mkdir()
    (first / "my dsp.toml").write_text('format = 1\nextends = "vliw4"\nunits.alu = 3\n')
    text = format_program(parse_program(Source("k.s", "halt"), load_machine(first / "my dsp.toml")))
    first.rename(second)
    assert parse_program(Source(str(second / "k.s"), text)).machine.units["alu"] == 3
    with pytest.raises(Diagnostic, match="cannot find the target"):
        parse_program(Source(str(tmp_path / "k.s"), text))
    (second / "my dsp.toml").write_text('format = 1\nextends = "vliw4"\n')
    with pytest.raises(Diagnostic, match="has changed since"):
        parse_program(Source(str(second / "k.s"), text))
