"""The labels that tell a loop's operations apart."""

from pathlib import Path

import pytest

import kc
from kc.analysis.elements import ElementNamer
from kc.analysis.labels import Labeller
from lang.check import check
from lang.diagnostics import Source
from lang.middle import ir
from lang.middle.lower import lower
from lang.middle.optimise import optimise
from lang.middle.transforms.flatten import flatten_nests

SAMPLES = Path(__file__).parents[2] / "samples"


def labels(source, target, effort="low", **flags):
    """Those of each loop, in program order."""
    compilation = kc.compile(source, target, effort=effort, **flags)._built.compilation
    reports = map(Labeller(compilation).relabel, compilation.generated.loops)
    return [[slot.label for slot in report.slots if slot.node is not None] for report in reports]


def stores(found):
    return sorted(label.partition(" ")[2] for label in found if label.startswith("st"))


@pytest.mark.parametrize(
    ("header", "subscript", "expected"),
    [
        ("0..n", "i", ["y[i + 1]", "y[i]"]),
        ("3..n", "i - 2", ["y[i - 1]", "y[i - 2]"]),  # the index that counts the loop starts from 0, not 3
        ("0..n", "2 * i + 1", ["y[2*i + 1]", "y[2*i + 3]"]),
        ("0..n", "n - i", ["y[n - i - 1]", "y[n - i]"]),
        ("1..n step 3", "i", ["y[6*i' + 1]", "y[6*i' + 4]"]),
    ],
)
def test_each_copy_of_an_access_is_named_for_its_element(header, subscript, expected):
    source = f"kernel k(n: i32, inout y: i16[2 * n + 2]) {{ for i in {header} {{ y[{subscript}] = i }} }}"
    assert stores(labels(source, "mesh4x4", unroll=2)[0]) == expected


def test_a_loop_that_starts_after_a_border_does_not_pass_its_index_off_as_the_sources():
    interior = max(labels(SAMPLES / "traps/guarded_load.k", "torus4x4", effort="normal"), key=len)
    assert len(stores(interior)) > 1
    assert all("i'" in label for label in stores(interior))


def test_a_value_from_an_earlier_pass_is_named_for_its_element():
    found = max(labels(SAMPLES / "dsp/fir.k", "mesh4x4"), key=len)
    for tap in range(1, 15):
        assert f"mac x[i + {tap}] * h[{tap}]" in found


@pytest.mark.parametrize("target", ["vliw4", "mesh4x4"])
def test_no_two_operations_of_a_loop_have_one_label(target):
    for found in labels(SAMPLES / "dsp/sha1_schedule.k", target, unroll=4):
        assert len(set(found)) == len(found)


def test_the_terminals_grid_has_the_same_labels():
    listing = kc.compile(SAMPLES / "dsp/dot.k", "mesh4x4", unroll=2).full_listing
    assert "[i + 1]" in listing[listing.index("Mapping") : listing.index("Costs and gains")]


def test_a_flattened_nests_index_is_not_passed_off_as_the_inner_one():
    source = """kernel k(x: i32[240], out y: i32[240]) {
      for r in 0..40 { for c in 0..6 { y[6 * r + c] = x[6 * r + c] * x[6 * r + c] + 1 } }
    }"""
    lowered = lower(check(Source("k.k", source)))
    flat = flatten_nests(optimise(lowered))
    (store,) = [node for node in ir.walk(flat.body) if isinstance(node, ir.Store)]
    namer = ElementNamer(lowered, flat)
    assert namer.in_source_terms(namer.element(store)) is None
    assert namer.in_compiled_terms(namer.element(store)) == "y[c']"


def test_a_value_that_an_earlier_pass_stored_is_named_for_its_element():
    found = labels(SAMPLES / "dsp/sha1_schedule.k", "vliw4", unroll=4)[0]
    for copy in range(4):
        assert f"xor w[i - {16 - copy}] ^ w[i - {14 - copy}]" in found


@pytest.mark.parametrize(("target", "label"), [("hexagon_hvx", "vmem a[i] ×64"), ("hexagon", "memd a[i] ×4")])
def test_an_access_in_lanes_says_how_many_elements_it_moves(target, label):
    assert label in labels(SAMPLES / "dsp/dot.k", target, effort="normal", typical={"n": 1024})[0]
