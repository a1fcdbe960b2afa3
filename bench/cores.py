"""Simulated cycles on one core and on several, with bank contention and barriers counted.

python bench/cores.py
"""

from __future__ import annotations

import json

from common import SAMPLES, run_kc, table

KERNELS = {"dsp/fir": 2048, "nest/gemm": 32, "dsp/dot": 4096, "dsp/vecadd": 4096, "nest/center": 4096}
CORES = (1, 2, 4, 8)


def row(name: str, n: int) -> list[object]:
    words = ("run", SAMPLES / f"{name}.k", "--target", "dynamiq8", "--set", f"n={n}", "--json")
    cycles = [json.loads(run_kc(*words, "--cores", cores).out)["cycles"] for cores in CORES]
    return [f"`{name}.k`", n, *(f"{each:,}" for each in cycles), cycles[0] / cycles[-1]]


if __name__ == "__main__":
    header = ["kernel", "n", *(f"`--cores {cores}`" for cores in CORES), "speed-up"]
    table(header, (row(name, n) for name, n in KERNELS.items()))
