"""The commands and the API on C files."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kc
from bench import qemu
from fuzz import c, c_linked
from fuzz.verdicts import Kind

ROOT = Path(__file__).parents[2]
SCALE = """#include "gain.h"
/* Scales by the gain: y = x × g. */
typedef struct { unsigned short count; unsigned total; } job;
int offset = 2;
unsigned scale(job *j, const short *x, short *y) {
    for (unsigned n = j->count; n--;)
        j->total += *y++ = *x++ * GAIN + offset;
    return -1;
}
"""
JOB = {"j": {"count": 2, "total": 1}, "x": [1, 2]}
SCALED = {"j": {"total": 14}, "y": [5, 8], "return": 2**32 - 1}

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="there is no GCC")
needs_qemu = pytest.mark.skipif(bool(qemu.missing_tools()), reason="Hexagon's tools are missing")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("scale.c").write_text(SCALE, encoding="utf-8")
    Path("gain.h").write_text("#define GAIN 3\n")
    Path("job.json").write_text(json.dumps(JOB))


def outputs_of(outcome):
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)["outputs"]


@pytest.mark.parametrize("target", ["sc140", "mesh4x4"])
def test_assembly_and_binaries_take_the_same_data_as_the_c(cli, target):
    assert cli("compile", "scale.c", "--target", target, "--effort", "low", "-o", "k.s").status == 0
    assert cli("asm", "k.s", "-o", "k.bin").status == 0
    for name in ("k.s", "k.bin"):
        assert outputs_of(cli("sim", name, "--input", "job.json", "--json")) == SCALED


def test_the_report_points_into_the_c(cli):
    report = json.loads(cli("compile", "scale.c", "--target", "vliw4", "--unroll", 1, "--json").out)
    assert [(loop["file"], loop["line"]) for loop in report["loops"]] == [("scale.c", 6)]


def test_expected_outputs_are_checked_by_member(cli):
    for total, status in ((14, 0), (15, 1)):
        Path("case.jsonl").write_text(
            json.dumps({"input": JOB, "outputs": {**SCALED, "j": {"total": total}}})
        )
        assert cli("run", "scale.c", "--input", "case.jsonl").status == status


def test_the_api_takes_and_gives_structs_as_dictionaries():
    result = kc.compile("scale.c", "vliw4", unroll=1).run(j=JOB["j"], x=np.array([1, 2], np.int16))
    assert result.outputs["j"] == {"total": 14} and result.outputs["y"].dtype == np.int16


def test_a_sweep_notices_a_changed_header(cli):
    def cycles():
        words = "explore scale.c --target vliw4 --vary core.pipeline=interlocked --effort low --json"
        return cli(*words.split()).out

    before = cycles()
    Path("gain.h").write_text("#define GAIN 3 / offset\n")
    assert "cycles" in before and cycles() != before


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("latin-1"),
        lambda text: text.replace("\n", "\r").encode(),
    ],
)
def test_files_may_be_saved_in_any_usual_way(cli, save):
    folder = Path("my filtrés")
    folder.mkdir()
    (folder / "scale.C.c").write_bytes(save(SCALE))
    (folder / "gain.h").write_bytes(save("/* × */\n#define GAIN \\\n 3\n"))
    assert outputs_of(cli("run", folder / "scale.C.c", "--input", "job.json", "--json")) == SCALED


@needs_gcc
def test_several_files_with_their_own_statics(cli):
    Path("inc").mkdir()
    Path("inc/lib.h").write_text("extern const int table[]; int look(int);")
    Path("a.c").write_text(
        "#include <lib.h>\nstatic int own(void) { return ONE; }\n"
        "#ifdef ON\nint f(int i) { return look(i) + own() + table[0]; }\n#endif\n"
    )
    Path("b.c").write_text(
        "const int table[] = {10, 20};\nstatic int own(void) { return 100; }\n"
        "int look(int i) { return table[i] + own(); }\n"
    )
    flags = ["-Iinc", "-DON", "-D", "ONE=1", "--set", "i=1", "--json"]
    assert outputs_of(cli("run", "a.c", "b.c", *flags, "--check-with", "gcc")) == {"return": 131}
    assert "`look`, whose body is not in sight" in cli("run", "a.c", *flags).err


@needs_gcc
def test_a_difference_from_the_hosts_build_fails_the_run(cli):
    Path("f.c").write_text("#ifndef ONE\n#define ONE 1\n#endif\nint f(void) { return ONE; }")
    status, _, err = cli("run", "f.c", "--check-with", "gcc -DONE=2")
    assert status == 1 and "return is 1, but should be 2" in err
    assert "cannot run no-such-cc" in cli("run", "f.c", "--check-with", "no-such-cc").err


@pytest.mark.parametrize(
    "words, status, message",
    [
        ("run two.c", 1, "several functions: f, g"),
        ("run two.c --kernel ff", 1, "did you mean `f`?"),
        ("run scale.c -I nowhere", 1, "no such folder"),
        ("run scale.c missing.c", 1, "cannot read missing.c"),
        ("run k.k scale.c", 2, "only C takes several files"),
        ("run k.k -D N", 2, "expected NAME=VALUE"),
        ("run k.k --check-with cc", 2, "for a C file"),
        ("export gain.c --target hexagon -o .", 2, "gain.h"),
    ],
)
def test_slips_are_explained(cli, words, status, message):
    Path("two.c").write_text("int f(void) { return 1; } int g(void) { return 2; }")
    Path("gain.c").write_text('#include "gain.h"\nint gain(void) { return GAIN; }')
    outcome = cli(*words.split())
    assert outcome.status == status and message in outcome.err


@needs_gcc
def test_a_report_of_an_error_can_be_left_out_as_the_hint_says(cli):
    headers = "#include <stdio.h>\n#include <stdlib.h>\n"
    Path("f.c").write_text(headers + 'int f(int n) { if (n < 0) { puts("no"); abort(); } return n; }')
    assert "-D 'puts(...)='" in cli("run", "f.c").err
    outcome = cli("run", "f.c", "-D", "puts(...)=", "-D", "abort(...)=", "--check-with", "gcc")
    assert outcome.status == 0, outcome.err


@needs_gcc
def test_an_error_of_the_hosts_compiler_names_the_users_file(cli):
    Path("f.c").write_text("int f(int n) { return n; }\nint g(void) { return missing; }")
    assert "cannot build f.c: f.c:2:" in cli("run", "f.c", "--check-with", "gcc").err


def test_an_imported_kernel_gives_the_same_results(cli):
    assert cli("import", "scale.c", "-o", "k").status == 0
    Path("k.json").write_text(json.dumps({"j_count": 2, "j_total": [1], "x": [1, 2]}))
    assert outputs_of(cli("run", "k/scale.k", "--input", "k.json", "--json"))["y"] == SCALED["y"]


def test_a_break_is_not_copied_out_of_its_hardware_loop():
    Path("f.c").write_text(
        """static const int *find(const int *p, int n) {
            for (int i = 0; i < n; i++) for (int j = 0; j < 2; j++) if (p[i + j] & 4) return p + i;
            return 0;
        }
        int f(const int *a, const int *b, int n, int k) { const int *p = find(k ? a : b, n);
        return p ? p[1] : 0; }"""
    )
    compiled = kc.compile("f.c", "vliw4", effort="low")
    assert compiled.run(a=[0, 0, 5, 0], b=[0] * 4, n=3, k=1).outputs["return"] == 5


@needs_gcc
@pytest.mark.parametrize("sample", sorted(ROOT.glob("samples/c/*.c")), ids=lambda path: path.stem)
def test_the_samples_agree_with_gcc(cli, sample):
    status, _, err = cli("run", sample, "--check-with", "gcc")
    assert status == 0, err


# Exported functions


def loops_of(cli, text, *flags):
    Path("f.c").write_text(text)
    flags = (
        "--target",
        "hexagon",
        "-o",
        "out",
        "--effort",
        "low",
        "--unroll",
        1,
        "--emit",
        "lowered",
        *flags,
    )
    outcome = cli("export", "f.c", *flags)
    assert outcome.status == 0, outcome.err
    return set(re.findall(r"\*?\by\[|<memory>\[", outcome.err))


@pytest.mark.parametrize(
    "parameters, subscript, flags, versions",
    [
        ("const int *x, int *y", "i", (), {"y[", "<memory>["}),
        ("const int *x, int *restrict y", "i", (), {"y["}),
        ("const int x[], int y[restrict]", "i", (), {"y["}),
        ("const int *x, int *y", "i", ("--no-alias",), {"y["}),
        ("const int *x, int *y", "x[i]", (), {"<memory>["}),
        ("const int *x, int y[100]", "x[i]", (), {"y[", "<memory>["}),
        ("const int *x, int *y", "x[i]", ("--extent", "y=100"), {"y[", "<memory>["}),
    ],
)
def test_which_versions_an_exported_function_has(cli, parameters, subscript, flags, versions):
    text = f"void f({parameters}, int n) {{ for (int i = 0; i < n; i++) y[{subscript}] = x[i]; }}"
    assert loops_of(cli, text, "--align", 8, *flags) == versions


@pytest.mark.parametrize("flags, is_tested", [((), True), (("--align", 4), True), (("--align", 8), False)])
def test_wide_accesses_wait_for_a_test_of_alignment(cli, flags, is_tested):
    text = "void f(short *y, int n) { while (n-- > 0) *y++ += 3; }"
    assert loops_of(cli, text, *flags) == ({"y[", "*y["} if is_tested else {"y["})


@needs_qemu
def test_no_access_is_wider_than_its_address_allows(cli):
    """qemu forgives a misaligned access, so this looks at which packets each call runs."""
    Path("f.c").write_text(
        "void f(short *restrict y, const short *x) { for (int i = 0; i < 64; i++) y[i] += x[i]; }"
    )
    assert cli("export", "f.c", "--target", "hexagon", "-o", ".", "--effort", "low").status == 0
    wide = re.compile(r"mem[dw]\(r(?!29)")
    for y, x, is_aligned in [(0, 72, True), (1, 72, False), (0, 74, False)]:
        Path("caller.c").write_text(
            f"{qemu.SYSTEM} _Alignas(8) short m[160];"
            f"void _start(void) {{ void f(); f(m + {y}, m + {x}); EXIT(); }}"
        )
        program = qemu.link(qemu.object_file(Path("f.s")), qemu.with_library(Path("caller.c"))).resolve()
        listing = qemu.tool(qemu.OBJDUMP, "-d", "--disassemble-symbols=f", program).decode()
        packets = re.findall(r"^ *(\w+):[^{\n]*\{(.*?)\}", listing, re.M | re.S)
        reached = set(qemu.trace(program))
        assert any(wide.search(text) for at, text in packets if int(at, 16) in reached) == is_aligned


def test_both_versions_may_make_the_same_division(cli):
    text = "void f(const int *x, int *y, unsigned n) { y[0] = x[0] + n / 3; y[1] = x[1]; }"
    assert loops_of(cli, text) == {"y[", "<memory>["}


DROP_IN = """typedef enum { OFF, ON } mode;
typedef struct { mode m; char tag; long long sum; short *history; struct { short a, b; } pairs[2]; } state;
short *f(state *s, short *y, const signed char *x, int n, int lag, const int *bias, long long k);
extern int shared[3];
"""


@needs_gcc
@needs_qemu
@pytest.mark.parametrize("target", c_linked.TARGETS)
def test_an_exported_function_replaces_the_original(cli, target):
    Path("f.c").write_text(
        DROP_IN
        + """short *f(state *s, short *y, const signed char *x, int n, int lag, const int *bias, long long k)
        {
            static int calls = 5;
            for (int i = 0; i < n; i++) {
                y[i] = y[i - lag] + x[i] + s->history[i] + shared[2] + (bias ? *bias : s->m + s->tag);
                s->sum += y[i] * k;
            }
            s->pairs[n & 1].b = shared[0] += calls++;
            return y + n;
        }"""
    )
    assert cli("export", "f.c", "--target", target, "-o", ".", "--effort", "low").status == 0
    calls = ["state *s = (state *)(memory + 448); short *words = (short *)memory;"]
    for y, x, history, lag, bias in [(9, 201, 150, 3, "0"), (9, 19, 150, 1, "0"), (9, 201, 8, 2, "shared")]:
        arguments = f"s, words + {y}, (signed char *)memory + {x}, 21, {lag}, {bias}, 1LL << 33"
        calls.append(f"fill({x}, 127); s->data = words + {history}; show(s, f({arguments}) - words);")
    opening = "#define history data\n" + DROP_IN + "int shared[3] = {1, 2, 3};"
    Path("caller.c").write_text(opening + c_linked.caller_text(512, calls))
    assert c_linked.run_exported(Path(), target) == c_linked.run_reference(Path(), target)
    subprocess.run(["gcc", "-fsyntax-only", "-Werror", "f.h"], check=True)


@needs_gcc
@needs_qemu
@pytest.mark.parametrize("last", ["v[]", "v[1]"])
def test_pointers_may_overlap_beyond_the_declared_end_of_a_struct(cli, last):
    types = "typedef struct { short *data; short %s; } state;"
    prototype = "int f(const state *s, short *y, int n)"
    Path("f.c").write_text(
        f"""{types % last} {prototype} {{
            for (int i = 0; i < n; i++) y[i] = s->v[i + 1] + s->v[i];
            return 0;
        }}"""
    )
    assert cli("export", "f.c", "--target", "hexagon", "-o", ".", "--effort", "low").status == 0
    call = "state *s = (state *)memory; fill(1, 127); show(s, f(s, (short *)memory + 4, 24));"
    Path("caller.c").write_text(f"{types % last} {prototype};" + c_linked.caller_text(128, [call]))
    assert c_linked.run_exported(Path()) == c_linked.run_reference(Path(), "hexagon")


@needs_gcc
@needs_qemu
def test_an_exported_function_may_walk_backwards_through_structs(cli):
    opening = """typedef struct { short *data; } state; typedef struct { short r, g, b; } pixel;
    int f(pixel *p, const short *x, int n)"""
    Path("f.c").write_text(
        opening + "{ for (int i = n; i > -n; i--) ((short *)p)[i] += x[i] + p[-1].g; return p->b; }"
    )
    assert cli("export", "f.c", "--target", "hexagon", "-o", ".", "--effort", "low").status == 0
    call = "fill(1, 127); show((state *)memory, f((pixel *)memory + 5, (short *)memory + %d, 8));"
    Path("caller.c").write_text(f"{opening};" + c_linked.caller_text(128, [call % 16, call % 45]))
    assert c_linked.run_exported(Path()) == c_linked.run_reference(Path(), "hexagon")


# The fuzzers


@needs_gcc
def test_random_c_functions():
    verdicts = {seed: c.judge(c.random_case(seed)) for seed in range(20)}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict.kind is not Kind.PASSED} == {}


@needs_gcc
@needs_qemu
@pytest.mark.parametrize(("seed", "target"), [(0, "hexagon"), (1, "hexagon"), (2, "rv32im")])
def test_random_exported_functions_with_overlapping_pointers(seed, target):
    assert c_linked.judge(c_linked.random_case(seed, [target])).kind is Kind.PASSED


@needs_gcc
def test_the_fuzzer_finds_a_loop_that_is_counted_wrongly(monkeypatch):
    monkeypatch.setattr("lang.c.recover.counting.Counter.once_more", lambda self, passes: passes)
    assert any(c.judge(c.random_case(seed, small=True)).failed for seed in range(19))
