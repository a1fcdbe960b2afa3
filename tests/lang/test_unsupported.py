"""A feature that the language lacks is named as the cause, at its own line."""

import pytest

from lang.check import check
from lang.diagnostics import Diagnostic, Source
from tests.lang.support import run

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
        ("k(n, x)", "`k` depends on itself", "recursive"),
        ("x[0] = T(1)", "`T` is a table", "`T[...]`"),
        ("x[0] = x(1)", "`x` is an array", "`x[...]`"),
        ("x[0] = min", "`min` is a built-in", "`min(...)`"),
        ("if n { } elif n { }", "`elif` is not a keyword", "`else if`"),
        ("let a: u64 = 1", "`u64` is not a type", "64-bit"),
        ("let a = u32(n)", "`u32` is not in the language", "same bits"),
        ("assert(n > 0)", "`assert` is not in the language", "`assume("),
        ("if n > 0 and n < 3 { }", "`and` is not an operator", "`&&`"),
        ("if not n { }", "`not` is not an operator", "`!`"),
        ("let v = VLOAD(x[..4])", "found `..`", "both its ends"),
        ("let v = VLOAD(x[0:4])", "found `:`", "`x[a..b]`"),
        ("x[0..4] = 1", "found `..`", "`VSTORE"),
        ('import "lib.k"', "found `import`", "outside functions"),
        ('let a = "text"', "expected an expression", "only strings"),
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
        ("import lib", 'import "file.k"'),
        ("import 'lib.k'", "double quotes"),
        ('include "lib.k"', 'import "file.k"'),
        ("const W: i8[2] = file(w)", "in quotes"),
        ('const W: i8[2] = load("w.npy")', "`file("),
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


@pytest.mark.parametrize("word", ["assume", "import", "file", "u32", "i64", "while", "continue"])
@pytest.mark.parametrize(
    "text",
    [
        "const W = 7\nkernel k(out y: i32[1]) { y[0] = W }",
        "const W: i32[1] = [7]\nkernel k(out y: i32[1]) { y[0] = W[0] }",
        "fn W(inout t: i32[1]) { t[0] = 7 }\nkernel k(out y: i32[1]) {\nW(y)\n}",
        "fn W(a: i32) -> i32 { return a + 1 }\nkernel k(out y: i32[1]) { y[0] = W(6) }",
        "kernel k(out y: i32[1]) {\nvar W = 3\nW += 4\ny[0] = W }",
        "kernel k(out y: i32[1]) {\nvar W: i32[1]\nW[0] = 7\nfor W2 in 0..1 { y[0] = W[0] } }",
        "kernel W(out y: i32[1]) { for W in 7..8 { y[0] = W } }",
    ],
)
def test_a_released_program_may_use_a_new_word_as_a_name(text, word):
    assert run(text.replace("W", word)) == {"y": [7]}
