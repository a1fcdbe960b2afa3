"""However a loop is written, it comes out as the counted loop that a kernel's author would write."""

import pytest

ADD = "void f(const int16_t *a, const int16_t *b, int16_t *y, uint32_t n) {{ {} }}"
ONE = "*y++ = *a++ + *b++;"
PLAIN = "kernel f(n: i32, a: i16[n], b: i16[n], out y: i16[n]) { for i in 0..n { y[i] = a[i] + b[i] } }"


@pytest.mark.parametrize(
    "loop",
    [
        "for (uint32_t i = 0; i < n; i++) y[i] = a[i] + b[i];",
        "for (size_t i = 0; i != n; ++i) *(y + i) = i[a] + b[i];",
        f"while (n--) {ONE}",
        f"while (n > 0u) {{ {ONE} n--; }}",
        f"for (; n; --n) {ONE}",
        f"do {{ {ONE} }} while (--n);",
        f"const int16_t *end = a + n; while (a < end) {ONE}",
        f"for (int16_t *end = y + n; y != end;) {ONE}",
        f"for (;;) {{ if (!n) break; {ONE} n -= 1; }}",
        f"for (uint32_t k = n >> 2; k; k--) {{ {ONE * 4} }} for (uint32_t k = n % 4; k; k--) {ONE}",
        f"while (n >= 2) {{ {ONE * 2} n -= 2; }} while (n--) {ONE}",
        f"uint32_t k = n / 3; while (k--) {{ {ONE * 3} }} k = n % 3; while (k--) {ONE}",
        "for (uint32_t k = n / 2; k--; a += 2, b += 2, y += 2)"
        "{ int p = a[0], q = a[1]; y[0] = p + b[0]; y[1] = q + b[1]; }"
        f"for (uint32_t k = n & 1; k--;) {ONE}",
    ],
)
def test_every_style_gives_the_same_kernel(c, loop):
    assert c(ADD.format(loop)).source == PLAIN


def test_a_loop_with_no_remainder_is_rolled_up_alone(c):
    text = "int f(const short *x, unsigned n) { int s = 0; n >>= 1; while (n--) { s += *x++; "
    text += "s += *x++; } return s; }"
    assert "for i in 0..2 * (n >>> 1) { s += x[i] }" in c(text).source


@pytest.mark.parametrize(
    "second", ["*y++ = *a++ - *b++;", "*y++ = *a++ + *b;", "*y++ = a[-1] + *b++; a++;", "y++; a++; b++;"]
)
def test_copies_that_differ_stay_apart(c, second):
    function = c(ADD.format(f"for (uint32_t k = n / 2; k--;) {{ {ONE} {second} }} if (n & 1) {ONE}"))
    assert "y[2 * i]" in function.source
    function.agrees_with_gcc({"n": 5, "a": [1, 2, 4, 8, 16], "b": [3, 9, 27, 81, 243], "y": [0] * 5})


def test_loads_that_come_before_a_store_to_their_array_are_not_rolled_past_it(c):
    pair = "{ int p = x[0], q = x[1]; x[1] = p; x[2] = q; x += 2; }"
    function = c(f"void f(int *x, unsigned n) {{ while (n--) {pair} }}")
    assert function.run(x=[1, 2, 3, 4, 5], n=2) == {"x": [1, 1, 2, 2, 4]}


def test_pointers_that_a_nest_walks_and_resets_become_one_formula(c):
    text = """void f(const int *a, const int *b, int *y, unsigned rows, unsigned inner, unsigned columns) {
        do {
            const int *column = b;
            unsigned left = columns;
            do {
                const int *p = a;
                int sum = 0;
                for (unsigned k = inner; k > 0; k--, column += columns) sum += *p++ * *column;
                *y++ = sum;
                column = b + (columns - --left);
            } while (left);
            a += inner;
        } while (--rows);
    }"""
    source = c(text).source
    assert "sum += a[inner * i + k] * b[columns * k + j]" in source
    assert "y[columns * i + j] = sum" in source and "out y: i32[rows * columns]" in source


@pytest.mark.parametrize("counter", ["uint8_t", "short", "long long", "uint64_t"])
def test_a_counter_of_any_width_is_counted(c, counter):
    text = f"int f(const int *x, uint8_t n) {{ int s = 0; for ({counter} i = 0; i < n; "
    text += "i++) s += x[i]; return s; }"
    assert "for i in 0..u8(n) { s += x[i] }" in c(text).source


@pytest.mark.parametrize(
    "loop, count",
    [
        ("for (uint8_t i = 250; i != n; i++)", 9),
        ("uint8_t i = n - 3; do count++; while (--i); if (0)", 256),
        ("for (unsigned i = n; i <= n; i--)", 4),
        ("for (int i = INT32_MAX - n; i > 0; i++)", 4),
        ("for (unsigned i = 1u << 31; i < (1u << 31) + n; i++)", 3),
        ("for (int i = INT32_MAX; i < -n; i++)", 0),
        ("for (int i = -n - INT32_MAX / 2; i > INT32_MAX - n; i--)", 0),
        ("for (unsigned i = 0; i < -1u; i++) if (i == n) break; else", 3),
        ("for (int i = 0; i <= n + (INT32_MAX - 3); i++) if (i == 7) break; else", 7),
        ("for (unsigned i = n << 28; i > 0; i += 1 << 28)", 13),
    ],
)
def test_a_counter_that_wraps_runs_as_often_as_in_c(c, loop, count):
    assert c(f"int f(int n) {{ int count = 0; {loop} count++; return count; }}").run(n=3) == {"return": count}


def test_counters_and_pointers_have_their_last_values_afterwards(c):
    text = """int f(const int *x, int n) {
        const int *p = x;
        while (n--) if (*p++ < 0) break;
        return 100 * n + (p - x);
    }"""
    assert "for i in" in c(text).source
    assert [c(text).run(x=x, n=len(x))["return"] for x in ([], [1, 1], [1, -1, 1, 1])] == [-100, -98, 202]


@pytest.mark.parametrize("step, name", [("x &= x - 1", "popcount"), ("x >>= 1", "clz")])
def test_a_loop_over_bits_is_no_loop(c, step, name):
    function = c(f"int f(unsigned x) {{ int n = 0; for (; x; {step}) n++; return n; }}")
    assert name in function.source and "while" not in function.source and "for" not in function.source
    function.agrees_with_gcc(*({"x": x} for x in (0, 1, 0x80000000, 0xFFFFFFFF, 0x12345)))


def test_a_pointer_into_either_of_two_arrays_is_decided_outside_the_inner_loop(c):
    text = """void f(const int *in, int *out, int n, int stages) {
        while (stages--) { for (int i = 0; i < n; i++) out[i] = 2 * in[i]; in = out; }
    }"""
    source = c(text).source
    assert "{ out_[j] = 2 * in_[j] }" in source and "{ out_[j] = 2 * out_[j] }" in source
    assert c(text).run(**{"in": [1, 2]}, out=[0, 0], n=2, stages=3) == {"out": [8, 16]}


@pytest.mark.parametrize(
    "body",
    [
        "if (x > 32767) return 32767; if (x < -32768) return -32768; return x;",
        "return x < -32768 ? -32768 : x > 32767 ? 32767 : x;",
        "if (x > 32767) x = 32767; else if (x < -32768) x = -32768; return x;",
        "return (unsigned)(x + 32768) > 65535 ? (x > 0 ? 32767 : -32768) : x;",
    ],
)
def test_saturation_is_recognised_in_its_usual_spellings(c, body):
    assert "return sat16(x)" in c(f"short f(int x) {{ {body} }}").source
