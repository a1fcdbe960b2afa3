"""Simulate assembly or a binary, cycle by cycle. Its directives name the target and the kernel's parameters.

Without --input, the data is made up.
"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from asm.simulator import MAX_CYCLES, Simulator
from asm.simulator.run import TraceStep
from kc import flags
from kc.analysis.equivalence import check_expected
from kc.commands import UsageError
from kc.commands.common import programs
from kc.measurement import measurement
from kc.views.progress import progress
from kc.views.results import format_result_json, render_result
from kc.views.terminal import show
from kc.views.text import GOOD, fact, heading
from kc.views.trace import format_trace_step
from lang.inputs import Case, read_cases
from lang.random_inputs import seeded_case
from lang.signature import Signature


def configure(parser: ArgumentParser) -> None:
    programs.add_arguments(parser, "assembly, kc's own or GNU-style; a binary from `kc asm`")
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
    program = programs.program_from(args, to_run=True)
    simulator = Simulator(program)
    signature = program.signature

    def trace(step: TraceStep) -> None:
        print(format_trace_step(program, step), file=sys.stderr if args.json else sys.stdout)

    cases = _cases(args, signature)
    for number, case in enumerate(cases, 1):
        which = f"case {number} of {len(cases)}" if args.input else "made-up data"
        if not args.json:
            show(heading(f"{signature.name} on {program.machine.name}", which))
        if args.trace:
            outcome = simulator.run(case.inputs, args.max_cycles, trace)
        else:
            with progress() as tell:
                tell(f"simulating {which}")
                outcome = simulator.run(case.inputs, args.max_cycles)
        check_expected(signature, case, outcome.outputs)
        measured = measurement(program, case.inputs, outcome.cycles, outcome.energy_pj)
        if args.json:
            print(format_result_json(signature, case.inputs, outcome.outputs, measured))
        else:
            show(render_result(signature, case.inputs, outcome.outputs, measured))
            if case.expected:
                show(fact("checked", "the outputs equal the file's", GOOD))
    return 0


def _cases(args: Namespace, signature: Signature) -> list[Case]:
    if args.input:
        return read_cases(args.input, signature)
    return [seeded_case(signature, dict(args.settings), 0)]
