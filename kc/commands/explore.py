"""Compile and simulate kernels on variations of a target, and find the best designs for time and energy.

KEY is a setting of the ISA file, and its values are TOML. Several --vary flags give every combination.

  --vary grid=2x2,4x4    --vary 'memory.columns=[0],[0,1]'    --vary registers.r=4,8
  --vary units.alu=1,2   --vary timing.load.latency=2,3       --vary grid.wrap=false,true
"""

from __future__ import annotations

import json
import os
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from attrs import evolve

from kc import flags
from kc.commands.common.outputs import check_outputs
from kc.commands.common.sources import unit_from
from kc.explore.jobs import Cache, Job, JobResult
from kc.explore.space import Design, enumerate_designs
from kc.explore.summary import summarise
from kc.explore.workers import run_locally, run_on_cluster
from kc.views import sweep
from kc.views.progress import progress
from kc.views.terminal import show
from lang.diagnostics import Diagnostic
from lang.files import write_together
from lang.front_ends import check_unit


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="kernel files")
    flags.add_target(parser)
    parser.add_argument(
        "--vary",
        required=True,
        action="append",
        type=flags.assignment,
        metavar="KEY=A,B",
        help="a setting to vary",
    )
    flags.add_settings(parser)
    parser.add_argument("--csv", metavar="FILE", help="write every point as CSV")
    parser.add_argument("--plot", metavar="FILE", help="draw energy against cycles, as SVG")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each point")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--jobs", type=flags.whole_number(1), metavar="N", help="local processes (default: one for each core)"
    )
    where.add_argument("--cluster", metavar="ADDRESS", help="run on the Dask scheduler at this address")
    memory = parser.add_mutually_exclusive_group()
    memory.add_argument("--cache", type=Path, metavar="DIR", help="keep results here (default: ~/.cache/kc)")
    memory.add_argument("--no-cache", action="store_true", help="neither read nor write results")
    flags.add_compilation_flags(parser)


def run(args: Namespace) -> int:
    check_outputs([*args.files, args.target], args.csv, args.plot)
    space = enumerate_designs(args.target, args.vary)
    files = list(dict.fromkeys(args.files))
    results = _evaluate(_points(space, files, args), args)
    by_design = [results[start : start + len(files)] for start in range(0, len(results), len(files))]
    rows = summarise(space, [dict(zip(files, each, strict=True)) for each in by_design])
    if args.json:
        print("\n".join(json.dumps(record, default=str) for record in sweep.records(rows)))
    else:
        show(sweep.render_sweep(rows))
    if all(isinstance(result, str) for result in results):
        raise Diagnostic("every point of the sweep failed")
    outputs = {}
    if args.csv:
        outputs[args.csv] = sweep.format_csv(rows)
    if args.plot:
        from kc.views.sweep_plot import plot_sweep  # imported late, to keep start-up light

        outputs[args.plot] = plot_sweep(rows)
    write_together(outputs)
    return 0


def _points(space: list[Design], files: list[str], args: Namespace) -> list[Job | str]:
    """Return, for each design and kernel, the job or the reason that there is none."""
    units = [unit_from(args, file) for file in files]
    kernels = [check_unit(unit) for unit in units]
    check_outputs([path for kernel in kernels for path in kernel.files], args.csv, args.plot)
    signatures = [kernel.signature for kernel in kernels]
    settings = flags.settings_for(signatures, args)
    each_options = flags.options_for(signatures, flags.options_from(args))
    points: list[Job | str] = []
    for design in space:
        for unit, kernel, values, options in zip(units, kernels, settings, each_options, strict=True):
            if isinstance(design.machine, Diagnostic):
                points.append(design.machine.message)
            else:
                points.append(Job(evolve(unit, files=kernel.files), values, design.machine, options))
    return points


def _evaluate(points: list[Job | str], args: Namespace) -> list[JobResult]:
    """Return each point's result, from the cache where it is there."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    cache = Cache(None if args.no_cache else args.cache or home / "kc")
    results: dict[int, JobResult] = {}
    jobs: dict[int, Job] = {}
    for number, point in enumerate(points):
        if isinstance(point, str):
            results[number] = point
        elif figures := cache.get(point):
            results[number] = figures
        else:
            jobs[number] = point
    if args.cluster:
        finishing = run_on_cluster(jobs, args.cluster)
    else:
        finishing = run_locally(jobs, args.jobs or os.cpu_count() or 1)
    with progress() as tell, closing(finishing):
        tell(f"{len(results)} of {len(points)} points done")
        for number, result in finishing:
            results[number] = result
            cache.put(jobs[number], result)
            tell(f"{len(results)} of {len(points)} points done")
    return [results[number] for number in range(len(points))]
