"""Sets the listing's headings, facts and tables as HTML, so that the page says the same at any width."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from htpy import Element, dd, div, dl, dt, h3, p, pre, small, table, td, th, tr
from rich.text import Text

from kc.views.terminal import plain
from kc.views.text import FAINT, GOOD, POOR, Block, BlockLine, Fact, Heading, Paragraph, Table, printable

_CLASSES = {FAINT: "faint", GOOD: "good", POOR: "poor", "bold": "strong"}


def render_prose(lines: Iterable[Text]) -> list[Element]:
    """Return elements for some lines of the listing. Those of no block are a picture, and stay one."""
    elements = []
    for is_fact, run in groupby(_blocks(lines), lambda block: isinstance(block, Fact)):
        parts = [_render(block) for block in run]
        elements.append(dl[parts] if is_fact else div[parts])
    return elements


def _blocks(lines: Iterable[Text]) -> Iterator[Block | str]:
    for block, run in groupby(lines, lambda line: line.block if isinstance(line, BlockLine) else None):
        if block:
            yield block
        elif picture := plain(run).strip("\n"):
            yield picture


def _render(block: Block | str) -> list[Element]:
    match block:
        case Heading():
            return [h3[block.title, " ", small[block.remark]]]
        case Fact():
            return [dt[block.name], dd(class_=_CLASSES.get(block.style))[printable(block.value)]]
        case Paragraph():
            return [p(class_=_CLASSES.get(block.style))[printable(block.words)]]
        case Table():
            return [div(class_="wide")[_table(block)]]
    return [pre(class_="wide")[block]]


def _table(block: Table) -> Element:
    rows = []
    for number, row in enumerate(block.rows):
        cell = td if number else th
        rows.append(tr[[cell(class_={"figure": k in block.right})[printable(c)] for k, c in enumerate(row)]])
    return table(class_="plain")[rows]
