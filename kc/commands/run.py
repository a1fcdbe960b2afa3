"""Run a kernel. With --target, compile it, simulate the assembly, and check that against the interpreter.

Without --input, the data is made up from --seed.
"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from kc.build import Build
from kc.commands import UsageError
from kc.commands.common import compiling
from kc.measurement import Measurement, measurement
from kc.views.progress import progress
from kc.views.results import result_line, result_lines
from kc.views.terminal import show
from kc.views.text import GOOD, fact, heading
from lang import typed
from lang.diagnostics import Diagnostic
from lang.inputs import Case
from lang.interpreter import interpret
from lang.outputs import difference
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
            outputs, measured = _checked_run(kernel, built, case)
        if args.json:
            print(result_line(kernel.signature, case.inputs, outputs, measured))
            continue
        data = f"case {number} of {len(cases)}" if args.input else f"made-up data, seed {args.seed}"
        checks = ["the interpreter's"] * bool(built) + ["the file's"] * bool(case.expected)
        show(heading(title, data))
        show(result_lines(kernel.signature, case.inputs, outputs, measured))
        show(fact("checked", f"the outputs equal {' and '.join(checks)}", GOOD) if checks else ())
    return 0


def _checked_run(kernel: typed.Kernel, built: Build | None, case: Case) -> tuple[Values, Measurement | None]:
    if built:
        outcome = built.verified(case.inputs)
        outputs = outcome.outputs
        measured = measurement(built.program, case.inputs, outcome.cycles, outcome.energy_pj)
    else:
        outputs, measured = interpret(kernel, case.inputs), None
    if case.expected and (wrong := difference(kernel.signature, case.inputs, outputs, case.expected)):
        raise Diagnostic(f"the outputs are not those that this case expects: {wrong}", case.span)
    return outputs, measured
