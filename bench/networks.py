"""Cycles of whole networks on each target, and what it takes to compile and check them.

python bench/networks.py [MODEL.tflite ...] [--targets T ...]

A network gets no row for a target whose memory it outgrows.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from itertools import product
from pathlib import Path

from common import SAMPLES, run_kc, table

from isa.load import load_machine
from kc.capacity import check_memory
from lang.diagnostics import Diagnostic
from lang.front_ends import load_kernel
from lang.interpreter import interpret
from lang.random_inputs import seeded_case

TARGETS = ("sc140", "mesh4x4", "dynamiq8", "cambricon", "hexagon_hvx")
HEADER = ("network", "target", "cycles", "products a cycle", "KiB", "compile s", "MB", "simulate s")


def row(model: Path, target: str) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        text, cores = Path(folder, "network.s"), load_machine(target).cores
        compiled = run_kc("compile", model, "--target", target, "--cores", cores, "-o", text, "--json")
        simulated = run_kc("sim", text, "--json")
    report, cycles = json.loads(compiled.out), json.loads(simulated.out)["cycles"]
    products = sum(layer["products"] for layer in report["layers"])
    figures = [f"{cycles:,}", products / cycles, round(report["memory"]["total"] / 1024)]
    return [
        f"`{model.stem}`",
        f"`{target}`",
        *figures,
        *map(round, (compiled.cpu, compiled.megabytes, simulated.cpu)),
    ]


def fits(model: Path, target: str) -> bool:
    kernel = load_kernel(str(model))
    assert kernel.network
    try:
        check_memory(kernel, kernel.network, load_machine(target))
    except Diagnostic:
        return False
    return True


def interpreted(model: Path) -> list[object]:
    kernel = load_kernel(str(model))
    inputs = seeded_case(kernel.signature, {}, 0, lambda _: None).inputs
    start = time.process_time()
    interpret(kernel, inputs)
    return [f"`{model.stem}`", time.process_time() - start]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=sorted(SAMPLES.glob("models/*.tflite")))
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    args = parser.parse_args()
    pairs = product(args.models, args.targets)
    table(HEADER, (row(model, target) for model, target in pairs if fits(model, target)))
    print()
    table(("network", "interpret s"), map(interpreted, args.models))
