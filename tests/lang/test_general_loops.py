"""`while`, `continue`, early `return` and run-time steps, from the text to the optimised IR."""

import pytest

from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.interpreter import interpret
from lang.middle import ir
from lang.middle.lower import lower


def checked(body, helpers=""):
    return check(Source("loops.k", f"{helpers}\nkernel f(n: i32) -> i32 {{ {body} }}"))


ROOT = "fn root(n: i32) -> i32 { for i in 0..20 { if i * i >= n { return i } }; return -1 }"
CASES = [
    ("var while = 1; while = 3; while += n; var continue = 2; continue += 1; return while + continue", 4, 10),
    ("var x = n; var k = 0; while (x)\n{ x >>= 1; k += 1 }; return k", 9, 4),
    ("var x = n; while -x < 0 { x -= 3 }; return x", 7, -2),
    ("var x = n; while x > 9 { x -= 3 }; return x", 7, 7),
    ("var i = 2; var s = 0; while i < n { s += i; i += 1 }; return s * 100 + i", 5, 905),
    (
        "var i = 0; var s = 0; while i < n { i += 1; if i & 1 { continue }; "
        "if i > 6 { break }; s += i }; return s",
        20,
        12,
    ),
    (
        "for i in 0..n { for j in 0..n { if j < i { continue }; "
        "if i * j == 12 { return i * 10 + j } } }; return 0",
        9,
        26,
    ),
    (
        "for i in 0..n { if i < 2 { continue }; for j in 0..n { if i * j == 12 { return i * 10 + j } } }; "
        "return 0",
        5,
        34,
    ),
    ("var x = n; while 1 { if x > 99 { return x }; x *= 3 }", 2, 162),
    ("if n > 0 { return 1 } else { return 2 }", 0, 2),
    ("var s = 0; for i in 0..n { if i == 1 { continue }; s += root(i) }; return s", 6, 9),
    ("var k = 0; for i in -2147483647..2147483647 step n { k += 1 }; return k", 1 << 30, 4),
]


@pytest.mark.parametrize(("body", "n", "expected"), CASES)
def test_the_interpreter_gives_the_value(body, n, expected):
    assert interpret(checked(body, ROOT), {"n": n}) == {"return": expected}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("continue; return 0", "outside any loop"),
        ("if n { return 1 }", "must end with `return`"),
        ("while 1 { if n { break }; return 1 }", "must end with `return`"),
        ("if n { return\n}; return 1", "needs a value"),
        ("while 1 { }; return 0", "never ends"),
        ("for i in 0..4 step n { }; return 0", "must be positive"),
    ],
)
def test_a_mistake_is_named(body, message):
    with pytest.raises(Diagnostic, match=message):
        interpret(checked(body), {"n": 0})


@pytest.mark.parametrize(("update", "counted"), [("i += 1", True), ("i += 2", False), ("i += s", False)])
def test_only_a_while_that_counts_by_one_has_a_count(update, counted):
    kernel = lower(checked(f"var i = 0; var s = 1; while i < n {{ s += i; {update} }}; return s"))
    (loop,) = ir.loops(kernel.body)
    assert (loop.count is not None) == counted
