"""Simulated cycles of whole calls of the `frames` samples, at the sizes of each one's last case.

    python bench/frames.py [TARGET ...]

Each kernel is pipelined as it is written (`--unroll 1`), and then tuned with `--typical` at those sizes.
Every run is checked against the reference interpreter. The bound is that of the tuned code's listing.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from common import SAMPLES, table, typical_sizes

import kc


def row(path: Path, targets: list[str]) -> list[str]:
    inputs = json.loads(path.with_suffix(".jsonl").read_text().splitlines()[-1])["input"]
    typical = typical_sizes(inputs)
    cells = [f"`{path.stem}`", ", ".join(f"{name} = {value}" for name, value in typical.items())]
    for target in targets:
        plain = kc.compile(path, target, unroll=1).run(**inputs)
        tuned = kc.compile(path, target, typical=typical, profile=True).run(**inputs)
        assert tuned.profile
        cells.append(f"{plain.cycles:,} / {tuned.cycles:,} / {tuned.profile['lower_bound']:,}")
    return cells


def rows(targets: list[str]) -> Iterator[list[str]]:
    return (row(path, targets) for path in sorted(SAMPLES.glob("frames/*.k")))


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["sc140", "mesh4x4"]
    table(["as written / tuned / bound", "sizes", *(f"`{target}`" for target in chosen)], rows(chosen))
