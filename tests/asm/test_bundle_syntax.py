"""Lines joined into one bundle by bars, and things that were meant as labels."""

import pytest

from asm.parser import parse_program
from isa.load import load_machine
from lang.diagnostics import Diagnostic, Source

BARS = load_machine("sc140", {"style.separator": " || "})


def bundles(text, machine=BARS):
    return parse_program(Source("a.s", text), machine).bundles


@pytest.mark.parametrize(
    "text",
    [
        "top: clr d0\n|| clr d1\n|| clr d2\nstop",
        "top:\n clr d0 ; first\n\n; second\n  || clr d1 || clr d2\nstop",
        "top: clr d0 ||\n clr d1 ||\n|| clr d2\nstop",
        "top: [ clr d0\n || clr d1 ]\n|| clr d2\nstop",
    ],
)
def test_bars_join_lines_into_one_bundle(text):
    assert bundles(text) == bundles("top: [ clr d0  clr d1  clr d2 ]\nstop")


def test_a_joined_line_stays_under_the_guard_and_in_the_loop():
    joined = bundles("loopstart0\nift clr d0\n|| clr d1\nloopend0\nstop")
    assert joined == bundles("loopstart0\n[ ift clr d0  clr d1 ]\nloopend0\nstop")


def test_a_semicolon_joins_nothing():
    assert len(bundles("r0 = #1;\nr1 = #2\n; r2 = #3", load_machine("hexagon"))) == 3


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("|| clr d0", 1, "there is none"),
        ("clr d0\nnext:\n|| clr d1", 3, "a label or a loop mark stands between"),
        ("loopstart0\nclr d0\nloopend0\n|| clr d1", 4, "a label or a loop mark stands between"),
        ("clr d0 ||\n", 1, "no instruction follows"),
        ("clr d0 ||\nnext: stop", 2, "the label `next` is inside a bundle"),
        ("bra d1\nd1:\nstop", 2, "`d1` is a register, so it cannot be a label"),
        ("clr d0\nR2: stop", 2, "`R2` is a register, so it cannot be a label"),
        ("clr d0\n1: stop", 2, "`1:` is not a label"),
        ("clr d0\nmy-loop:\nstop", 2, "`my-loop:` is not a label"),
    ],
)
def test_the_cause_is_named_at_its_line(text, line, cause):
    with pytest.raises(Diagnostic, match=cause) as caught:
        bundles(text)
    assert caught.value.span.line == line


def test_bars_are_refused_where_the_machine_has_none():
    with pytest.raises(Diagnostic, match="bars do not join operations on sc140"):
        bundles("clr d0\n|| clr d1", load_machine("sc140"))
