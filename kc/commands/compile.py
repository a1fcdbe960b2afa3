"""Compile a kernel, and print its annotated listing: how fast each loop is, and why it is no faster."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace

from asm.printer import format_program
from kc import flags
from kc.analysis.advice import advise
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
    flags.add_settings(parser)


def run(args: Namespace) -> int:
    # Start-up is most of a small compilation, so each view is imported only if it is asked for.
    kernel = compiling.kernel_from(args)
    check_outputs([args.file, *kernel.files, args.target], args.output, args.report, args.html)
    built = compiling.build_from(args, kernel, sys.stderr if args.json else sys.stdout)
    shows_listing = not (args.json or args.emit)
    needs_simulation = args.settings or args.report or args.html or args.json
    with progress() as tell:
        tell("simulating")
        measured = built.measure(dict(args.settings)) if needs_simulation else None
        advice = advise(built, tell) if shows_listing else []
    figures = kernel_report(built.compilation, measured)
    files = {}
    if args.output:
        files[args.output] = format_program(built.program, args.output)
    if args.report:
        files[args.report] = json.dumps(figures, indent=2) + "\n"
    if args.html:
        from kc.views.html.page import render_page

        files[args.html] = render_page(built.compilation, measured)
    write_together(files)
    if args.json:
        print(json.dumps(figures))
    if shows_listing:
        from kc.views.listing import render_listing
        from kc.views.terminal import show

        show(render_listing(built.compilation, measured, advice))
    return 0
