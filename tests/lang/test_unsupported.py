"""A feature that the language lacks is named as the cause, at its own line."""

import pytest

from lang.check import check
from lang.diagnostics import Diagnostic, Source

PROGRAM = """const T: i32[2] = [1, 2]
kernel other(n: i32) {{ }}
{item}
kernel k(n: i32, inout x: i32[8]) {{
  {statement}
}}"""


def refusal(item="", statement=""):
    with pytest.raises(Diagnostic) as caught:
        check(Source("test.k", PROGRAM.format(item=item, statement=statement)), kernel="k")
    return caught.value


@pytest.mark.parametrize(
    ("statement", "message", "hint"),
    [
        ("other(n)", "`other` is a kernel", "`fn`"),
        ("k(n, x)", "`k` is a kernel", "`fn`"),
        ("x[0] = T(1)", "`T` is a table", "`T[...]`"),
        ("x[0] = x(1)", "`x` is an array", "`x[...]`"),
        ("x[0] = min", "`min` is a built-in", "`min(...)`"),
        ("if n { } elif n { }", "`elif` is not a keyword", "`else if`"),
        ("let a: u64 = 1", "`u64` is not a type", "64-bit"),
        ("let a = u32(n)", "`u32` is not in the language", "same bits"),
        ("assume(n > 0)", "`assume` is not in the language", "remove"),
        ("if n > 0 and n < 3 { }", "`and` is not an operator", "`&&`"),
        ("if not n { }", "`not` is not an operator", "`!`"),
        ("let v = VLOAD(x[0..4])", "found `..`", "no slices"),
    ],
)
def test_statements(statement, message, hint):
    problem = refusal(statement=statement)
    assert message in problem.message
    assert hint in problem.hint
    assert problem.span.line == 5


@pytest.mark.parametrize(
    ("item", "hint"),
    [
        ('import "lib.k"', "stands alone"),
        ('const W: i8[2] = file("w.npy")', "entries"),
        ("let a = 1", "`const`"),
    ],
)
def test_items(item, hint):
    problem = refusal(item=item)
    assert hint in problem.hint
    assert problem.span.line == 3


def test_the_words_are_still_names():
    text = """fn assume(i64: i32) { }
    kernel k(and: i32) -> i32 { var loop = and; loop += 1; assume(1); return loop }"""
    assert check(Source("test.k", text)).signature.name == "k"
    assert "expected an expression" in refusal(statement="var loop = 0; loop = * 2").message
