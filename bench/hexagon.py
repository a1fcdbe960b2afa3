"""Cycles of whole calls on Hexagon, set-up included, for `kc` and for clang's best build.

Usage: python bench/hexagon.py dsp|frames [NAME ...]

Both compilers' code runs under qemu, and is charged the stalls of LLVM's itineraries. For `dsp`, one build
serves every size. A kernel of `frames` runs its last case, and is told its sizes by `--typical`. clang gets
the exported C and any hand-written twin, at several settings, and its best count is kept: against `hexagon`
among its scalar builds, and against `hexagon_hvx` with HVX allowed too.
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
from common import SAMPLES, run_kc, table, typical_sizes

from lang import typed
from lang.check import check
from lang.files import read_source
from lang.inputs import read_cases
from lang.interpreter import interpret
from lang.outputs import difference
from lang.signature import Values

SIZES = (16, 64, 1920)
# By target, the builds that clang gets beyond those for the targets before it.
BUILDS = {
    "hexagon": (("-O3",), ("-O2", "-fno-unroll-loops")),
    "hexagon_hvx": (("-O3", "-mhvx", "-mhvx-length=128b", "-fvectorize", "-mllvm", "-hexagon-autohvx"),),
}
TWINS = Path(__file__).with_name("hexagon_files") / "twins"


class WrongOutputs(Exception):
    pass


@frozen
class Result:
    """The cycles of each call, on one target."""

    kc: list[int]
    clang: list[int]


class Comparison:
    """One kernel, built by both compilers and run on the same cases."""

    def __init__(self, path: Path, reader: Path) -> None:
        self.path, self.reader = path, reader
        self.kernel = check(read_source(path))
        self.flags: list[str] = []
        if path.parent.name == "dsp":
            self.cases = [resize_input(path, self.kernel, n) for n in SIZES]
        else:
            self.cases = [read_cases(path.with_suffix(".jsonl"), self.kernel.signature)[-1].inputs]
            self.flags = [f"--typical={name}={size}" for name, size in typical_sizes(self.cases[0]).items()]
        self.expected = [interpret(self.kernel, inputs) for inputs in self.cases]

    def run(self, root: Path) -> dict[str, Result]:
        results, theirs = {}, []
        for target, builds in BUILDS.items():
            folder = root / target
            run_kc("export", self.path, "--target", target, "-o", folder, *self.flags)
            stem = folder / self.kernel.signature.name
            caller = qemu.caller(folder, self.kernel.signature, self.cases)
            sources = [stem.with_suffix(".c")]
            for twin in TWINS.glob(f"{self.path.stem}.c"):
                sources.append(folder / "the-twin.c")
                sources[-1].write_bytes(twin.read_bytes())
            ours = self._cycles(qemu.object_file(stem.with_suffix(".s")), caller)
            theirs += self._clang(sources, builds, caller)
            results[target] = Result(ours, [min(counts) for counts in zip(*theirs, strict=True)])
        return results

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


def _cells(result: Result) -> list[str]:
    return [f"{ours:,} / {clang:,}" for ours, clang in zip(result.kc, result.clang, strict=True)]


def _summary(results: Sequence[Result]) -> Iterator[str]:
    """Yield, for each call, clang's cycles over `kc`'s and how often clang wins."""
    for call in range(len(results[0].kc)):
        ratios = [result.clang[call] / result.kc[call] for result in results]
        wins = sum(ratio < 1 for ratio in ratios)
        yield f"{statistics.geometric_mean(ratios):.2f} (clang wins {wins})"


def _rows(paths: Sequence[Path]) -> Iterator[list[str]]:
    found = []
    with tempfile.TemporaryDirectory() as folder:
        reader = stalls.build_stage_reader(Path(folder))
        for path in paths:
            found.append(Comparison(path, reader).run(Path(folder, path.stem)))
            yield [f"`{path.stem}`", *(cell for result in found[-1].values() for cell in _cells(result))]
    means = (cell for target in BUILDS for cell in _summary([each[target] for each in found]))
    yield ["clang's over `kc`'s", *means]


def main(group: str, *names: str) -> None:
    if missing := qemu.missing_tools() + stalls.missing_tools():
        sys.exit(f"this benchmark needs {', '.join(missing)}")
    paths = [path for path in sorted(SAMPLES.glob(f"{group}/*.k")) if not names or path.stem in names]
    sizes = [f", n = {n:,}" for n in SIZES] if group == "dsp" else [""]
    table(["`kc` / clang", *(f"`{target}`{size}" for target in BUILDS for size in sizes)], _rows(paths))


if __name__ == "__main__":
    if sys.argv[1:2] not in (["dsp"], ["frames"]):
        sys.exit(__doc__)
    main(*sys.argv[1:])
