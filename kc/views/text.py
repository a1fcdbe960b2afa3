"""The listing's typography: headings, aligned facts, stage colours and numbers.

Each line remembers the block that it was set from, so that the page can set the same words to its own width.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from attrs import frozen
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from kc.views.terminal import WIDTH

Lines = Iterator[Text]

STAGE_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "red")
FAINT, GOOD, POOR = "dim", "bold green", "bold yellow"
INDENT = "  "
_NAME_WIDTH = 14
_SPACED_OPERATOR = re.compile(r" ([-+*/%&|^<>=!]+) ")


@frozen(eq=False)
class Heading:
    title: str
    remark: str


@frozen(eq=False)
class Fact:
    name: str
    value: str
    style: str = ""


@frozen(eq=False)
class Paragraph:
    words: str
    style: str


@frozen(eq=False)
class Table:
    rows: Sequence[Sequence[str]]  # the first is its header
    right: Sequence[int]  # the columns that align right


Block = Heading | Fact | Paragraph | Table


class BlockLine(Text):
    """One of the lines into which a block was set."""

    block: Block


def _line(block: Block, *parts: str | tuple[str, str], style: str = "") -> BlockLine:
    line = BlockLine(style=style)
    for part in parts:
        line.append(*((part,) if isinstance(part, str) else part))
    line.block = block
    return line


def stage_style(stage: int | None) -> str:
    """Return the colour of a pipeline stage."""
    return "" if stage is None else STAGE_COLOURS[stage % len(STAGE_COLOURS)]


def banner(title: str) -> Lines:
    """Yield a title in a rule across the page."""
    title = clip(title, WIDTH - 6)
    yield Text()
    yield Text.assemble(("━━ ", FAINT), (title, "bold"), (" " + "━" * (WIDTH - 4 - cell_len(title)), FAINT))


def heading(title: str, remark: str = "") -> Lines:
    """Yield a bold title, with a faint remark beside it."""
    yield Text()
    beside = clip(f"  {remark}".rstrip(), WIDTH - len(title))
    yield _line(Heading(title, remark), (title, "bold"), (beside, FAINT))


def fact(name: str, value: str, style: str = "") -> Lines:
    """Yield a name, and beside it a value that wraps within its own column."""
    block = Fact(name, value, style)
    for line in wrap(value, WIDTH - len(INDENT) - max(_NAME_WIDTH, len(name))):
        yield _line(block, INDENT, (f"{name:<{_NAME_WIDTH}}", FAINT), (line, style))
        name = ""


def facts(name: str, values: Iterable[str], hang: int = 0) -> Lines:
    """Yield several values under one name. Each starts a line, and goes on `hang` columns further in."""
    for value in values:
        block, lead = Fact(name, value), value[:hang]
        for line in wrap(value[hang:], WIDTH - len(INDENT) - _NAME_WIDTH - hang):
            yield _line(block, INDENT, (f"{name:<{_NAME_WIDTH}}", FAINT), lead, line)
            name, lead = "", " " * hang


def paragraph(words: str, style: str = "") -> Lines:
    """Yield indented text, wrapped to the page."""
    block = Paragraph(words, style)
    for line in wrap(words, WIDTH - len(INDENT)):
        yield _line(block, INDENT, (line, style))


def columns(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> Lines:
    """Yield a table whose widest columns are cut until it fits. Those in `right` align right."""
    table = [header, *rows]
    block = Table(table, right)
    widths = [max(cell_len(row[k]) for row in table) for k in range(len(header))]
    while sum(widths) + 2 * len(widths) > WIDTH:
        widths[widths.index(max(widths))] -= 1
    for row in table:
        cells = (
            clip(cell, width).rjust(width) if k in right else fit(cell, width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield _line(block, (INDENT + "  ".join(cells)).rstrip(), style=FAINT if row is header else "")


def wrap(words: str, width: int) -> list[str]:
    """Return the text as lines of at most `width` characters."""
    return textwrap.wrap(printable(words), max(width, _NAME_WIDTH), break_on_hyphens=False)


def printable(words: str) -> str:
    """Return the text without the control characters that could steer a terminal."""
    return words if words.isprintable() else "".join(c if c.isprintable() else " " for c in words)


def clip(words: str, width: int) -> str:
    """Return the text cut to at most `width` cells, with an ellipsis if any is lost."""
    words = printable(words)
    return words if cell_len(words) <= width else set_cell_size(words, max(0, width - 1)) + "…"


def fit(words: str, width: int) -> str:
    """Return the text cut or padded to exactly `width` cells."""
    return set_cell_size(clip(words, width), width)


def squeeze(label: str, width: int) -> str:
    """Return an operation's label, without the spaces round its operators if it is wider than `width`."""
    return label if cell_len(label) <= width else _SPACED_OPERATOR.sub(r"\1", label)


def bar(share: float, width: int) -> str:
    """Return a bar filled to a share between 0 and 1. Any share above 0 shows."""
    least = 1 if share > 0 else 0
    filled = min(width, max(round(share * width), least))
    return "█" * filled + "░" * (width - filled)


def percent(part: int, whole: int) -> str:
    """Return a share in whole percent. Only none is 0%, and only all is 100%."""
    if 0 < 100 * part < whole:
        return "<1%"
    return f"{min(round(100 * part / whole), 100 if part == whole else 99)}%"


def count(number: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun, in the singular or the plural."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def decimal(number: Fraction | float) -> str:
    """Return a number to two decimal places, or three if it is below 1, without trailing zeros."""
    return f"{float(number):.3f}".rstrip("0").rstrip(".") if number < 1 else f"{round(float(number), 2):g}"


def cycles(number: Fraction | int) -> str:
    """Return a number of cycles, which need not be whole, with its noun."""
    return f"{decimal(number)} cycle{'' if number == 1 else 's'}"
