import pytest

from asm.validate import validate

# Each case: the target, the code, the error's words, and words of the ISA file's line that it quotes.
CASES = [
    ("sc140", "[ tfra r0,r1  tfra r0,r2\n tfra r0,r3 ] ; <-", "no `agu` is free", "agu = 2"),
    ("sc140", "add #32768,d0,d0 ; <-", "from -32768 to 32767, not 32768", "syntax"),
    ("sc140", "move.w (r0)+#3,d0 ; <-", "a multiple of 2", "syntax"),
    ("sc140", "clr d0  tfr d1,d0 ; <-", "writes `d0` twice", None),
    ("sc140", "move.l (r0)+,r0 ; <-", "writes `r0` twice", None),
    ("sc140", "move.l #8,r0\nmove.l (r0),d0 ; <-", "takes 2 cycles, and has had 1", "syntax"),
    ("sc140", "x: cmpeq d0,d1\nbt x ; <-", "`T` is not ready", "syntax"),
    ("sc140", "done: bra dnoe ; <-", "did you mean `done`?", None),
    ("sc140", "x: nop\nx: nop ; <-", "used twice", None),
    ("sc140", "loopstart0\nnop ; <-", "never ends", None),
    ("sc140", "loopstart0\nnop\nloopstart0\nnop ; <-", "not free", "depth = 4"),
    ("sc140", "loopstart0\nloopstart1\nnop ; <-\nloopend0", "not the innermost", None),
    ("sc140", "loopstart0\ndoen0 #1 ; <-\nloopend0", "inside that loop", None),
    ("sc140", "doen0 #1  doen0 #2 ; <-", "twice", None),
    ("sc140", "x: break x ; <-", "must stand in a hardware loop", None),
    ("sc140", ".kernel k() -> i32\n.result d5 ; <-\nstop", "it can read d0 or a word", "[convention]"),
    ("sc140", ".argument d9 = 1 ; <-\nstop", "cannot fill `d9`", "[convention]"),
    ("sc140", ".kernel k(n: i32)\n.argument d0 = m ; <-\nstop", "no scalar `m`", None),
    ("sc140", ".argument [4] = 1\n.argument [4] = 2 ; <-\nstop", "already there", None),
    ("sc140", ".local t: i32[2] at 0 ; <-\n.argument [4] = 1\nstop", "overlaps `t`", None),
    ("sc140", ".table t: i8[2] ; <-\n.data 1\nstop", "size of 2, and 1 entries", None),
    ("sc140", ".kernel k(n: i32, x: i8[n])\n.array x at 8 ; <-\nstop", "constant size", None),
    ("vliw4", "ld.i32 r0, [4] | mul r1, r2, r2\nnop\nadd r3, r2, 1 ; <-", "no `bus` is free", "bus = 2"),
    ("vliw4", "div r0, r1, r1\nnop\nmul r2, r1, r1 ; <-", "no `mul` is free", "mul = 1"),
    ("mesh4x4", "(0,2) ld.i32 out, [4] ; <-", "no memory port", "columns = [0, 1]"),
    ("mesh4x4", "(0,0) mov out, north ; <-", "has no `north` link", "[grid]"),
    ("mesh4x4", "(4,0) halt ; <-", "no PE (4,0)", "[grid]"),
    ("mesh4x4", "(0,0) halt  (0,0) mov out, 1 ; <-", "already has an operation", None),
    ("mesh4x4", "(0,0) add out, 1, 2 ; <-", "needs 2 immediates", "immediate"),
    ("mesh4x4", "(0,0) st.i8 0, [r0 + 2] ; <-", "needs 2 immediates", "immediate"),
    ("mesh4x4", "(0,0) mov out, 40000 ; <-", "not 40000", "syntax"),
    ("mesh4x4", "(0,0) st.i8 r0, [4]\t(0,1) st.i8 r0, [8] ; <-", "too many writes of bank 0", "writes = 1"),
    ("mesh4x4", ".kernel k(out y: i8[1])\n.array y bank 0, 1 ; <-\nnop", "one bank", None),
    ("mesh4x4", ".local t: i32[16384] at 8 ; <-\nnop", "does not fit", "size = 65536"),
    ("mesh8x8", "(0,1) mul out, 2, 2 ; <-", "cannot run `mul`", "syntax"),
    ("openedge", "nop\nx: (0,0) BEQ R0, 1, x ; <-\nnop", "needs 2 immediates", "immediate"),
    ("openedge", "(0,0) EXIT ; <-", "minimum on openedge is 3", "min_bundles"),
    ("openedge", "NOP\n" * 32 + "NOP ; <-", "has 33 bundles", "max_bundles"),
]


@pytest.mark.parametrize(("target", "text", "words", "rule"), CASES, ids=[case[2] for case in CASES])
def test_an_illegal_program_is_shown_with_the_rule(parse, refused, target, text, words, rule):
    problem = refused(lambda: validate(parse(target, text)), text, words)
    if rule:
        span = problem.notes[-1].span
        assert span.source.name.endswith(".toml")
        assert rule in span.source.line(span.line)


def test_no_hazard_crosses_a_jump(parse):
    assert validate(parse("sc140", "x: move.l #8,r0  bra x\nmove.l (r0),d0")).labels == {"x": 0}
