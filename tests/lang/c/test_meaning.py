"""Each construct means what it does to GCC."""

import pytest

from lang.diagnostics import Diagnostic

WORDS = [0, 1, 7, 0x7FFFFFFF, 0x80000000, 0x80000081, 0xFFFFFFFF]
LONG_WORDS = [*WORDS, 1 << 32, (1 << 40) + (1 << 16) + 1, (1 << 63) - 1, 1 << 63, (1 << 64) - 1]


def test_unsigned_and_long_arithmetic(c):
    text = """void f(uint64_t a, uint64_t b, uint64_t *y, int n) {
        uint32_t p = a, q = b;
        *y++ = a / (b | 1); *y++ = a % (b | 1); *y++ = p / (q | 1); *y++ = p % (q | 1);
        *y++ = (a < b) + 2 * (p >= q) + 4 * ((int)p < q) + 8 * ((int64_t)a > (int)q);
        *y++ = a >> n; *y++ = (int64_t)a >> n; *y++ = p >> n; *y++ = (int)p; *y++ = (uint64_t)p * q;
        *y++ = (float)a / 4; *y++ = (int64_t)((float)(int64_t)a / 4); *y++ = (uint32_t)((float)p / 2 + 1e9f);
        *y++ = __builtin_bswap64(a) + __builtin_ctzll(a | 1ULL << 63) + __builtin_clrsbll(b);
    }"""
    c(text).agrees_with_gcc(*({"a": a, "b": b, "n": 5} for a in LONG_WORDS for b in LONG_WORDS[1::3]))


def test_jumps(c):
    text = """static int find(const int *x, int n, int key) {
        for (int i = 0; i < n; i++)
            for (int j = 0; j < 2; j++) {
                if (x[i] < 0) goto next;
                if (x[i] + j == key) return i;
                next:;
            }
        return -1;
    }
    int f(const int *x, int n) {
        int sum = 0;
        for (int i = 0; i < n; i++) {
            switch (x[i]) {
                int late;
                case 1: late = 4; sum += late;
                default: late = 1; sum += late; break;
                case 2: case 4 ... 6: continue;
                case 9: goto out;
                case 7: do { if (sum) break; sum = 50; } while (0);
            }
            sum *= 2;
        }
        sum += 1000;
    out:
        return sum + find(x, n, 8);
    }"""
    c(text).agrees_with_gcc(*({"x": x, "n": len(x)} for x in ([], [1, 2, 3], [7, 5, 7, -1], [3, 9, 1, 8])))


def test_initialisers_tables_and_strings(c):
    text = r"""typedef struct { char tag; short pair[2]; struct { int deep; }; } entry;
    enum { TWO = 2 };
    static const entry table[] = {{'a', 1, 2, {3}}, [TWO] = {.pair[1] = 5, .deep = 6}, 'z', {7}};
    static const short row[] = {4, 5, 6};
    static const struct { int n; const short *data; } described = {3, row + 1};
    int grid[2][3] = {1, 2, 3, 4};
    int f(int i) {
        const char text[6] = "a\t\xe9";
        int local[4] = {i, [2] = i + 1};
        entry copy = table[i];
        return copy.tag + copy.pair[0] * 3 + copy.pair[1] * 5 + copy.deep * 7 + text[i] +
            "hi\0!"[i] + local[i]
            + grid[i & 1][i >> 1] + described.data[i & 1] * described.n + sizeof table +
                ((int[]){8, i})[i & 1];
    }"""
    c(text).agrees_with_gcc(*({"i": i} for i in range(4)))


def test_memory_seen_through_other_types(c):
    text = """typedef struct { int16_t re, im; } pair;
    static int32_t two(const int16_t **p) { int32_t v; memcpy(&v, *p, 4); *p += 2; return v; }
    void f(const int16_t *x, pair *z, void *raw, uint8_t *bytes, int n) {
        int32_t *words = raw;
        union { int64_t all; struct { uint32_t low; int32_t high; } half; } u = {0};
        for (int i = 0; i < n; i++) { words[i] = two(&x); memcpy(&z[i], &words[i], sizeof(pair)); }
        u.half.low = words[0]; u.all += 0x1FFFFFFFF; words[1] = u.half.high;
        ((pair *)words)[2].im = 9;
        memmove(bytes + 1, bytes, n); memmove(bytes + 4, bytes + 5, 2); memset(z + 2, 0xA5, sizeof *z);
        memcpy(bytes + 6, (const char *)words + 1, 2);
    }"""
    pairs = [{"re": 0, "im": 0}] * 3
    given = {"x": [1, -2, 3, -4, 5, -6], "z": pairs, "raw": [0] * 3, "bytes": list(range(8)), "n": 3}
    c(text).agrees_with_gcc(given)


@pytest.mark.parametrize("members", ["a, b", "a, b, c"])
def test_structs_of_like_members_may_be_walked_as_numbers(c, members):
    text = f"""typedef struct {{ short {members}; }} row;
    int f(row *rows, int n) {{
        row lone = rows[1];
        short *p = (short *)rows;
        for (int i = 1; i < n; i++) p[i] += p[i - 1];
        return rows[1].a + 100 * ((short *)&lone)[n & 1];
    }}"""
    names = members.split(", ")
    rows = [{name: 10 * row + at for at, name in enumerate(names)} for row in range(3)]
    c(text).agrees_with_gcc(*({"rows": rows, "n": n} for n in (0, 3, 3 * len(names))))


def test_a_flexible_array_member_is_as_long_as_its_list(c):
    text = """struct list { char n; long long v[]; };
    int f(struct list *s) { for (int i = 1; i < s->n; i++) s->v[i] += s->v[i - 1]; return s->v[0]; }"""
    assert c(text).run(s={"n": 3, "v": [1, 2, 4]}) == {"s": {"v": [1, 3, 7]}, "return": 1}
    c(text).agrees_with_gcc({"s": {"n": 40, "v": list(range(40))}})


def test_infinity_and_nan_are_constants(c):
    text = """#include <math.h>
    int f(float x) { float least = -INFINITY; return (x > least) + 2 * isnan(NAN) + 4 * (x < HUGE_VALF); }"""
    assert c(text).run(x=-3e38) == {"return": 7}
    assert "1.0 / 0.0" in c(text).source


def test_a_for_that_a_macro_writes_has_the_clauses_that_it_has(c):
    text = """#define UNTIL(test) for (; !(test);)
    #define FROM(start) for (start;;)
    #define STEPPING(step) for (;; step)
    int f(int n) { int i; FROM(i = 1) { if ((i *= 2) > n) break; } UNTIL(i > 40) i += 7;
                   STEPPING(i++) if (i % 10 == 0) return i; }"""
    assert c(text).run(n=5) == {"return": 50}


def test_rows_of_variable_length_keep_their_subscripts(c):
    function = c(
        "void f(int n, int m, const int a[n][m], int t[m][n]) "
        "{ for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) t[j][i] = a[i][j]; }"
    )
    assert "t[j][i] = a[i][j]" in function.source
    assert function.run(n=2, m=3, a=[[1, 2, 3], [4, 5, 6]]) == {"t": [[1, 4], [2, 5], [3, 6]]}


def test_a_pointer_may_walk_from_row_to_row(c):
    function = c(
        "int f(int a[2][2]) { int *p = &a[0][0], s = 0; for (int i = 0; i < 4; i++) s += p[i]; return s; }"
    )
    assert function.run(a=[[1, 2], [3, 4]]) == {"return": 10}


def test_a_parameter_that_is_written_as_an_array_is_a_pointer(c):
    text = "void f(int y[2], int z[2], int k) { __typeof__(y) p = k ? y : z; p[1] = p == z; (k, y)[0] = 5; }"
    assert c(text).run(y=[7, 7], z=[7, 7], k=0) == {"y": [5, 7], "z": [7, 1]}


def test_a_returned_pointer_is_its_index(c):
    function = c("const short *f(const short *x, int n) { while (n--) if (*x++ == 3) return x; return 0; }")
    assert [function.run(x=x, n=2)["return"] for x in ([1, 3], [1, 1])] == [2, -1]
    function.agrees_with_gcc({"x": [1, 3], "n": 2}, {"x": [1, 1], "n": 2})


def test_plain_c_in_a_cpp_file(c):
    text = """namespace dsp { struct pair { int a, b; }; constexpr int GAIN = 3; }
    extern "C" int f(const int *x, bool flip) {
        dsp::pair p, q = {x[0], x[1]};
        p = q;
        return static_cast<short>(flip && x != nullptr ? p.b : p.a) * dsp::GAIN +
            abs(-1LL << 33) / (1LL << 33);
    }"""
    assert c(text, "f.cpp").run(x=[2, 5], flip=1) == {"return": 16}


def test_double_is_float_only_when_asked(c):
    text = "#include <math.h>\ndouble f(const double *x) { return sqrt(x[0]) * 0.5 + sizeof(double); }"
    assert c(text, double_as_float=True).run(x=[9.0]) == {"return": 5.5}
    c(text, double_as_float=True).agrees_with_gcc({"x": [2.0]})
    assert c("float f(float x) { float half = 0.5; return x * half * (float)(1 / 4.0); }").run(x=8) == {
        "return": 1
    }


def test_reaching_behind_a_pointer_needs_an_extent(c):
    text = "void f(int *y, int n, int lag) { for (int i = 0; i < n; i++) y[i] = y[i - lag] + 1; }"
    with pytest.raises(Diagnostic, match="index -2 is out of range for `y`") as raised:
        c(text).run(y=[5, 6, 0, 0], n=2, lag=2)
    assert "--extent y=-2.." in raised.value.hint
    function = c(text, extents=(("y", "-lag..n"),))
    assert function.run(y=[5, 6, 0, 0], n=2, lag=2) == {"y": [5, 6, 6, 7]}
    function.agrees_with_gcc({"y": [5, 6, 0, 0], "n": 2, "lag": 2})
