"""Prints what accumulators and modulo addressing gain: the cycles of a call on `sc140` and on `dsp40`."""

from __future__ import annotations

import json

from common import SAMPLES, run_kc, table

FRAME = {"n": 80, "taps": 32}
CASES = {
    "isa/kernels/ring.k": {"n": 1000},
    "frames/fir_state.k": FRAME,
    "isa/kernels/fir40.k": FRAME,
}


def cycles(kernel: str, target: object) -> str:
    flags = []
    for name, size in CASES[kernel].items():
        flags += ["--typical", f"{name}={size}", "--set", f"{name}={size}"]
    result = json.loads(run_kc("run", SAMPLES / kernel, "--target", target, "--json", *flags).out)
    return f"{result['cycles']:,}"


def row(kernel: str) -> list[str]:
    sizes = ", ".join(f"{name} = {size:,}" for name, size in CASES[kernel].items())
    return [f"`{kernel}`", sizes, cycles(kernel, "sc140"), cycles(kernel, SAMPLES / "isa/dsp40.toml")]


if __name__ == "__main__":
    table(["kernel", "sizes", "`sc140`", "`dsp40`"], map(row, CASES))
