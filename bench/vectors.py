"""Vector kernels: on the accelerator, against their transfer time, and against the same loops by hand.

python bench/vectors.py
"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

from common import SAMPLES, run_kc, table

BYTES_PER_CYCLE = 32
HEAD = "kernel dense(x: i8[{1}], w: i8[{0}][{1}], b: i16[{0}], out y: i8[{0}])"
VECTORS = HEAD + " {{ VSTORE(y, sat8(VGTM((MMV(MLOAD(w), VLOAD(x)) + VLOAD(b)) >> 9, 0))) }}"
LOOPS = (
    HEAD
    + """ {{
  for r in 0..{0} {{
    var acc = 0
    for c in 0..{1} {{ acc = mac(acc, w[r][c], x[c]) }}
    y[r] = sat8(max((acc + b[r]) >> 9, 0))
  }}
}}"""
)


def cycles(path: Path, target: str) -> int:
    return int(json.loads(run_kc("run", path, "--target", target, "--json").out)["cycles"])


def layer(folder: str, text: str, rows: int, columns: int) -> Path:
    path = Path(folder, "layer.k")
    path.write_text(text.format(rows, columns))
    return path


def sample(path: Path) -> list[object]:
    native, scalar = cycles(path, "cambricon"), cycles(path, "vliw4")
    return [f"`{path.name}`", f"{native:,}", f"{scalar:,}", scalar / native]


def streamed(folder: str, rows: int, columns: int) -> list[object]:
    taken = cycles(layer(folder, VECTORS, rows, columns), "cambricon")
    transfer = (rows * columns + columns + 3 * rows) // BYTES_PER_CYCLE
    return [f"{rows:,} x {columns:,}", f"{taken:,}", f"{transfer:,}", taken / transfer]


def by_hand(folder: str, target: str) -> list[object]:
    vectors, loops = (cycles(layer(folder, text, 32, 64), target) for text in (VECTORS, LOOPS))
    return [f"`{target}`", f"{vectors:,}", f"{loops:,}", vectors / loops]


def compiling(folder: str, size: int) -> list[object]:
    path = layer(folder, VECTORS, size, size)
    return [
        f"{size:,} x {size:,}",
        run_kc("compile", path, "--target", "vliw4", "-o", path.with_suffix(".s")).cpu,
    ]


if __name__ == "__main__":
    table(["kernel", "`cambricon`", "`vliw4`", "ratio"], map(sample, sorted(SAMPLES.glob("ml/*.k"))))
    with tempfile.TemporaryDirectory() as scratch:
        shapes = ((1024, 1024), (8192, 100), (100, 10_000))
        table(
            ["weights", "cycles", "transfer time", "ratio"], (streamed(scratch, *shape) for shape in shapes)
        )
        table(["target", "vectors", "loops", "ratio"], (by_hand(scratch, t) for t in ("sc140", "mesh4x4")))
        table(["weights", "CPU seconds to compile for `vliw4`"], (compiling(scratch, n) for n in (16, 1024)))
