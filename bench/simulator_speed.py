"""Operations simulated in a CPU second: while running, and with the translation of the text counted."""

from __future__ import annotations

import time

from common import SAMPLES, table

from backend.options import Options
from isa.load import load_machine
from kc.build import build
from lang.check import check
from lang.files import read_source
from lang.random_inputs import seeded_case

# Each with its n, small enough for the banks of a mesh.
KERNELS = {"dsp/fir": 15_000, "dsp/biquad": 15_000, "nest/gemm": 80}


def row(name: str, n: int, target: str) -> list[object]:
    kernel = check(read_source(SAMPLES / f"{name}.k"))
    built = build(kernel, load_machine(target), Options())
    inputs = seeded_case(kernel.signature, {"n": str(n)}, seed=0).inputs
    start = time.process_time()
    simulator = built.simulator
    ready = time.process_time()
    operations = simulator.run(inputs).operations
    end = time.process_time()
    return [
        target,
        name,
        n,
        f"{operations:,}",
        *(operations / (end - since) / 1e6 for since in (ready, start)),
    ]


if __name__ == "__main__":
    table(
        ["target", "kernel", "n", "operations", "million a second", "with translation"],
        (row(name, n, target) for target in ("mesh4x4", "sc140") for name, n in KERNELS.items()),
    )
