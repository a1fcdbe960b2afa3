"""What the benchmarks share: running `kc` as a whole process, and printing Markdown tables."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

SAMPLES = Path(__file__).resolve().parent.parent / "samples"


@frozen
class Usage:
    """What one process took, and what it printed."""

    seconds: float
    cpu: float  # user and system seconds, on all cores
    megabytes: float  # the most that was resident
    out: str


def run_python(*words: object) -> Usage:
    """Run Python with these arguments, and end the benchmark if it fails."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, words)], stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, words))} failed:\n{err.read()}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6, out.read())


def run_kc(*words: object) -> Usage:
    return run_python("-m", "kc", *words)


def typical_sizes(inputs: Mapping[str, Any]) -> dict[str, int]:
    """Return the sizes of a case of `samples/frames`, as `--typical` takes them."""
    return {name: inputs[name] for name in ("n", "taps", "lags") if name in inputs}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
