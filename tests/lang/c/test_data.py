"""A C function's inputs and outputs."""

import pytest

from lang.diagnostics import Diagnostic

FILTER = """typedef struct { uint16_t taps; double spare; const int8_t *w; uint32_t total;
    int state[2]; } filter;
void f(filter *s, const int *x) {
    for (int i = 0; i < s->taps; i++) s->total += s->w[i] * x[i];
    s->state[1] = s->state[0];
}"""
SETTINGS = {"taps": 2, "w": [1, -1], "total": 0, "state": [4, 0]}


def test_a_struct_is_an_object_whose_unused_members_are_optional(c):
    wanted = {"s": {"total": 2**32 - 2, "state": [4, 4]}}
    assert c(FILTER).run(s=SETTINGS, x=[3, 5]) == wanted
    assert c(FILTER).run(s={**SETTINGS, "spare": 0.5}, x=[3, 5, 99]) == wanted


@pytest.mark.parametrize(
    "change, words",
    [
        ({"s": 3}, "`s` is a struct"),
        ({"s": {**SETTINGS, "tap": 2}}, "did you mean `s.taps`"),
        ({"s": {**SETTINGS, "taps": 70000}}, "`s.taps` must be u16"),
        ({"s": {**SETTINGS, "state": [1]}}, "`s.state` must be 2 numbers, not 1"),
        ({"s": {"taps": 2}}, "the input lacks `s.w`"),
        ({"x": [[1, 2], [3]]}, "`x[1]` must be a list of 2"),
        ({"x": None}, "not null"),
        ({"x": [1]}, "index 1 is out of range for `x`"),
    ],
)
def test_wrong_data_is_named(c, change, words):
    with pytest.raises(Diagnostic) as raised:
        c(FILTER).run(**{"s": SETTINGS, "x": [3, 5], **change})
    assert words in str(raised.value)


def test_an_array_of_structs_is_a_list_of_objects(c):
    text = "typedef struct { uint64_t key; short pair[2]; } row; void f(row *r, int n) "
    function = c(text + "{ for (; n--; r++) { r->key -= r->pair[0]; r->pair[1] = 7; } }")
    rows = [{"key": 0, "pair": [1, 0]}, {"key": 5, "pair": [2, 0]}]
    assert function.run(r=rows, n=2) == {
        "r": [{"key": 2**64 - 1, "pair": [1, 7]}, {"key": 3, "pair": [2, 7]}]
    }
    function.agrees_with_gcc({"r": rows, "n": 2})


def test_outputs_are_nested_as_their_inputs_were(c):
    function = c("void f(int a[][2], int *last) { *last = ++a[1][0]; }")
    assert function.run(a=[1, 2, 3, 4], last=0) == {"a": [1, 2, 4, 4], "last": 4}
    assert function.run(a=[[1, 2], [3, 4]]) == {"a": [[1, 2], [4, 4]], "last": [4]}
    for wrong in ([1, 2, 3], [[1, 2, 3, 4]]):
        with pytest.raises(Diagnostic, match="rows"):
            function.run(a=wrong)


def test_globals_default_to_their_initialisers(c):
    text = "int gain = 3, table[3] = {1, 2}, other; unsigned f(void) { static int calls; "
    text += "return table[1] *= gain + calls--; }"
    assert c(text).run() == {"table": [1, 6, 0], "calls": -1, "return": 6}
    assert c(text).run(gain=-2, calls=1, other=5) == {"table": [1, -2, 0], "calls": 0, "return": 2**32 - 2}


def test_a_pointer_that_is_tested_may_be_null(c):
    text = "typedef struct { int gain; } s; int f(const int *bias, s *p) { "
    text += "return (bias ? *bias : 9) + (p ? p->gain : 20); }"
    cases = {"bias": [1], "p": {"gain": 2}}, {"bias": None, "p": None}
    assert [c(text).run(**case)["return"] for case in cases] == [3, 29]
    c(text).agrees_with_gcc(*cases)


@pytest.mark.parametrize(
    "parameter, loop, choices, size",
    [
        ("*x", "x[2 * i + 3]", {}, "2 * n + 2"),
        ("*x", "x[n - i] + x[i / 2]", {}, "max(n + 1, (n - 1) / 2 + 1)"),
        ("*x", "x[s & 15]", {}, "16"),
        ("x[40]", "x[i]", {}, "40"),
        ("*x", "x[s]", {}, "256"),
        ("x[40]", "x[s]", {"extents": (("x", "n + 15"),)}, "n + 15"),
    ],
)
def test_where_an_extent_comes_from(c, parameter, loop, choices, size):
    text = (
        f"int f(int {parameter}, int n) {{ int s = 0; for (int i = 0; i < n; i++) s += {loop}; return s; }}"
    )
    assert c(text, **choices).kernel.signature.parameters[0].sizes == (size,)


@pytest.mark.parametrize(
    "extent, words",
    [
        (("y", "4"), "no such pointer"),
        (("x", "m + 1"), "no integer parameter `m`"),
        (("x", "n +"), "--extent x=n +"),
    ],
)
def test_a_wrong_extent_is_named(c, extent, words):
    with pytest.raises(Diagnostic) as raised:
        _ = c("int f(int *x, int n) { return x[n]; }", extents=(extent,)).kernel
    assert words in raised.value.message


REVERSED = """int f(const int *x, int *y, int n) {
    int count = n, t[n++][2];
    for (int i = 0; i < count; i++) t[count - 1 - i][1] = x[i];
    for (int i = 0; i < count; i++) y[i] = t[i][1];
    return n;
}"""


def test_an_extent_gives_room_to_a_local_array_of_variable_length(c):
    function = c(REVERSED, extents=(("t", "4"),))
    assert function.run(x=[1, 2, 3], y=[0] * 3, n=3) == {"y": [3, 2, 1], "return": 4}
    with pytest.raises(Diagnostic, match="out of range for `t`"):
        function.run(x=[1] * 5, y=[0] * 5, n=5)


@pytest.mark.parametrize("extent", ["n", "0", "-1..4"])
def test_the_extent_of_a_local_array_is_a_positive_constant(c, extent):
    with pytest.raises(Diagnostic, match="needs a positive constant") as raised:
        _ = c(REVERSED, extents=(("t", extent),)).kernel
    assert raised.value.span.line == 5


def test_a_variable_length_that_a_call_makes_constant_needs_no_extent(c):
    text = "int g(int n, int v) { int t[n]; t[2] = v; return t[2]; } int f(int v) { return g(3, v); }"
    assert c(text).run(v=7) == {"return": 7}


def test_a_function_that_a_macro_renames_is_found_as_it_is_written(c):
    function = c("#define f library_f\nint f2(void) { return 2; }\nint f(int x) { return x + 1; }")
    assert function.kernel.signature.name == "library_f"
    assert function.run(x=1) == {"return": 2}


@pytest.mark.parametrize(
    "declarator",
    [
        "int a[2][3][m][2]",
        "int a[n][3][m][2]",
        "int a[][3][m][2]",
        "int (*a)[3][m][n]",
        "pair a[2][n + 1][m]",
    ],
)
def test_constant_and_variable_lengths_mix(c, declarator):
    function = c(f"typedef int pair[2]; int f(int n, int m, {declarator}) {{ return a[1][2][1][1]; }}")
    assert function.run(n=2, m=4, a=list(range(48))) == {"return": 43}
