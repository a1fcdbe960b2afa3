"""Compile a kernel, and print its annotated listing: how fast a call is, and why it is no faster."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace

from asm.printer import format_program
from kc import flags
from kc.analysis.advice import advise
from kc.analysis.call import typical_call
from kc.commands.common import compiling
from kc.commands.common.outputs import check_outputs
from kc.views.progress import progress
from kc.views.report import kernel_report
from lang.files import write_together


def configure(parser: ArgumentParser) -> None:
    compiling.add_arguments(parser)
    parser.add_argument("-o", dest="output", metavar="FILE", help="write the assembly")
    parser.add_argument("--report", metavar="FILE", help="write the figures as JSON")
    parser.add_argument("--html", metavar="FILE", help="write the listing as one interactive page")
    parser.add_argument("--json", action="store_true", help="print the report instead of the listing")
    parser.add_argument(
        "--full", action="store_true", help="list the evidence for every loop, and all the code"
    )
    parser.add_argument(
        "--profile", action="store_true", help="simulate the call however long, and list its cycles by line"
    )
    flags.add_settings(parser)


def run(args: Namespace) -> int:
    # Start-up is most of a small compilation, so each view is imported only if it is asked for.
    kernel = compiling.kernel_from(args)
    check_outputs([args.file, *kernel.files, args.target], args.output, args.report, args.html)
    built = compiling.build_from(args, kernel, sys.stderr if args.json else sys.stdout)
    shows_listing = not (args.json or args.emit)
    with progress() as tell:
        tell("simulating")
        call = typical_call(built, dict(args.settings), must_simulate=bool(args.settings or args.profile))
        advice = advise(built, call, tell) if shows_listing else []
    figures = kernel_report(built.compilation, call)
    files = {}
    if args.output:
        files[args.output] = format_program(built.program, args.output)
    if args.report:
        files[args.report] = json.dumps(figures, indent=2) + "\n"
    if args.html:
        from kc.views.html.page import render_page

        files[args.html] = render_page(built.compilation, call, advice)
    write_together(files)
    if args.json:
        print(json.dumps(figures))
    if shows_listing:
        from kc.views.listing import render_listing
        from kc.views.terminal import show

        show(render_listing(built.compilation, call, advice, full=args.full, profile=args.profile))
    return 0
