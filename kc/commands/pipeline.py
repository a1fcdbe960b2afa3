"""Software-pipeline the innermost loops of assembly, kc's own or GNU-style.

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

from asm.directives import parse_pointers
from asm.gnu.reader import GnuFunction, read_function
from asm.gnu.writer import replace_function
from asm.parser import parse_program
from asm.printer import format_program
from asm.program import Program
from asm.simulator import Simulator
from backend.handwritten.exposed import describe_early_use
from backend.handwritten.hazards import insert_nops
from backend.handwritten.rewrite import pipeline_program
from kc import flags
from kc.analysis.equivalence import check_equivalence, describe_slowdown, random_cases
from kc.commands import UsageError
from kc.commands.common import programs
from kc.commands.common.outputs import check_outputs
from kc.views.pipeline import pipeline_report, render_pipelined
from kc.views.progress import progress
from kc.views.terminal import show
from kc.views.text import count
from lang.diagnostics import Diagnostic, Source
from lang.files import write_together
from lang.inputs import Case, read_cases
from lang.random_inputs import seeded_case


def configure(parser: ArgumentParser) -> None:
    programs.add_arguments(parser, "sequential assembly", metavar="LOOP.s")
    programs.add_signature(parser)
    parser.add_argument(
        "--independent",
        action="append",
        default=[],
        metavar="R,R",
        help="pointers that never reach the same memory, as in the directive",
    )
    parser.add_argument(
        "--sequential",
        action="store_true",
        help="the code ignores latencies and delay slots, so add the waits",
    )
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
    code = programs.code_from(args, to_run=True)
    written = code.program if isinstance(code, GnuFunction) else code
    if not written.bundles[0].span:
        raise Diagnostic(f"{args.file} is a binary", hint="`kc disasm` gives its assembly")
    promised = (parse_pointers(Source("--independent", text), written.machine) for text in args.independent)
    written = evolve(written, independent=(*written.independent, *promised))
    program = insert_nops(written, args.sequential)
    early = describe_early_use(program)
    if not early:
        return _pipeline(args, code, program, ())
    # The author may have meant this, or may have written the code with no thought for latencies.
    try:
        return _pipeline(
            args, code, program, (f"{early}, and the new code keeps that meaning; see --sequential",)
        )
    except Diagnostic as problem:
        hint = f"{early}; --sequential makes the code wait"
        hint = problem.hint if problem.hint and "--sequential" in problem.hint else hint
        raise Diagnostic(problem.message, problem.span, hint, problem.notes) from None


def _pipeline(args: Namespace, code: Program | GnuFunction, program: Program, notes: tuple[str, ...]) -> int:
    """Pipeline the `program` that was made of the file's `code`, check it, and write it."""
    written = code.program if isinstance(code, GnuFunction) else code
    symbols = code.addresses if isinstance(code, GnuFunction) else ()
    original = Simulator(program)

    @cache
    def typical_cases() -> list[Case]:
        if args.input:
            return list(read_cases(args.input, program.signature))
        return [seeded_case(program.signature, dict(args.settings), args.seed, original.run)]

    with progress() as tell:
        tell(f"pipelining {args.file}")
        generated = pipeline_program(
            program, flags.options_from(args), partial(describe_slowdown, typical_cases), symbols
        )
        if added := len(program.bundles) - len(written.bundles):
            notes += (
                f"the original was given {count(added, 'empty bundle')}, to wait for results and units",
            )
        generated = evolve(generated, notes=(*notes, *generated.notes))
        text, reread = _write_and_read(code, generated.program, args.output)
        tell("simulating")
        pipelined = Simulator(reread)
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


def _write_and_read(code: Program | GnuFunction, new: Program, output: str | None) -> tuple[str, Program]:
    """Return the new program's text, in the style of the original, and the program that this text holds."""
    name = "the pipelined code"
    if isinstance(code, GnuFunction):
        text = replace_function(code, new.bundles)
        bundles = read_function(Source(name, text), new.machine, new.signature).program.bundles
        return text, evolve(new, bundles=bundles)
    text = format_program(new, output)
    return text, parse_program(Source(name, text), new.machine)
