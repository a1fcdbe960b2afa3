"""The whole-algorithm samples: CPU seconds to compile, and simulated cycles on the last stored case.

python bench/algorithms.py [TARGET ...]
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from common import SAMPLES, run_kc, table

NAMES = ("fft", "dct8x8", "biquad_q31", "viterbi", "sha256", "chacha20", "crc32", "spmv_csr")
TARGETS = sys.argv[1:] or ["mesh4x4", "sc140", "vliw4"]


def compile_sample(name: str, target: str, folder: str) -> tuple[Path, float]:
    assembly = Path(folder, f"{name}.s")
    usage = run_kc("compile", SAMPLES / "codec" / f"{name}.k", "--target", target, "-o", assembly)
    return assembly, usage.cpu


def cycles(assembly: Path, inputs: Path) -> int:
    """Return the cycles of the file's last case. `kc sim` also checks the outputs that it holds."""
    results = run_kc("sim", assembly, "--input", inputs, "--json").out.splitlines()
    return int(json.loads(results[-1])["cycles"])


def row(name: str, folder: str) -> list[object]:
    cells: list[object] = [f"`{name}.k`"]
    for target in TARGETS:
        assembly, seconds = compile_sample(name, target, folder)
        cells += [f"{cycles(assembly, SAMPLES / 'codec' / f'{name}.jsonl'):,}", seconds]
    return cells


def early_exit(target: str, folder: str) -> list[object]:
    """Return a row that shows whether the elements after a `break` cost any cycles."""
    assembly, _ = compile_sample("copy_until", target, folder)
    inputs = Path(folder, "input.json")

    def taken(quiet: int, after: int) -> int:
        x = [1] * quiet + [30_000] + [1] * after
        inputs.write_text(json.dumps({"n": len(x), "x": x, "y": [0] * len(x)}))
        return cycles(assembly, inputs)

    return [f"`{target}`", (taken(1440, 100) - taken(240, 100)) / 1200, taken(240, 100), taken(240, 3000)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = [heading for target in TARGETS for heading in (f"`{target}` cycles", "seconds")]
        table(["kernel", *header], (row(name, scratch) for name in NAMES))
        header = ["`copy_until.k`", "cycles an element", "240 copied, 100 left", "240 copied, 3,000 left"]
        table(header, (early_exit(target, scratch) for target in TARGETS))
