"""What each `--emit` stage prints, over a spread of samples, targets and flags.

A change that should leave the code alone must leave these files alone. After one that should not, run
`pytest tests/golden --update-goldens` and read the difference before committing it.
"""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import get_args

import pytest

from kc.commands.common import compiling
from kc.views.stages import Stage, dump

HERE = Path(__file__).parent
SAMPLES = HERE.parents[1] / "samples"

CASES = [
    "dsp/dot sc140",
    "dsp/biquad sc140 --unroll 1",
    "dsp/gsm_aflat sc140 --no-expand --unroll 1",
    "traps/long_life sc140 --no-split --unroll 1",
    "nest/center sc140",
    "codec/copy_until sc140",
    "dsp/argmax vliw4 --scheduler ims",
    "dsp/stencil3 vliw4 --scheduler slack",
    "traps/histogram vliw4 --scheduler sms",
    "ml/softmax vliw4 --no-pipeline",
    "dsp/dot dynamiq8 --cores 8",
    "dsp/axpy hexagon",
    "traps/compact hexagon",
    "nest/crc16 hexagon",
    "ml/dense cambricon",
    "ml/classifier cambricon",
    "dsp/biquad mesh4x4",
    "dsp/four_loads mesh4x4 --placer naive --no-pipeline",
    "dsp/vecadd mesh4x4 --objective energy --effort low",
    "nest/autocorr mesh4x4",
    "codec/copy_until mesh4x4",
    "traps/guarded_load torus4x4",
    "dsp/horner mesh8x8",
    "openedge/gsm openedge",
    "codec/hamming openedge",
]


def case_id(case):
    sample, target, *_ = case.split()
    return f"{Path(sample).name}-{target}"


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_every_stage_prints_its_golden_output(case, request):
    sample, target, *flags = case.split()
    parser = ArgumentParser()
    compiling.add_arguments(parser)
    arguments = parser.parse_args([str(SAMPLES / f"{sample}.k"), "--target", target, *flags])
    built = compiling.build_from(arguments, compiling.kernel_from(arguments), sys.stdout)
    text = "".join(f"==== --emit {stage}\n{dump(built, stage).rstrip()}\n" for stage in get_args(Stage))

    golden = HERE / f"{case_id(case)}.txt"
    if request.config.getoption("--update-goldens"):
        golden.write_text(text, encoding="utf-8")
    assert text == golden.read_text(encoding="utf-8")
