"""Whole-process time and memory of `kc compile`, listing included, over a group of samples."""

from __future__ import annotations

from argparse import ArgumentParser
from statistics import median

from common import SAMPLES, run_kc, table


def row(group: str, target: str, effort: str) -> list[object]:
    paths = sorted((SAMPLES / group).glob("*.k"))
    runs = {path.stem: run_kc("compile", path, "--target", target, "--effort", effort) for path in paths}
    slowest = max(runs, key=lambda name: runs[name].seconds)
    seconds, cpu = (median(getattr(run, kind) for run in runs.values()) for kind in ("seconds", "cpu"))
    memory = round(max(run.megabytes for run in runs.values()))
    return [target, effort, seconds, cpu, runs[slowest].seconds, runs[slowest].cpu, slowest, memory]


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--group", default="dsp", help="a folder of samples/")
    parser.add_argument("--targets", nargs="+", default=["mesh4x4", "sc140"])
    parser.add_argument("--efforts", nargs="+", default=["normal", "low"])
    args = parser.parse_args()
    run_kc("compile", SAMPLES / "dsp/dot.k", "--target", args.targets[0])  # fills Python's caches
    table(
        ["target", "effort", "median s", "median CPU s", "worst s", "its CPU s", "worst kernel", "most MB"],
        (row(args.group, target, effort) for target in args.targets for effort in args.efforts),
    )
