"""Instructions that whole calls execute on RV32IM, for `kc` and for `clang -O3`.

Usage: python bench/riscv.py [KERNEL.k ...]

Both compilers' code runs under qemu, which counts. One build serves every size. clang gets the exported C and
a twin written as C, and its lower count at each size is kept. Without arguments, it also simulates
`frames/pointwise.k` on `gap8`.
"""

from __future__ import annotations

import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import qemu
from common import SAMPLES, run_kc, table
from hexagon import SIZES, TWINS, resize_input
from qemu import RV32IM

from lang.check import check
from lang.files import read_source
from lang.interpreter import interpret
from lang.outputs import difference

PIXELS, CHANNELS = 125, 64


def compare(path: Path, folder: Path) -> list[tuple[int, int]]:
    """Return the instructions of `kc` and of clang at each size."""
    kernel = check(read_source(path))
    signature = kernel.signature
    cases = [resize_input(path, kernel, n) for n in SIZES]
    expected = [interpret(kernel, inputs) for inputs in cases]
    run_kc("export", path, "--target", "rv32im", "-o", folder)
    caller = qemu.caller(folder, signature, cases, RV32IM)

    def count(code: Path) -> list[int]:
        program = qemu.link(code, caller)
        outputs = qemu.outputs(program, signature, cases, RV32IM)
        for inputs, got, wanted in zip(cases, outputs, expected, strict=True):
            if wrong := difference(signature, inputs, got, wanted):
                sys.exit(f"{code.name}: {wrong}")
        text, start = qemu.called_code(program)
        runs = groupby(qemu.trace(program, RV32IM), lambda address: start <= address < start + len(text))
        return [len(list(addresses)) for is_call, addresses in runs if is_call]

    sources = [folder / f"{signature.name}.c"]
    for twin in TWINS.glob(f"{path.stem}.c"):
        sources.append(Path(shutil.copyfile(twin, folder / "the-twin.c")))
    builds = [count(qemu.object_file(source, "-O3", on=RV32IM)) for source in sources]
    clang = [min(counts) for counts in zip(*builds, strict=True)]
    return list(zip(count(folder / f"{signature.name}.o"), clang, strict=True))


def pointwise_rows() -> Iterator[list[object]]:
    """Yield the cycles of a call of the pointwise convolution on `gap8`, and its products a cycle."""
    for cores in (1, 8):
        flags = ("--target", "gap8", "--cores", cores, "--typical", f"n={PIXELS}", "--json")
        cycles = json.loads(run_kc("run", SAMPLES / "frames/pointwise.k", *flags).out)["cycles"]
        yield [cores, f"{cycles:,}", PIXELS * CHANNELS**2 / cycles]


def main() -> None:
    if missing := qemu.missing_tools(RV32IM):
        sys.exit(f"this benchmark needs {', '.join(missing)}")
    paths = [Path(name) for name in sys.argv[1:]] or sorted(SAMPLES.glob("dsp/*.k"))
    with tempfile.TemporaryDirectory() as folder:
        results = {path.stem: compare(path, Path(folder, path.stem)) for path in paths}
    rows = [[name, *(f"{ours:,} / {clang:,}" for ours, clang in pairs)] for name, pairs in results.items()]
    means = []
    for pairs in zip(*results.values(), strict=True):
        means.append(f"{statistics.geometric_mean(ours / clang for ours, clang in pairs):.3f}")
    table(["`kc` / clang", *(f"n = {n:,}" for n in SIZES)], [*rows, ["geometric mean of the ratio", *means]])
    if not sys.argv[1:]:
        print()
        table(["Cores", "Cycles", "Products a cycle"], pointwise_rows())


if __name__ == "__main__":
    main()
