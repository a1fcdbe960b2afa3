"""The source files, highlighted, with each line's cycles in the margin."""

from __future__ import annotations

from collections.abc import Iterator, Set
from itertools import groupby
from pathlib import PurePath

from htpy import Element, Node, code, div, i, span
from pygments.lexer import Lexer
from pygments.lexers.c_cpp import CLexer
from pygments.token import STANDARD_TYPES

from kc.analysis.call import Call
from kc.analysis.profile import LineProfile
from kc.lexer import KernelLexer
from kc.views.html.bars import describe_parts, render_bar
from kc.views.html.layers import cycles_by_call
from kc.views.html.links import Links
from kc.views.text import clip, count
from lang.diagnostics import Source

_LONGEST_WHOLE_FILE = 300  # lines. Of a longer one, only the lines near those that have code are shown.
_CONTEXT = 12  # lines
_LONGEST_LINE = 400  # characters
_TAB, _DEEPEST_INDENT = 4, 12  # characters
_HIGHLIGHTED = "kcms"  # the first letters of Pygments' classes for keywords, comments, numbers and strings


def render_sources(call: Call, links: Links) -> Iterator[Element]:
    """Yield the kernel's own file, and any others that have code. Call it after all that links to them."""
    rows = {links.line_key(row.span): row for row in call.profile.lines}
    called = cycles_by_call(call, links)
    hottest = max(rows.values(), key=lambda row: row.cycles.total(), default=None)
    for source, linked in links.lines.items():
        if len(links.lines) > 1:
            yield div(class_="caption")[source.imported_as or PurePath(source.name).name]
        lines = source.text.rstrip("\n").split("\n")
        for is_shown, stretch in _stretches(len(lines), linked):
            if not is_shown:
                yield div(class_="faint")[f"… {count(len(stretch), 'line')} without code"]
                continue
            highlighted = _highlight(source, [lines[number - 1] for number in stretch])
            for number, words in zip(stretch, highlighted, strict=False):
                key = links.key_of(source, number)
                row = rows.get(key)
                classes = {"hottest": row is not None and row is hottest and not called}
                margin = _call_margin(called[key]) if called[key] else _margin(row, hottest)
                yield div(data_line=key, class_=classes)[margin, i[number], _code(lines[number - 1], words)]


def _stretches(length: int, linked: Set[int]) -> Iterator[tuple[bool, list[int]]]:
    """Yield the numbers of a file's lines, in stretches that are shown and stretches that are left out."""
    near = {number + step for number in linked for step in range(-_CONTEXT, _CONTEXT + 1)}
    is_short = length <= _LONGEST_WHOLE_FILE
    for is_shown, numbers in groupby(range(1, length + 1), lambda number: is_short or number in near):
        yield is_shown, list(numbers)


def _highlight(source: Source, lines: list[str]) -> list[list[Node]]:
    """Return each line's tokens. They are read together, since a comment of C may run over several."""
    lexer: type[Lexer] = CLexer if PurePath(source.name).suffix.lower() in (".c", ".h") else KernelLexer
    text = "".join(clip(line.expandtabs(_TAB), _LONGEST_LINE) + "\n" for line in lines)
    highlighted: list[list[Node]] = [[]]
    for kind, run in groupby(lexer(stripnl=False).get_tokens(text), lambda token: _class_of(token[0])):
        for number, words in enumerate("".join(words for _, words in run).split("\n")):
            if number:
                highlighted.append([])
            if words:
                highlighted[-1].append(span(class_=kind)[words] if kind else words)
    return highlighted


def _class_of(token: tuple[str, ...]) -> str:
    letter = STANDARD_TYPES.get(token, "")[:1]  # type: ignore[call-overload]
    return letter if letter in _HIGHLIGHTED else ""


def _code(line: str, words: list[Node]) -> Element:
    """Return a line's tokens, set so that it keeps its indentation if it wraps."""
    spaced = line.expandtabs(_TAB)
    indent = min(len(spaced) - len(spaced.lstrip()), _DEEPEST_INDENT)
    return code(style=f"--indent:{indent}ch" if indent else None)[words]


def _call_margin(cycles: int) -> Element:
    """Return the cycles of the layers that a line runs, in brackets since other lines count them too."""
    return span(class_="cycles called", title="those of the layers that it runs")[f"({cycles:,})"]


def _margin(row: LineProfile | None, hottest: LineProfile | None) -> Element:
    """Return a line's cycles, over a bar that the hottest line would fill."""
    if row is None or hottest is None:
        return span(class_="cycles")
    bar = render_bar(row.cycles, hottest.cycles.total())
    return span(class_="cycles", title=describe_parts(row.cycles))[f"{row.cycles.total():,}", bar]
