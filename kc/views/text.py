"""The listing's typography: headings, aligned facts, stage colours and numbers."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from kc.views.terminal import WIDTH

Lines = Iterator[Text]

STAGE_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "red")
FAINT, GOOD, POOR = "dim", "bold green", "bold yellow"
INDENT = "  "
_NAME_WIDTH = 14


def stage_style(stage: int | None) -> str:
    return "" if stage is None else STAGE_COLOURS[stage % len(STAGE_COLOURS)]


def banner(title: str) -> Lines:
    title = clip(title, WIDTH - 6)
    yield Text()
    yield Text.assemble(("━━ ", FAINT), (title, "bold"), (" " + "━" * (WIDTH - 4 - cell_len(title)), FAINT))


def heading(title: str, remark: str = "") -> Lines:
    yield Text()
    yield Text.assemble((title, "bold"), (clip(f"  {remark}".rstrip(), WIDTH - len(title)), FAINT))


def fact(name: str, value: str, style: str = "") -> Lines:
    """A name, and beside it a value that wraps within its own column."""
    for line in wrapped(value, WIDTH - len(INDENT) - max(_NAME_WIDTH, len(name))):
        yield Text.assemble(INDENT, (f"{name:<{_NAME_WIDTH}}", FAINT), (line, style))
        name = ""


def paragraph(words: str, style: str = "") -> Lines:
    for line in wrapped(words, WIDTH - len(INDENT)):
        yield Text.assemble(INDENT, (line, style))


def columns(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> Lines:
    """A table without rules. Its widest columns are cut until it fits; those in `right` align right."""
    table = [header, *rows]
    widths = [max(cell_len(row[k]) for row in table) for k in range(len(header))]
    while sum(widths) + 2 * len(widths) > WIDTH:
        widths[widths.index(max(widths))] -= 1
    for row in table:
        cells = (
            clip(cell, width).rjust(width) if k in right else fit(cell, width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield Text((INDENT + "  ".join(cells)).rstrip(), FAINT if row is header else "")


def wrapped(words: str, width: int) -> list[str]:
    return textwrap.wrap(printable(words), max(width, _NAME_WIDTH), break_on_hyphens=False)


def printable(words: str) -> str:
    """Without the control characters that a user's comment or file name could send to the terminal."""
    return words if words.isprintable() else "".join(c if c.isprintable() else " " for c in words)


def clip(words: str, width: int) -> str:
    words = printable(words)
    return words if cell_len(words) <= width else set_cell_size(words, max(0, width - 1)) + "…"


def fit(words: str, width: int) -> str:
    return set_cell_size(clip(words, width), width)


def bar(share: float, width: int) -> str:
    filled = min(width, max(round(share * width), share > 0))
    return "█" * filled + "░" * (width - filled)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def decimal(number: Fraction | float) -> str:
    return f"{float(number):.3f}".rstrip("0").rstrip(".") if number < 1 else f"{round(float(number), 2):g}"


def cycles(number: Fraction | int) -> str:
    return f"{decimal(number)} cycle{'' if number == 1 else 's'}"
