"""Cycles of whole calls on Hexagon, set-up included, for `kc` and for clang's best build.

Usage: python bench/hexagon.py [KERNEL.k ...]

Both compilers' code runs under qemu, and is charged the stalls of LLVM's itineraries. One build serves every
size. clang gets the exported C and a hand-written twin, at several settings, and its best count at each size
is kept: first among its scalar builds, and then with HVX allowed too.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import qemu
import stalls
from attrs import frozen
from common import SAMPLES, run_kc, table

from lang import typed
from lang.check import check
from lang.files import read_source
from lang.inputs import read_cases
from lang.interpreter import interpret
from lang.outputs import difference
from lang.signature import Values

SIZES = (16, 64, 1920)
SCALAR_BUILDS = (("-O3",), ("-O2", "-fno-unroll-loops"))
HVX_BUILDS = (("-O3", "-mhvx", "-mhvx-length=128b", "-fvectorize", "-mllvm", "-hexagon-autohvx"),)
TWINS = Path(__file__).with_name("hexagon_files") / "twins"


class WrongOutputs(Exception):
    pass


@frozen
class Result:
    """The cycles of a call at each of `SIZES`."""

    name: str
    kc: list[int]
    scalar: list[int]
    hvx: list[int]


class Comparison:
    """One kernel, built by both compilers and run on the same cases."""

    def __init__(self, path: Path, reader: Path) -> None:
        self.path, self.reader = path, reader
        self.kernel = check(read_source(path))
        self.cases = [resize_input(path, self.kernel, n) for n in SIZES]
        self.expected = [interpret(self.kernel, inputs) for inputs in self.cases]

    def run(self, folder: Path) -> Result:
        run_kc("export", self.path, "--target", "hexagon", "-o", folder)
        stem = folder / self.kernel.signature.name
        caller = qemu.caller(folder, self.kernel.signature, self.cases)
        sources = [stem.with_suffix(".c")]
        for twin in TWINS.glob(f"{self.path.stem}.c"):
            sources.append(folder / "the-twin.c")
            sources[-1].write_bytes(twin.read_bytes())
        ours = self._cycles(qemu.object_file(stem.with_suffix(".s")), caller)
        scalar = list(self._clang(sources, SCALAR_BUILDS, caller))
        hvx = list(self._clang(sources, HVX_BUILDS, caller))
        return Result(self.path.stem, ours, _best(scalar), _best(scalar + hvx))

    def _clang(
        self, sources: list[Path], builds: Sequence[Sequence[str]], caller: Path
    ) -> Iterator[list[int]]:
        for source in sources:
            for flags in builds:
                try:
                    yield self._cycles(qemu.object_file(source, *flags), caller)
                except (WrongOutputs, qemu.ToolFailed) as problem:
                    print(f"{source.name} with {' '.join(flags)} is left out: {problem}", file=sys.stderr)

    def _cycles(self, code: Path, caller: Path) -> list[int]:
        signature = self.kernel.signature
        program = qemu.link(code, caller)
        outputs = qemu.outputs(program, signature, self.cases)
        for inputs, got, expected in zip(self.cases, outputs, self.expected, strict=True):
            if wrong := difference(signature, inputs, got, expected):
                raise WrongOutputs(f"{self.path.stem}: {wrong}")
        packets = stalls.packets_of(self.reader, *qemu.called_code(program))
        return stalls.cycles_of_calls(qemu.trace(program), packets)


def resize_input(path: Path, kernel: typed.Kernel, n: int) -> Values:
    """Return the kernel's largest stored input, with its arrays repeated or cut to suit `n`."""
    small, large = (case.inputs for case in read_cases(path.with_suffix(".jsonl"), kernel.signature)[-2:])
    inputs = {**large, "n": n}
    for name, values in large.items():
        if isinstance(values, list):
            slope = (len(values) - len(small[name])) // (large["n"] - small["n"])
            length = len(values) + slope * (n - large["n"])
            inputs[name] = [values[index % len(values)] for index in range(length)]
    return inputs


def _best(builds: list[list[int]]) -> list[int]:
    return [min(counts) for counts in zip(*builds, strict=True)]


def _row(result: Result) -> list[str]:
    columns = zip(result.kc, result.scalar, result.hvx, strict=True)
    return [result.name, *(" / ".join(f"{cycles:,}" for cycles in column) for column in columns)]


def _summary(label: str, pairs: list[tuple[list[int], list[int]]]) -> list[str]:
    """Return a row that gives, for each size, clang's cycles over `kc`'s and how often clang wins."""
    cells = [label]
    for size in range(len(SIZES)):
        ratios = [clang[size] / ours[size] for ours, clang in pairs]
        wins = sum(ratio < 1 for ratio in ratios)
        cells.append(f"{statistics.geometric_mean(ratios):.2f} (clang wins {wins} of {len(ratios)})")
    return cells


def main() -> None:
    if missing := qemu.missing_tools() + stalls.missing_tools():
        sys.exit(f"this benchmark needs {', '.join(missing)}")
    paths = [Path(name) for name in sys.argv[1:]] or sorted(SAMPLES.glob("dsp/*.k"))
    with tempfile.TemporaryDirectory() as folder:
        reader = stalls.build_stage_reader(Path(folder))
        results = [Comparison(path, reader).run(Path(folder, path.stem)) for path in paths]
    sizes = [f"n = {n:,}" for n in SIZES]
    table(["`kc` / clang / clang with HVX", *sizes], map(_row, results))
    print()
    scalar = _summary("clang, scalar", [(result.kc, result.scalar) for result in results])
    hvx = _summary("clang, with HVX too", [(result.kc, result.hvx) for result in results])
    table(["clang's cycles over `kc`'s", *sizes], [scalar, hvx])


if __name__ == "__main__":
    main()
