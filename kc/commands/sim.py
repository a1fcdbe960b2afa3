"""Simulate assembly or a binary, cycle by cycle. Its directives name the target and the kernel's parameters.

A GNU-style file, such as clang writes, needs --target and --signature instead. Without --input, the data is
made up. The CSV that `kc export` writes for OpenEdgeCGRA runs on the data that lies beside it.
"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from asm.simulator import MAX_CYCLES, Simulator
from asm.simulator.run import TraceStep
from asm.simulator.simulator import RunResult
from isa.load import load_for_assembly
from isa.model import ExportFormat
from kc import flags
from kc.analysis.equivalence import check_expected
from kc.commands import UsageError
from kc.commands.common import programs
from kc.export.cgra_reader import is_launch, read_launch
from kc.measurement import Measurement, measurement
from kc.views.progress import progress
from kc.views.results import format_result_json, render_result
from kc.views.terminal import show
from kc.views.text import GOOD, fact, heading
from kc.views.trace import format_trace_step
from lang.inputs import Case, read_cases
from lang.random_inputs import seeded_case
from lang.signature import Signature, Values


def configure(parser: ArgumentParser) -> None:
    programs.add_arguments(
        parser, "assembly, kc's own or GNU-style; a binary from `kc asm`; or instructions.csv"
    )
    programs.add_signature(parser)
    parser.add_argument("--input", metavar="FILE", help="the data, as .json, .jsonl or .npz")
    flags.add_settings(parser)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each case")
    parser.add_argument(
        "--trace", action="store_true", help="show every bundle; with --json, on standard error"
    )
    parser.add_argument(
        "--max-cycles",
        type=flags.whole_number(1),
        default=MAX_CYCLES,
        metavar="N",
        help="stop a case that runs longer (default: %(default)s)",
    )


def run(args: Namespace) -> int:
    if args.input and args.settings:
        raise UsageError("--set is for made-up data, so it cannot go with --input")
    if is_launch(args.file):
        return _run_launch(args)
    program = programs.program_from(args, to_run=True)
    simulator = Simulator(program)
    signature = program.signature
    cases = _cases(args, signature)
    for number, case in enumerate(cases, 1):
        which = f"case {number} of {len(cases)}" if args.input else "made-up data"
        if not args.json:
            show(heading(f"{signature.name} on {program.machine.name}", which))
        outcome = _simulate(args, simulator, case.inputs, which)
        check_expected(signature, case, outcome.outputs)
        measured = measurement(program, case.inputs, outcome.cycles, outcome.energy_pj)
        if args.json:
            print(format_result_json(signature, case.inputs, outcome.outputs, measured))
        else:
            show(render_result(signature, case.inputs, outcome.outputs, measured))
            if case.expected:
                show(fact("checked", "the outputs equal the file's", GOOD))
    return 0


def _run_launch(args: Namespace) -> int:
    if args.input or args.settings or args.signature:
        raise UsageError("CSV code runs on its memory.csv, so it takes no --input, --set or --signature")
    launch = read_launch(args.file, load_for_assembly(args.target or ExportFormat.OPENEDGE.value))
    simulator = Simulator(launch.program)
    if not args.json:
        show(heading(f"{args.file} on {launch.program.machine.name}", "memory.csv"))
    outcome = _simulate(args, simulator, launch.inputs, args.file)
    signature, outputs = launch.results(outcome.outputs)
    measured = Measurement({}, outcome.cycles, round(outcome.energy_pj, 1), None, outcome.cycles)
    if args.json:
        print(format_result_json(signature, {}, outputs, measured))
    else:
        show(render_result(signature, {}, outputs, measured))
    return 0


def _simulate(args: Namespace, simulator: Simulator, inputs: Values, which: str) -> RunResult:
    def trace(step: TraceStep) -> None:
        print(format_trace_step(simulator.program, step), file=sys.stderr if args.json else sys.stdout)

    if args.trace:
        return simulator.run(inputs, args.max_cycles, trace)
    with progress() as tell:
        tell(f"simulating {which}")
        return simulator.run(inputs, args.max_cycles)


def _cases(args: Namespace, signature: Signature) -> list[Case]:
    if args.input:
        return read_cases(args.input, signature)
    return [seeded_case(signature, dict(args.settings), 0)]
