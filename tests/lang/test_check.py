"""Mistakes in kernels: each gets its cause, and carets under the right text."""

import random
from pathlib import Path

import pytest

from lang.diagnostics import Diagnostic, Source, Span
from lang.middle.lower import lower
from lang.parser import parse_expression
from lang.sizes import shape_of
from tests.lang.support import checked, run

AROUND = """const T: i8[2] = [1, 2]
fn swap(inout a: i32[4], b: i32[4]) {{ a[0] = b[0] }}
kernel k(n: i32, g: f32, x: i16[n], w: i8[3][5], out y: i32[4]) {{
  {}
}}"""


@pytest.mark.parametrize(
    ("body", "marked", "words"),
    [
        ("y[0] = 1 +", "\n", "expected an expression, found the end of the line"),
        ("y[0] = (1 + 2\ny[1] = 0", "(", "this `(` is not closed"),
        ("fro i in 0..n {}", "fro", "did you mean `for`?"),
        ("int a = 1", "int", "write `var x = 0`"),
        ("for (i = 0; i < n; i++) {}", "(", "write `for i in 0..n`"),
        ("y[0]++", "+", "write `+= 1`"),
        ("y[0] = w[1, 2]", ",", "`a[i][j]`"),
        ("y[0] = n *\n2", "\n", "inside `(` and `)`"),
        ("/* note */", "/", "a comment starts with"),
        ("y[0] = 010", "010", "leading zero"),
        ("y[0] = 0x10000000000000000", "0x10000000000000000", "64 bits"),
        ("y[0] = n \u2212 1", "\u2212", "U+2212"),
        ("var total = 0; y[0] = totl", "totl", "did you mean `total`?"),
        ("y[0] = sat_16(n)", "sat_16", "did you mean `sat16`?"),
        ("y[0] = min(n)", "min(n)", "takes 2 arguments, not 1"),
        ("let min = 1; y[0] = min(n, 2)", "min(n, 2)", "hides the built-in"),
        ("let a = n; let a = 2", "a", "declared twice"),
        ("let a = 1; a = 2", "a", "declare it with `var`"),
        ("n = 1", "n", "is a parameter"),
        ("for i in 0..n { i += 1 }", "i", "is a loop variable"),
        ("x[0] = 1", "x[0]", "read-only"),
        ("T[0] = 1", "T[0]", "constant table"),
        ("y[0] = w[1]", "w[1]", "is an array i8[5], not a value"),
        ("y[0] = n[1]", "n[1]", "is a scalar"),
        ("y[0] = g", "g", "must be i32, not f32"),
        ("let a = g * n", "g * n", "mixes f32 and i32"),
        ("let a = g % 2", "g % 2", "integers only"),
        ("var t: i17[4]", "i17", "is not a type"),
        ("var t: i32[n]", "n", "must be a constant"),
        ("var t: i32[2 - 3]", "2 - 3", "0 or more"),
        ("var t: i32[1 / 0]", "1 / 0", "division by zero"),
        ("for i in 0..n step 0 {}", "0", "cannot be 0"),
        ("break", "break", "outside any loop"),
        ("if n { return 1 }", "return", "declares no result"),
        ("swap(y, y)", "y", "passed twice"),
        ("swap(y, x)", "x", "must be an array i32[4], not i16[n]"),
        ("let v = VLOAD(y) + VLOAD(w[0])", "VLOAD(y) + VLOAD(w[0])", "vector i32[4] and vector i32[5]"),
        ("let v = MMV(MLOAD(w), VLOAD(y))", "MMV(MLOAD(w), VLOAD(y))", "matrix i32[3][5] and vector i32[4]"),
        (
            "VSTORE(y, VLOAD(w[0]))",
            "VSTORE(y, VLOAD(w[0]))",
            "vector i32[5] does not fill `y`, which is i32[4]",
        ),
        ("var v = VLOAD(y); v = VLOAD(T)", "VLOAD(T)", "vector i32[4], not vector i32[2]"),
        ("var v = VLOAD(y); v[0] = 1", "v[0]", "cannot be assigned"),
        ("let v = VLOAD(x)", "x", "constant shape"),
        ("let v = VLOAD(y) && 1", "VLOAD(y) && 1", "scalars only"),
    ],
)
def test_a_mistake_in_a_body(body, marked, words):
    with pytest.raises(Diagnostic) as caught:
        checked(AROUND.format(body))
    assert words in str(caught.value)
    assert (caught.value.span.line, caught.value.span.text) == (4, marked.strip())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no kernel"),
        ("kernel a() {}\nkernel b() {}", "several kernels: a, b"),
        ("kernel k() {", "never closed"),
        ("fn f() { g() }\nfn g() { f() }", "f -> g -> f"),
        ("const T: u8[2] = [1, 256]", "256 is outside u8"),
        ("const T: u8[2][2] = [[1, 2], [3]]", "needs 2 entries"),
        ("kernel k(x: i8[n], n: i32) {}", "`n` is not defined"),
        ("kernel k(x: i32[1], y: i8[x[0]]) {}", "earlier scalar parameters"),
        ("kernel k(n: i16) {}", "i32, i64 or f32"),
        ("kernel k() -> i32 {}", "must end with `return`"),
        ("kernel k(x: i8[100000][100000]) {}", "limit of 16,777,216"),
        ("const A = " + "(" * 500 + "1" + ")" * 500, "limit of 100"),
        ("const A = 1" + " + 1" * 60_000, "limit of 100,000 tokens"),
        ("const A = 1" + " + 1" * 3000, "limit of 2,000"),
        ("const A = " + "-" * 3000 + "1", "limit of 2,000"),
        ("\n".join(f"const C{k} = C{k + 1}" for k in range(3000)), "limit of 2,000"),
        ("kernel k() {" + "for i in 0..2 {" * 17 + "}" * 18, "limit of 16"),
        (
            "fn f0() {}\n" + "\n".join(f"fn f{k + 1}() {{ f{k}(); f{k}() }}" for k in range(40)),
            "limit of 50,000",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_in_a_file(text, words):
    with pytest.raises(Diagnostic) as caught:
        checked(text)
    assert words in caught.value.message


@pytest.mark.parametrize(
    "body",
    [
        "s = n" + " ^ n + 1" * 1900,
        "if n == 0 { s = 1 }" + "".join(f" else if n == {k} {{ s = 2 }}" for k in range(4, 300)),
        "s = VSUM(VLOAD(x)" + " + VLOAD(x)" * 1900 + ") * 0 + 3",
    ],
    ids=["operators", "branches", "vectors"],
)
def test_depth_within_the_limit_works(body):
    text = f"kernel k(n: i32, x: i8[2]) -> i32 {{ var s = n; {body}; return s }}"
    assert lower(checked(text)).result is not None
    assert run(text, n=3, x=[1, 2]) == {"return": 3}


def test_a_size_that_comes_too_late_is_told_where_to_go():
    with pytest.raises(Diagnostic) as caught:
        checked("kernel k(x: i8[n + 1], n: i32) {}")
    assert "put `n` before `x`" in str(caught.value)


def test_defines_reach_sizes_and_kernels_can_be_picked():
    text = "const M = 2 * N\nconst N = 4\nkernel a() {}\nkernel b(n: i32, x: i8[(n - M) * 2 - (1 - n)]) {}"
    array = checked(text, defines={"N": "0x10"}, kernel="b").signature.parameters[1]
    assert array.sizes == ("(n - 32) * 2 - (1 - n)",)
    assert shape_of(array, {"n": 33}) == (34,)
    with pytest.raises(Diagnostic, match="did you mean `N`"):
        checked(text, defines={"n": "1"})


def test_text_inside_another_file_keeps_its_place():
    outer = Source("machine.toml", '\ndoes = "a + bad"')
    assert parse_expression("a + bad", Span(outer, 2, 9)).args[1].span.text == "bad"


def test_damaged_samples_get_a_diagnostic_or_compile():
    texts = [path.read_text().split(" ") for path in sorted(Path(__file__).parents[2].glob("samples/ml/*.k"))]
    chance, refused = random.Random(0), 0
    for _ in range(400):
        words = list(chance.choice(texts))
        words[chance.randrange(len(words))] = chance.choice([*chance.choice(texts), "", "0", "-1", "1.5"])
        try:
            lower(checked(" ".join(words)))
        except Diagnostic as problem:
            refused += problem.span is not None
    assert refused > 200
