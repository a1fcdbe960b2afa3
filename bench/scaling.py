"""How whole-process compile time and memory grow with the number of operations in one loop."""

from __future__ import annotations

import json
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from common import run_kc, table

_STEP = 5  # operations in each line below


def kernel(operations: int) -> str:
    """Return a filter whose taps each load, scale, shift and mix, so that no operation folds away."""
    taps = operations // _STEP
    lines = (f"v = (v ^ (x[{taps} * i + {k}] * {2 * k + 3} >> {k % 7 + 1})) + {k + 1}" for k in range(taps))
    body = "\n".join(["var v = i", *lines, "y[i] = v"])
    return f"kernel long(n: i32, x: i32[{taps} * n], out y: i32[n]) {{ for i in 0..n {{\n{body}\n}} }}\n"


def row(target: str, operations: int) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.k")
        path.write_text(kernel(operations))
        usage = run_kc("compile", path, "--target", target, "--unroll", 1, "--json")
    (loop,) = json.loads(usage.out)["loops"]
    return [target, operations, loop["ii"], loop["mii"], usage.cpu, round(usage.megabytes)]


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", default=["mesh4x4", "sc140"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 300, 1000])
    args = parser.parse_args()
    rows = (row(target, size) for target in args.targets for size in args.sizes)
    table(["target", "operations", "II", "MII", "CPU s", "MB"], rows)
