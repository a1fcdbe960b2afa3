"""Check assembly against its machine's rules, and assemble it. Without -o or --hex, only check it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from asm.binary import assemble, hex_of
from asm.validate import validate
from kc import flags, programs
from lang.files import write_whole


def configure(parser: ArgumentParser) -> None:
    programs.add_arguments(parser, "an assembly file")
    parser.add_argument(
        "-o", dest="output", metavar="FILE", help="write a binary; hex if the name ends in .hex"
    )
    parser.add_argument(
        "--hex", action="store_true", help="give hex for $readmemh, by default on standard output"
    )


def run(args: Namespace) -> int:
    flags.check_outputs([args.file, args.target], args.output)
    program = programs.program_from(args)
    if args.output:
        as_hex = args.hex or args.output.lower().endswith(".hex")
        write_whole(args.output, hex_of(program) if as_hex else assemble(program))
    elif args.hex:
        print(hex_of(program), end="")
    else:
        validate(program)
    return 0
