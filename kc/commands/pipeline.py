"""Software-pipeline the innermost hardware loops of hand-written assembly.

The new program is simulated beside the original, and nothing is written unless their outputs agree.
A loop that pipelining would slow down is left as it was, with the reason.
Accesses through different pointers stay in order, unless a directive such as `.independent r0, r1` says that
they never meet.
"""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from functools import cache, partial

from attrs import evolve

from asm.parser import parse_program
from asm.printer import format_program
from asm.simulator import Simulator
from backend.handwritten.hazards import insert_nops
from backend.handwritten.rewrite import pipeline_program
from isa.load import load_machine
from kc import flags
from kc.analysis.equivalence import check_equivalence, describe_slowdown, random_cases
from kc.commands import UsageError
from kc.commands.common.outputs import check_outputs
from kc.views.pipeline import pipeline_report, render_pipelined
from kc.views.progress import progress
from kc.views.terminal import show
from kc.views.text import count
from lang.diagnostics import Source
from lang.files import read_source, write_together
from lang.inputs import Case, read_cases
from lang.random_inputs import seeded_case


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="LOOP.s", help="sequential assembly")
    flags.add_target(parser, required=False)
    parser.add_argument("-o", dest="output", metavar="FILE", help="write the pipelined assembly")
    parser.add_argument("--report", metavar="FILE", help="write the figures as JSON")
    parser.add_argument("--json", action="store_true", help="print the report instead of the listing")
    parser.add_argument("--input", metavar="FILE", help="the data to check with (default: made up)")
    flags.add_settings(parser)
    flags.add_flags(parser, "scheduler", "split", "expand", "pipeline", "effort", "seed")


def run(args: Namespace) -> int:
    if args.input and args.settings:
        raise UsageError("--set shapes made-up data, so it cannot go with --input")
    check_outputs([args.file, args.target, args.input], args.output, args.report)
    written = parse_program(read_source(args.file), load_machine(args.target) if args.target else None)
    program = insert_nops(written)
    original = Simulator(program)

    @cache
    def typical_cases() -> list[Case]:
        if args.input:
            return list(read_cases(args.input, program.signature))
        return [seeded_case(program.signature, dict(args.settings), args.seed, original.run)]

    with progress() as tell:
        tell(f"pipelining {args.file}")
        generated = pipeline_program(
            program, flags.options_from(args), partial(describe_slowdown, typical_cases)
        )
        if added := len(program.bundles) - len(written.bundles):
            note = f"the original was given {count(added, 'empty bundle')}, to wait for results and units"
            generated = evolve(generated, notes=(note, *generated.notes))
        text = format_program(generated.program, args.output)
        tell("simulating")
        pipelined = Simulator(parse_program(Source("the pipelined code", text), program.machine))
        if args.input:
            cases = typical_cases()
        else:
            cases = random_cases(original, generated, dict(args.settings), args.seed)
        check = check_equivalence(original, pipelined, cases)
    figures = pipeline_report(generated, check)
    files = {args.output: text, args.report: json.dumps(figures, indent=2) + "\n"}
    write_together({path: content for path, content in files.items() if path})
    if args.json:
        print(json.dumps(figures))
    else:
        show(render_pipelined(generated, check))
    return 0
