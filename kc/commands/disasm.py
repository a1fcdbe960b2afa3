"""Turn a binary back into assembly, which assembles to the same bytes."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from asm.printer import format_program
from kc.commands.common import programs
from kc.commands.common.outputs import check_outputs
from lang.files import write_whole


def configure(parser: ArgumentParser) -> None:
    programs.add_arguments(parser, "a binary from `kc asm`")
    parser.add_argument("-o", dest="output", metavar="FILE", help="by default, standard output")


def run(args: Namespace) -> int:
    check_outputs([args.file, args.target], args.output)
    text = format_program(programs.program_from(args), args.output)
    if args.output:
        write_whole(args.output, text)
    else:
        print(text, end="")
    return 0
