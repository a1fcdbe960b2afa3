"""Simulated cycles an iteration on sc140, with one register for each value, with copies, and with expansion.

python bench/splitting.py
"""

from __future__ import annotations

import json

from common import SAMPLES, run_kc, table

LOOPS = ("asm/mpy_mac.s", "asm/gsm_half_rate.s", "traps/long_life.k", "dsp/gsm_aflat.k", "dsp/chain.k")
WAYS = {"`--no-split`": ["--no-split"], "`--no-expand`": ["--no-expand"], "default": []}
SHORT, LONG = 200, 1000  # they differ by a multiple of any number of kernel copies


def cell(name: str, flags: list[str]) -> str:
    path = SAMPLES / name
    kernel = ("compile", path, "--target", "sc140", "--unroll", 1)
    command = ("pipeline", path, "--scheduler", "sms") if path.suffix == ".s" else kernel
    short, long = (
        json.loads(run_kc(*command, *flags, "--set", f"n={n}", "--json").out) for n in (SHORT, LONG)
    )
    rate = (long["measured"]["cycles"] - short["measured"]["cycles"]) / (LONG - SHORT)
    return f"{rate:g} ({long['code_size']})"


if __name__ == "__main__":
    table(["loop", *WAYS], ([f"`{name}`", *(cell(name, flags) for flags in WAYS.values())] for name in LOOPS))
