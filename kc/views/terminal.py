"""The console that views print to."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import IO

from rich.console import Console
from rich.text import Text

WIDTH = 100

_ASCII = str.maketrans("━─═│┊┌┬┐├┼┤└┴┘╡╞█░…·×→←↑↓↔↕↘↙↗↖⤫■□↺", "=-=||+++++++++||#.~.x><^v*|\\//\\X#o@")


def console(file: IO[str] | None = None, *, record: bool = False) -> Console:
    """Return a console without markup, emoji or highlighting, so that users' text stays text."""
    return Console(
        file=file or sys.stdout, width=WIDTH, markup=False, emoji=False, highlight=False, record=record
    )


def plain(lines: Iterable[Text]) -> str:
    """Return the lines as text without colour."""
    return "".join(f"{line.plain.rstrip()}\n" for line in lines)


def show(lines: Iterable[Text]) -> None:
    """Print lines that already fit, in colour on a terminal, and in ASCII where there is no Unicode."""
    screen = console()
    if not screen.encoding.startswith("utf"):
        lines = [Text(line.plain.translate(_ASCII), line.style, spans=line.spans) for line in lines]
    if screen.color_system is None:
        sys.stdout.write(plain(lines))  # many times faster than rendering
    else:
        with screen.capture() as coloured:  # rich would hide a closed pipe from the caller
            screen.print(Text("\n").join(lines), soft_wrap=True, end="")
        sys.stdout.write(f"{coloured.get()}\n" if coloured.get() else "")
