"""The profile, the whole call's bounds, and the listing that opens with them."""

import json
import re
from pathlib import Path

import pytest

import kc
from backend.options import Options
from fuzz.profiles import misprofile
from isa.load import load_machine
from kc.analysis.call import simulated_call, typical_call
from kc.analysis.profile import Kind, Part
from kc.build import build
from lang.check import check
from lang.diagnostics import Source

SAMPLES = Path(__file__).parents[2] / "samples"
PARTS = ["setup", "prolog", "kernel", "epilog", "stalls"]
NEST = """kernel nest(n: i32, m: i32, x: i32[n][m], out y: i32[n], out z: i32[n]) {
  for i in 0..n {
    var sum = 0
    for j in 0..m { sum += x[i][j] * x[i][j] }
    y[i] = sum >> 3
  }
  for i in 0..n { z[i] = y[n - 1 - i] + 1 }
}"""
SCALE = "kernel scale(n: i32, x: i32[n], out y: i32[n]) {\n for i in 0..n { y[i] = x[i] * x[i] + 3 }\n}"
ROWS = """kernel rows(n: i32, x: i32[n][64], out y: i32[n][64]) {
  for i in 0..n { VSTORE(y[i], VLOAD(x[i]) * VLOAD(x[i])) }
}"""
COLLATZ = """kernel collatz(start: i32) -> i32 {
  var x = start; var steps = 0
  while x > 1 { x = x & 1 ? 3 * x + 1 : x >> 1; steps += 1 }
  return steps
}"""


def compiled(text, target, settings=None, **options):
    options = Options(**{"effort": "low", "unroll": 1, **options})
    return build(check(Source("k.k", text)), load_machine(target, settings), options)


def profiled(built, **scalars):
    inputs = built.random_inputs({name: str(value) for name, value in scalars.items()})
    outcome = built.simulator.run(inputs, profile=True)
    assert misprofile(built, inputs, outcome) is None
    assert outcome.cycles == built.simulator.run(inputs).cycles
    return simulated_call(built, inputs, outcome)


def row_of(call, line, kind=Kind.INNER):
    (row,) = [row for row in call.profile.loops if (row.span.line, row.kind) == (line, kind)]
    return row


@pytest.mark.parametrize(
    ("target", "settings", "options"),
    [
        ("sc140", {}, {"unroll": 4}),
        ("sc140", {"loops.depth": 0}, {}),
        ("vliw4", {"core.pipeline": "interlocked"}, {"pipeline": False}),
        ("hexagon", {}, {}),
        ("mesh4x4", {}, {}),
        ("cambricon", {}, {}),
        ("dynamiq8", {}, {"cores": 8}),
    ],
)
def test_the_parts_add_up_at_every_size(target, settings, options):
    built = compiled(NEST, target, settings, **options)
    for n, m in ((0, 0), (1, 1), (3, 2), (17, 23)):
        call = profiled(built, n=n, m=m)
    assert call.profile.loops[0].span.line == 4
    assert max(call.profile.lines, key=lambda line: line.cycles.total()).span.line == 4


@pytest.mark.parametrize("target", ["vliw4", "mesh4x4"])
def test_each_part_grows_with_what_repeats_it(target):
    built = compiled(NEST, target)
    base, longer, more = (row_of(profiled(built, n=n, m=m), 4) for n, m in ((5, 24), (5, 48), (10, 24)))
    assert longer.cycles[Part.KERNEL] - base.cycles[Part.KERNEL] == 5 * 24 * base.report.ii
    for part in (Part.PROLOG, Part.EPILOG):
        assert 0 < base.cycles[part] == longer.cycles[part] == more.cycles[part] / 2
    assert (base.entries, more.entries) == (5, 10)


def test_a_call_too_short_for_the_pipeline_is_told_apart():
    call = profiled(compiled(SCALE, "vliw4"), n=1)
    assert row_of(call, 2, Kind.SHORT).cycles[Part.KERNEL] > 0
    assert call.profile.cycles[Part.PROLOG] == row_of(call, 2).cycles[Part.KERNEL] == 0


def test_a_taken_branch_is_a_stall_of_its_loop():
    built = compiled(SCALE, "sc140", {"loops.depth": 0}, pipeline=False)
    assert row_of(profiled(built, n=11), 2).cycles[Part.STALLS] == 10 * 3


@pytest.mark.parametrize("target", ["sc140", "mesh4x4"])
def test_a_loop_with_no_count_has_its_row(target):
    call = profiled(compiled(COLLATZ, target), start=27)
    assert call.profile.loops[0].span.line == 3
    assert call.profile.loops[0].cycles[Part.KERNEL] > 111


def test_a_shared_bus_stalls_and_bounds_the_call():
    call = profiled(compiled(SCALE, "openedge"), n=20)
    assert call.bound.cause == "memory bus"
    assert 40 <= call.bound.cycles < call.cycles
    assert call.profile.cycles[Part.STALLS] >= 40


def test_vector_work_stalls_and_bounds_the_call():
    call = profiled(compiled(ROWS, "cambricon"), n=20)
    assert call.bound.resource.users[0][0] == "vector work"
    assert call.cycles / 4 < call.bound.cycles
    assert call.profile.cycles[Part.STALLS] > 0


def test_work_that_one_core_does_alone_is_not_lost_in_the_others_waiting():
    text = """kernel k(n: i32, inout x: i32[n], out y: i32[n]) {
      for i in 0..n { y[i] = x[i] * 3 }
      for i in 1..n { x[i] = x[i - 1] * y[i] >> 2 }
    }"""
    built = compiled(text, "dynamiq8", cores=8)
    call = profiled(built, n=400)
    assert built.program.cores == 8
    assert row_of(call, 3).cycles[Part.KERNEL] > 390 > row_of(call, 2).cycles[Part.KERNEL]


def test_the_bounds_are_what_the_machine_allows():
    text = (SAMPLES / "dsp/dot.k").read_text()
    bound = profiled(compiled(text, "sc140"), n=400).bound
    # An iteration has two loads for two address units, and one product for four data units.
    assert (bound.cause, bound.cycles, bound.products.cycles) == ("agu", 400, 100)
    assert bound.products.cycles <= profiled(compiled(text, "sc140", unroll=None), n=400).cycles < 400


def test_a_recurrence_bounds_a_loop_that_is_entered_once():
    text = "kernel k(n: i32, x: i32[n]) -> i32 {\nvar s = 1\nfor i in 0..n { s = s * s ^ x[i] }\nreturn s }"
    call = profiled(compiled(text, "vliw4"), n=200)
    assert call.bound.cause == "recurrence"
    assert call.bound.cycles > 0.9 * call.cycles


@pytest.mark.parametrize(("target", "unroll"), [("sc140", 4), ("hexagon", 1), ("mesh4x4", 1)])
def test_a_long_call_is_estimated_closely(target, unroll, monkeypatch):
    built = compiled(NEST, target, unroll=unroll, typical=(("n", 21), ("m", 50)))
    simulated = typical_call(built, {})
    monkeypatch.setattr("kc.analysis.call.MAX_UNREQUESTED_OPERATIONS", 0)
    estimated = typical_call(built, {})
    assert simulated.measured and not estimated.measured
    assert estimated.cycles == pytest.approx(simulated.cycles, rel=0.1)
    assert estimated.bound.cycles == pytest.approx(simulated.bound.cycles, rel=0.1)


def test_the_listing_says_when_it_has_estimated():
    kernel = kc.compile(NEST, "vliw4", unroll=1, effort="low", typical={"n": 30_000, "m": 30_000})
    assert re.search(r"about [\d,]{11,} cycles, estimated with n = 30000, m = 30000", kernel.listing)
    assert (kernel.report["call"]["simulated"], kernel.report["measured"]) == (False, None)


def test_a_call_that_never_ends_is_estimated(monkeypatch):
    monkeypatch.setattr("kc.analysis.call.MAX_UNREQUESTED_CYCLES", 1000)
    text = "kernel k(a: i32) -> i32 { var x = a\nwhile x != 0 { x = x * 3 | 1 }\nreturn x }"
    assert "estimated" in kc.compile(text, "vliw4").listing


def test_json_the_report_and_the_api_give_the_same_profile(cli, tmp_path):
    (path := tmp_path / "nest.k").write_text(NEST)
    flags = ["--target", "sc140", "--unroll", 1, "--typical", "n=6", "--typical", "m=9", "--json"]
    result = json.loads(cli("run", path, *flags, "--profile").out)
    profile = result["profile"]
    assert result["cycles"] == sum(profile[part] for part in PARTS) >= profile["lower_bound"]
    for rows in (profile["loops"], profile["lines"]):
        assert all(row["cycles"] == sum(row[part] for part in PARTS) for row in rows)
        assert sum(row["cycles"] for row in rows) == result["cycles"]
        assert {row["file"] for row in rows} == {str(path)}
    assert "profile" not in json.loads(cli("run", path, *flags).out)

    report = json.loads(cli("compile", path, *flags).out)
    assert report["call"] == {"scalars": {"n": 6, "m": 9}, "simulated": True, **profile}
    assert report["loops"][0]["share"] > 0.5 > report["loops"][1]["share"] > 0
    kernel = kc.compile(path, "sc140", unroll=1, typical={"n": 6, "m": 9}, profile=True)
    assert kernel.run(n=6, m=9, x=[[1] * 9] * 6).profile == profile


def test_the_terminal_and_the_page_show_each_lines_cycles(cli, tmp_path):
    (path := tmp_path / "nest.k").write_text(NEST.replace("sum >> 3", "sum >> 3  # <b>"))
    flags = ["--target", "sc140", "--unroll", 1, "--set", "n=6", "--profile"]
    lines = json.loads(cli("run", path, *flags, "--json").out)["profile"]["lines"]
    (cycles,) = [line["cycles"] for line in lines if line["line"] == 4]
    out = cli("run", path, *flags, "--html", tmp_path / "page.html").out
    assert re.search(rf"\n  4 +\d+% +{cycles} .* for j in 0..m", out)
    page = (tmp_path / "page.html").read_text()
    assert re.search(rf'<div data-line="4"[^>]*><span class="cycles" title="[^"]*">{cycles}<', page)
    assert "# &lt;b&gt;" in page
    assert cli("run", path, "--profile").status == 2
    assert cli("run", path, *flags, "--html", path).status == 2


def test_the_listing_is_brief_and_puts_the_hottest_loop_first():
    text = NEST.replace("  for i in 0..n {\n", "  for i in 0..n { z[i] = i }\n  for i in 0..n {\n", 1)
    kernel = kc.compile(text, "sc140", unroll=4, effort="low")
    first_screen = "\n".join(kernel.listing.splitlines()[:24])
    assert re.search(r"one call +[\d,]+ cycles, simulated with n = 32, m = 32", first_screen)
    assert "n and m are made up" in first_screen
    assert re.search(r"loop +share.*\n  line 5 +\d\d%", first_screen)
    assert len(kernel.listing.splitlines()) < 100 < len(kernel.full_listing.splitlines())
    assert re.findall(r"━━ Loop at line (\d)", kernel.listing) == ["5"]
    assert re.findall(r"━━ Loop at line (\d)", kernel.full_listing)[0] == "5"
    assert kernel.full_listing.count("━━ Loop at") == len(kernel.report["loops"]) // 2


def test_advice_names_the_promise_that_frees_an_assumed_dependence(cli, tmp_path):
    path = tmp_path / "k.k"
    path.write_text(
        "kernel k(n: i32, d: i32, inout a: i32[2 * n]) { for i in 0..n { a[i + d] = a[i] * a[i] } }"
    )
    status, out, _ = cli("compile", path, "--target", "vliw4", "--set", "n=100", "--set", "d=20")
    assert status == 0 and "only assumed" in " ".join(out.split())
    assert "start the kernel with `assume(d >= 16)`" in " ".join(out.split())


def test_advice_offers_the_sizes_that_the_user_gave(cli):
    path = Path(__file__).parents[2] / "samples/frames/fir_state.k"
    _, out, _ = cli("compile", path, "--target", "sc140", "--set", "n=40", "--set", "taps=16")
    before, after = re.search(
        r"--typical n=40 --typical taps=16: .* takes (\d+) cycles instead of (\d+)", " ".join(out.split())
    ).groups()[::-1]
    assert int(after) < int(before)
