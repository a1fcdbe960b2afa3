"""Run a kernel. With --target, compile it, simulate the assembly, and check that against the interpreter.

Without --input, the data is made up from --seed.
"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from kc.analysis.call import Call, simulated_call
from kc.analysis.equivalence import check_expected
from kc.build import Build
from kc.commands import UsageError
from kc.commands.common import compiling, sources
from kc.commands.common.outputs import check_outputs
from kc.measurement import Measurement, measurement
from kc.views.call import render_explanation
from kc.views.layers import render_layers
from kc.views.profile import profile_report, render_profile
from kc.views.progress import progress
from kc.views.results import format_result_json, render_result
from kc.views.terminal import show
from kc.views.text import GOOD, fact, heading
from lang import typed
from lang.files import write_whole
from lang.front_ends import is_c
from lang.inputs import Case
from lang.interpreter import interpret
from lang.signature import Values

if TYPE_CHECKING:
    from kc.analysis.host_build import HostBuild


def configure(parser: ArgumentParser) -> None:
    compiling.add_arguments(parser, needs_target=False)
    compiling.add_data(parser)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each case")
    parser.add_argument("--profile", action="store_true", help="count the cycles by loop and by source line")
    parser.add_argument(
        "--check-with", metavar="CC", help="also compare a C function with this compiler's build of it"
    )
    parser.add_argument("--html", metavar="FILE", help="write the page, with the last case's profile")


def run(args: Namespace) -> int:
    _check_usage(args)
    kernel = compiling.kernel_from(args)
    check_outputs([args.file, *kernel.files, args.target, args.input], args.html)
    cases = compiling.cases_from(args, kernel) if args.input else []  # a bad file is refused before compiling
    built = compiling.build_from(args, kernel, sys.stderr) if args.target else None
    cases = cases or compiling.cases_from(args, kernel, built)
    if not args.check_with:
        return _run_cases(args, kernel, built, cases, None)
    from kc.analysis.host_build import HostBuild  # imported late, to keep start-up light

    with HostBuild(sources.unit_from(args, args.file), args.check_with) as host:
        return _run_cases(args, kernel, built, cases, host)


def _run_cases(
    args: Namespace, kernel: typed.Kernel, built: Build | None, cases: list[Case], host: HostBuild | None
) -> int:
    title = f"{kernel.signature.name} on {built.compilation.machine.name}" if built else kernel.signature.name
    for number, case in enumerate(cases, 1):
        with progress() as tell:
            tell(f"running case {number} of {len(cases)}")
            outputs, measured, call = _run_case(kernel, built, case, bool(args.profile or args.html))
        if host:
            host.check(case, outputs)
        if args.html and built and call and number == len(cases):
            from kc.views.html.page import render_page  # imported late, to keep start-up light

            write_whole(args.html, render_page(built.compilation, call))
        if args.json:
            more = {"profile": profile_report(call)} if call and args.profile else {}
            print(format_result_json(kernel.signature, case.inputs, outputs, measured, **more))
            continue
        data = f"case {number} of {len(cases)}" if args.input else f"made-up data, seed {args.seed}"
        checks = ["the interpreter's"] if built else []
        if case.expected:
            checks.append("the file's")
        if host:
            checks.append(f"those of {args.check_with}'s build")
        show(heading(title, data))
        show(render_result(kernel.signature, case.inputs, outputs, measured))
        if checks:
            show(fact("checked", f"the outputs equal {' and '.join(checks)}", GOOD))
        if call and args.profile:
            show(render_explanation(call))
            show(render_layers(call))
            show(render_profile(call.profile))
    return 0


def _check_usage(args: Namespace) -> None:
    given = {"--emit": args.emit, "--cores": args.cores > 1, "--profile": args.profile, "--html": args.html}
    for flag, is_given in given.items():
        if is_given and not args.target:
            raise UsageError(f"{flag} needs --target")
    if args.check_with is not None and not (is_c(args.file) and args.check_with.strip()):
        raise UsageError("--check-with takes a C compiler, such as cc, and is for a C file")


def _run_case(
    kernel: typed.Kernel, built: Build | None, case: Case, profile: bool
) -> tuple[Values, Measurement | None, Call | None]:
    """Return a case's checked outputs, its cost if it was simulated, and its figures if it was profiled."""
    call = None
    if built:
        outcome = built.run_checked(case.inputs, profile)
        outputs = outcome.outputs
        measured = measurement(built.program, case.inputs, outcome.cycles, outcome.energy_pj)
        if profile:
            call = simulated_call(built, case.inputs, outcome)
    else:
        outputs, measured = interpret(kernel, case.inputs), None
    check_expected(kernel.signature, case, outputs)
    return outputs, measured, call
