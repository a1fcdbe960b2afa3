"""What the commands that read a bare graph share: `--opcode`, and the note on how the file was read."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, ArgumentTypeError

from backend.dot.dataflow import Remarks


def add_opcode_flag(parser: ArgumentParser) -> None:
    """Add `--opcode`, by which the user says what a graph's nodes are."""
    parser.add_argument(
        "--opcode",
        dest="opcodes",
        action="append",
        default=[],
        type=_parse_override,
        metavar="PATTERN=OP",
        help="read as OP each node whose name, label or opcode matches, as in 'IN_*=load'",
    )


def _parse_override(word: str) -> tuple[str, str]:
    # A label may hold `=`, so the last one divides.
    pattern, _, opcode = (part.strip() for part in word.rpartition("="))
    if not pattern or not opcode:
        raise ArgumentTypeError(f"expected PATTERN=OP, not `{word}`")
    return pattern, opcode


def print_remarks(path: str, remarks: Remarks) -> None:
    """Say on standard error how a graph was read."""
    if remarks.clauses:
        print(f"{path}: note: {'; '.join(remarks.clauses)}", file=sys.stderr)
    for warning in remarks.warnings:
        print(f"{path}: warning: {warning}", file=sys.stderr)
