"""Simulated energy and cycles of the `dsp` kernels on mesh4x4 at n = 1,000, under each objective."""

from __future__ import annotations

import json
from pathlib import Path

from common import SAMPLES, run_kc, table


def row(path: Path) -> list[object]:
    words = "run", path, "--target", "mesh4x4", "--set", "n=1000", "--json", "--objective"
    for_time, for_energy = (json.loads(run_kc(*words, objective).out) for objective in ("time", "energy"))
    saved = 1 - for_energy["energy_pj"] / for_time["energy_pj"]
    energies = for_time["energy_pj"], for_energy["energy_pj"]
    return [path.stem, *energies, f"{saved:.2%}", for_time["cycles"], for_energy["cycles"]]


if __name__ == "__main__":
    header = "kernel", "pJ, time", "pJ, energy", "saved", "cycles, time", "cycles, energy"
    table(header, map(row, sorted(SAMPLES.glob("dsp/*.k"))))
