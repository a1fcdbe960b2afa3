"""Check assembly against its machine's rules, and assemble it. Without -o or --hex, only check it."""

from __future__ import annotations

import os
import sys
import textwrap
from argparse import ArgumentParser, Namespace

from asm.binary import assemble, hex_of
from asm.data_image import data_images
from asm.program import Program
from asm.validate import validate
from kc.commands.common import programs
from kc.commands.common.outputs import check_outputs
from lang.files import is_stream, write_together, write_whole


def configure(parser: ArgumentParser) -> None:
    programs.add_arguments(parser, "an assembly file, kc's own or GNU-style")
    programs.add_signature(parser)
    parser.add_argument(
        "-o", dest="output", metavar="FILE", help="write a binary; hex if the name ends in .hex"
    )
    parser.add_argument(
        "--hex", action="store_true", help="give hex for $readmemh, by default on standard output"
    )


def run(args: Namespace) -> int:
    check_outputs([args.file, args.target], args.output)
    program = programs.program_from(args)
    if args.hex or (args.output and args.output.lower().endswith(".hex")):
        _write_hex(program, args)
    elif args.output:
        write_whole(args.output, assemble(program, args.output))
    else:
        validate(program)
    return 0


def _write_hex(program: Program, args: Namespace) -> None:
    """Write the code, and beside it an image of each bank that holds constant data."""
    code, images = hex_of(program), data_images(program)
    if args.output and not is_stream(args.output):
        files = {_image_path(program, args.output, bank): image for bank, image in images.items()}
        check_outputs([args.file, args.target], args.output, *files)
        write_together({args.output: code, **files})
        for path in files:
            print(f"note: the code needs the data in {path}", file=sys.stderr)
        return
    # One stream loads into one memory, so here the data is in comments.
    for image in images.values():
        code += textwrap.indent(image, "// ", lambda line: not line.startswith("//"))
    if images:
        print("note: the code needs the data in the comments after it; -o gives it a file", file=sys.stderr)
    if args.output:
        write_whole(args.output, code)
    else:
        print(code, end="")


def _image_path(program: Program, output: str, bank: int) -> str:
    stem, suffix = os.path.splitext(output)
    if len(program.machine.memory.banks) == 1:
        return f"{stem}.data{suffix}"
    return f"{stem}.data{bank}{suffix}"
