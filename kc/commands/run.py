"""Run a kernel. With --target, compile it, simulate the assembly, and check that against the interpreter.

Without --input, the data is made up from --seed.
"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from kc.analysis.equivalence import check_expected
from kc.build import Build
from kc.commands import UsageError
from kc.commands.common import compiling
from kc.measurement import Measurement, measurement
from kc.views.progress import progress
from kc.views.results import format_result_json, render_result
from kc.views.terminal import show
from kc.views.text import GOOD, fact, heading
from lang import typed
from lang.inputs import Case
from lang.interpreter import interpret
from lang.signature import Values


def configure(parser: ArgumentParser) -> None:
    compiling.add_arguments(parser, needs_target=False)
    compiling.add_data(parser)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each case")


def run(args: Namespace) -> int:
    if not args.target and (args.emit or args.cores > 1):
        raise UsageError(f"{'--emit' if args.emit else '--cores'} needs --target")
    kernel = compiling.kernel_from(args)
    cases = compiling.cases_from(args, kernel) if args.input else []  # a bad file is refused before compiling
    built = compiling.build_from(args, kernel, sys.stderr) if args.target else None
    cases = cases or compiling.cases_from(args, kernel, built)
    title = f"{kernel.signature.name} on {built.compilation.machine.name}" if built else kernel.signature.name
    for number, case in enumerate(cases, 1):
        with progress() as tell:
            tell(f"running case {number} of {len(cases)}")
            outputs, measured = _run_case(kernel, built, case)
        if args.json:
            print(format_result_json(kernel.signature, case.inputs, outputs, measured))
            continue
        data = f"case {number} of {len(cases)}" if args.input else f"made-up data, seed {args.seed}"
        checks = ["the interpreter's"] if built else []
        if case.expected:
            checks.append("the file's")
        show(heading(title, data))
        show(render_result(kernel.signature, case.inputs, outputs, measured))
        if checks:
            show(fact("checked", f"the outputs equal {' and '.join(checks)}", GOOD))
    return 0


def _run_case(kernel: typed.Kernel, built: Build | None, case: Case) -> tuple[Values, Measurement | None]:
    """Return a case's checked outputs, and its cost if it was simulated."""
    if built:
        outcome = built.run_checked(case.inputs)
        outputs = outcome.outputs
        measured = measurement(built.program, case.inputs, outcome.cycles, outcome.energy_pj)
    else:
        outputs, measured = interpret(kernel, case.inputs), None
    check_expected(kernel.signature, case, outputs)
    return outputs, measured
