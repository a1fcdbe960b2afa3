"""The console that views print to."""

from __future__ import annotations

import sys
from typing import IO

from rich.console import Console

WIDTH = 100


def console(file: IO[str] | None = None, *, record: bool = False) -> Console:
    """Markup, emoji and highlighting are off, so that users' text stays text: style with `rich.text.Text`."""
    return Console(
        file=file or sys.stdout, width=WIDTH, markup=False, emoji=False, highlight=False, record=record
    )
