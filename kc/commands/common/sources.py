"""The flags that say which kernel a file stands for, and the unit that they give."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from kc.commands import UsageError
from lang.front_ends import is_c, read_unit
from lang.translation import CChoices, Unit


def add_more_files(parser: ArgumentParser) -> None:
    """Add the C files that may follow the first."""
    parser.add_argument(
        "more", nargs="*", metavar="MORE.c", help="C files that define what the first one uses"
    )


def unit_from(args: Namespace, path: str) -> Unit:
    """Read a file, with what the flags say about it."""
    more = tuple(getattr(args, "more", ()))
    for name, value in args.defines:
        if not value and not is_c(path):
            raise UsageError(f"argument -D: expected NAME=VALUE, not `{name}`")
    for other in more:
        if not is_c(path) or not is_c(other):
            raise UsageError(f"{other}: only C takes several files, and a kernel file imports what it needs")
    choices = CChoices(more, tuple(args.include), tuple(args.extents), args.double_as_float, args.no_alias)
    defines = {name: "1" if value is None else value for name, value in args.defines}
    return read_unit(path, defines, args.kernel, choices)
