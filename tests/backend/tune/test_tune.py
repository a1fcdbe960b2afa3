"""The tuner keeps the meaning, reaches the machines' rates, and obeys its flags."""

from pathlib import Path

import pytest
from attrs import evolve

from backend.options import Options
from backend.strategies import compile_kernel
from backend.tune.nests import extract_nest, find_nests, splice_nests
from backend.tune.plans import RewritePlan, Rewriter
from isa.load import load_machine
from lang.check import check
from lang.files import read_source
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.ir import loops
from lang.middle.optimise import optimise
from lang.middle.verifier import verify_ir
from tests.lang.middle.support import assert_same, lowered, random_kernel

SAMPLES = Path(__file__).parents[3] / "samples"


def compiled(name, target, overrides=None, **flags):
    kernel = check(read_source(SAMPLES / f"{name}.k"))
    return compile_kernel(kernel, load_machine(target, overrides=overrides or {}), Options(**flags))


def rate(compilation):
    """Cycles for each source iteration of the hottest loop."""
    loop = next(loop for loop in compilation.generated.loops if not loop.loop.info.is_remainder)
    return loop.ii / loop.loop.info.unrolled


@pytest.mark.parametrize("seed", range(30))
def test_nests_rewritten_on_their_own_fit_back_in(seed):
    kernel = optimise(lowered(random_kernel(seed)))
    plan, affine = RewritePlan(True, seed % 2, 1, 2, 64, 16, True, 1, (2, 2)), AffineAnalysis(kernel)
    nests = {(root,): extract_nest((root,), affine) for root in find_nests(kernel.body)}
    tuned = {
        root: evolve(nest, kernel=Rewriter(nest.kernel, False).rewrite(plan)) for root, nest in nests.items()
    }
    assert_same(kernel, verify_ir(splice_nests(kernel, tuned)), (0, 1, 5))


@pytest.mark.parametrize(
    ("name", "target", "cycles"),
    [
        ("dsp/dot", "mesh4x4", 0.5),
        ("dsp/biquad", "mesh4x4", 2),
        ("dsp/prefix_sum", "mesh4x4", 1),
        ("dsp/dot", "sc140", 0.25),
        ("dsp/vecadd", "sc140", 0.75),
        ("dsp/fir", "sc140", 5),
        ("nest/gemm", "sc140", 0.4),
    ],
)
def test_rates(name, target, cycles):
    assert rate(compiled(name, target)) <= cycles


@pytest.mark.parametrize(
    ("flags", "factor"), [({"unroll": 1}, 1), ({"unroll": 3}, 3), ({"pipeline": False}, 1)]
)
def test_flags_fix_the_factor(flags, factor):
    assert loops(compiled("dsp/dot", "sc140", **flags).optimised.body)[0].info.unrolled == factor


def test_a_nest_that_only_fills_a_local_array_is_tuned_too():
    notes = [
        note for loop in loops(compiled("ml/depthwise", "sc140").optimised.body) for note in loop.info.notes
    ]
    assert any(note.startswith("interchanged") for note in notes)


def test_a_small_instruction_memory_means_less_unrolling():
    roomy, tight = compiled("dsp/vecadd", "sc140"), compiled("dsp/vecadd", "sc140", {"core.max_bundles": 22})
    assert len(tight.generated.program.bundles) <= 22 < len(roomy.generated.program.bundles)


def test_each_rewrite_is_noted_with_its_gain():
    (loop,) = loops(compiled("dsp/biquad", "mesh4x4").optimised.body)
    assert loop.info.notes == ("reassociated (1.5x by the bounds)",)
