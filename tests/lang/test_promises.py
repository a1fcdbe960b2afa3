"""`assume`: what the signature carries, who stops on a broken promise, and made-up data that keeps one."""

import pytest

from lang.diagnostics import Diagnostic
from lang.promises import check_promises
from lang.random_inputs import seeded_scalars
from tests.lang.support import checked, run

HELPERS = """
fn needs(k: i32) -> i32 { assume(k % 4 == 0); return k }
fn half(k: i32) -> i32 { return k / 2 }
fn bump(inout t: i32[1]) -> i32 { t[0] += 1; return 1 }
"""


def text(body):
    return f"{HELPERS}kernel k(a: i32, b: i32, inout x: i32[1]) {{\n{body}\n}}"


CARRIED = [
    ("assume(a % 4 == 0 && a <= 64)", ["a % 4 == 0", "a <= 64"]),
    ("let c = a - b; assume(half(c) > 1)", ["(a - b) / 2 > 1"]),
    ("x[0] = needs(a + 1) + needs(8)", ["(a + 1) % 4 == 0"]),
    ("if b > 0 { assume(a > 0) } else { assume(a < 0) }", ["!(b > 0) || a > 0", "!!(b > 0) || a < 0"]),
    ("x[0] = b ? needs(a) : 0", ["!b || a % 4 == 0"]),
    ("x[0] = b || needs(a)", ["!!b || a % 4 == 0"]),
    ("for i in 0..b { x[0] += needs(a) }", ["!(0 < b) || a % 4 == 0"]),
    ("for i in 0..3 { x[0] += needs(a) }", ["a % 4 == 0"]),
    ("for i in 0..3 step -1 { x[0] += needs(a) }", []),
    ("if b == 0 { return }; assume(a / b > 1)", ["!!(b == 0) || a / b > 1"]),
    ("for i in 0..3 { if x[0] { break } }; assume(a > 0)", ["a > 0"]),
]


@pytest.mark.parametrize(("body", "conditions"), CARRIED)
def test_the_signature_refuses_just_the_calls_that_the_interpreter_does(body, conditions):
    signature = checked(text(body)).signature
    assert [promise.condition for promise in signature.promises] == conditions

    def stops(action):
        try:
            action()
        except Diagnostic:
            return True
        return False

    for inputs in [{"a": a, "b": b, "x": [0]} for a in (-4, 0, 3, 4, 68) for b in (-1, 0, 1)]:
        by_interpreter = stops(lambda inputs=inputs: run(text(body), **inputs))
        assert stops(lambda inputs=inputs: check_promises(signature, inputs)) == by_interpreter


@pytest.mark.parametrize(
    "body",
    [
        "assume(x[0] > 0)",
        "var c = 1; c = a; assume(c > 0)",
        "for i in 0..2 { assume(i < a) }",
        "if x[0] == 0 { assume(a > 0) }",
        "if x[0] { return }; assume(a > 0)",
        "for i in 0..2 { if x[0] { return } }; assume(a > 0)",
        "for i in 0..2 { if x[0] { continue }; assume(a > 0) }",
    ],
)
def test_only_the_interpreter_checks_a_promise_that_depends_on_data(body):
    assert checked(text(body)).signature.promises == ()
    with pytest.raises(Diagnostic, match="promise is broken") as caught:
        run(text(body), a=0, b=0, x=[0])
    assert caught.value.span.line == 6


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[0] = needs(6)", "broken on every call"),
        ("assume(bump(x))", "writes an array"),
        ("assume(VLOAD(x))", "must be i32"),
        ("x[0] = assume(a)", "gives no value"),
        ("assume(a, b)", "takes 1 argument"),
    ],
)
def test_mistakes(body, message):
    with pytest.raises(Diagnostic, match=message):
        checked(text(body))


def made_up(condition, **settings):
    kernel = checked(f"kernel k(n: i32, m: i32, g: f32, x: i8[n - m], y: i8[m]) {{ assume({condition}) }}")
    scalars = seeded_scalars(kernel.signature, {name: str(value) for name, value in settings.items()}, 0)
    check_promises(kernel.signature, scalars)
    return scalars


def test_made_up_scalars_keep_promises_and_sizes():
    assert made_up("n % 5 == 0").items() >= {"n": 30, "m": 30}.items()
    assert made_up("m == 1000")["n"] >= 1000
    assert made_up("n == 3 * m + 1", m=9)["n"] == 28
    assert made_up("n % 256 == 0")["n"] == 256
    assert made_up("g > 0.25 && g < 0.5")["g"] == 0.375


def test_made_up_scalars_say_why_they_cannot_be():
    with pytest.raises(Diagnostic, match=r"`n > 4` of test.k:1 is broken, with n = 3"):
        made_up("n > 4", n=3)
    with pytest.raises(Diagnostic, match="cannot make up a value for `n`, `m`") as caught:
        made_up("n < m")
    assert "--set" in caught.value.hint
