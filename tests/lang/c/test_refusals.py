"""What has no translation is refused with its line, its name and the way round it."""

import subprocess
import sys

import pytest

from lang.diagnostics import Diagnostic

REFUSED = {
    "`double`": "int f(int x) {\n return x * 0.5; }",
    "recursion (f -> g -> f)": "int f(int); int g(int x) {\n return f(x - 1); } int f(int x) { "
    "return x ? g(x) : 0; }",
    "a function pointer": "int f(int (*g)(int)) {\n return g(1); }",
    "`malloc`": "int f(int n) {\n int *p = malloc(n); return *p; }",
    "a backward `goto`": "int f(int n) { again: n--;\n if (n > 0) goto again; return n; }",
    "a `goto` into a loop": "int f(int n) {\n if (n) goto in; while (n < 9) { n++; in: n++; } return n; }",
    "a `case` inside another": "int f(int n) { switch (n) { case 0: do {\n case 1: n++; "
    "} while (n < 3); } return n; }",
    "`helper`, whose body is not in sight": "int helper(int); int f(int x) {\n return helper(x); }",
    "inline assembly": 'int f(int x) {\n __asm__("nop"); return x; }',
    "a bit-field": "struct s { int a : 3; }; int f(struct s *p) {\n return p->a; }",
    "the variable-length array `t`": "int f(int n) {\n int t[n]; t[0] = 1; return t[0]; }",
    "`t`, whose rows have a variable length": "int f(int n) {\n int t[2][n]; return t[0][0] = 1; }",
    "as both `float` and integer": "int f(float x) {\n return *(int *)&x; }",
    "taking a pointer as a number": "int f(int *p) {\n return (uintptr_t)p & 3; }",
    "making a pointer": "int f(int a) {\n return *(int *)a; }",
    "pointers into `p` and `end`": "int f(int *p, int *end) {\n return p < end; }",
    "an array of pointers": "int f(int **rows, int i) {\n return rows[i][0]; }",
    "the caller's pointer `s.p`": "struct s { int *p; }; void f(struct s *s) {\n s->p++; }",
    "a linked list": "struct s { struct s *next; }; void f(struct s *p) {\n while (p) p = p->next; }",
    "returns a struct": "struct s { int a; };\nstruct s f(void) { struct s r = {1}; return r; }",
    "members of `s` through a pointer": "struct s { int a, b; }; "
    "int f(struct s *s, int i) {\n return (&s->a)[i]; }",
    "whose length may change": "int f(int m,\n int a[][m]) { m++; return a[1][0]; }",
    "`_Complex`": "float f(float x) {\n float _Complex z = x; return z; }",
    "a function with `...`": "\nint g(int n, ...) { return n; } int f(void) { return g(1, 2); }",
}


@pytest.mark.parametrize("construct", REFUSED)
def test_a_refusal_names_the_construct_its_line_and_a_way_round(c, construct):
    with pytest.raises(Diagnostic) as raised:
        _ = c(REFUSED[construct]).kernel
    assert construct in raised.value.message and raised.value.message.endswith("is not supported")
    assert raised.value.span.line == 5 and raised.value.hint


def test_a_function_of_the_maths_library_has_its_own_way_round(c):
    with pytest.raises(Diagnostic, match="`cosf`") as raised:
        _ = c("#include <math.h>\nfloat f(float x) { return cosf(x); }").kernel
    assert "a table" in raised.value.hint


def test_code_that_is_not_reached_may_hold_anything(c):
    text = """#include <unistd.h>
    #include <sys/time.h>
    static struct timeval started;
    typedef mystery_t other;
    other spare;
    double unused(double x) { return nonsense(x) +* ; }
    int main() { again: malloc(1); goto again; }
    int f(int spare_count) { if (sizeof(int) == 2) return unused(1.5); return spare_count + 1; }"""
    assert c(text).run(spare_count=1) == {"return": 2}


@pytest.mark.parametrize(
    "text, words",
    [
        ("int f(int x) { return x + y; }", "undeclared identifier 'y'"),
        ("typedef mystery_t sample;\nint f(int x) { sample s = x; return s; }", "mystery_t"),
        ("mystery_t gain;\n#define GAIN gain\nint f(int x) { x += GAIN; return x; }", "mystery_t"),
        ("struct s { mystery_t a; int b; };\ntypedef struct s t;\nint f(t *p) { return p->b; }", "mystery_t"),
        ("enum { A = MISSING, B };\nint f(void) { return B; }", "MISSING"),
        ("int g(void) { return oops; }\nint f(void) { return g(); }", "oops"),
        ('#include "settings.h"\nint f(void) { return 1; }', "cannot find the header `settings.h`"),
        ("#include <settings.h>\nint f(void) { return 1; }", "cannot find the header `settings.h`"),
        ("#error choose a size\nint f(void) { return 1; }", "choose a size"),
        (
            "int g(void) { if (1) { return 1; }\nint f(void) { return 2; }",
            "function definition is not allowed",
        ),
        ("int f(void) { return 1;", "expected '}'"),
    ],
)
def test_an_error_that_the_kernel_depends_on_is_never_passed_over(c, text, words):
    with pytest.raises(Diagnostic) as raised:
        _ = c(text).kernel
    assert words in raised.value.message and raised.value.span


def test_an_error_that_may_follow_from_an_earlier_one_points_to_it(c):
    with pytest.raises(Diagnostic, match="sample") as raised:
        _ = c("some stray-words\ntypedef short sample;\nint f(sample x) { return x; }").kernel
    assert [note.span.line for note in raised.value.notes] == [4]


@pytest.mark.parametrize(
    "text, words",
    [
        ("static int gain; void set(int g) { gain = g; } int f(int x) { return x * gain; }", "cannot share"),
        ("static int sum; int get(void) { return sum; } void f(int x) { sum += x; }", "cannot share"),
        ("static int t[2]; int *at(void) { return t; } int f(int i) { return t[i]; }", "cannot share"),
        ("const int t[2] = {1}; int f(const int *p) { return p == t; }", "constant table"),
        ("int f(volatile int *port) { return *port + *port; }", "`volatile`"),
        ("struct s { int a; }; int f(struct s s) { return s.a; }", "by value"),
        (
            "struct __attribute__((packed)) s { char c; int a; }; int f(struct s *s) { return s->a; }",
            "unaligned",
        ),
    ],
)
def test_some_things_are_refused_only_in_an_exported_function(c, text, words):
    assert c(text).kernel
    with pytest.raises(Diagnostic, match=words):
        _ = c(text, is_linked=True).kernel


def test_inlining_that_would_never_end_meets_a_limit(c, monkeypatch):
    monkeypatch.setattr("lang.c.translate.statements.MAX_INLINED_SIZE", 500)
    levels = (f"int g{k + 1}(int x) {{ return g{k}(x) + g{k}(x + 1); }}" for k in range(40))
    text = f"int g0(int x) {{ return x; }} {' '.join(levels)} int f(int x) {{ return g40(x); }}"
    with pytest.raises(Diagnostic, match="more than 500 statements"):
        _ = c(text).kernel


def test_an_expression_that_is_too_deep_meets_a_limit(c):
    with pytest.raises(Diagnostic, match="nested more than 2,000 deep"):
        _ = c(f"int f(int a) {{ return {' + '.join('a' * 2500)}; }}").kernel


def test_without_libclang_the_message_gives_the_command(tmp_path):
    (tmp_path / "f.c").write_text("int f(void) { return 1; }")
    script = "import sys; sys.modules['clang'] = None; from kc.cli import main; "
    script += "sys.exit(main(['run', sys.argv[1]]))"
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "f.c"], capture_output=True, text=True)
    assert done.returncode == 1 and 'pip install "kc[c]"' in done.stderr
