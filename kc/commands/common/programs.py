"""What the commands that take assembly or a binary share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from asm.binary import read_program
from asm.program import Program
from isa.load import load_for_assembly


def add_arguments(parser: ArgumentParser, what: str) -> None:
    """Add the program's file, which `what` describes, and `--target`."""
    parser.add_argument("file", metavar="FILE", help=what)
    parser.add_argument("--target", metavar="T", help="in place of the target that the file names")


def program_from(args: Namespace) -> Program:
    """Read the assembly or binary that the arguments name."""
    return read_program(args.file, load_for_assembly(args.target) if args.target else None)
