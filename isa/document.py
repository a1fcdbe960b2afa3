"""TOML as a tree whose every value knows its place, so that an error can point at it.

`tomllib` does the parsing. It keeps no positions, so a second pass over the text, by then known to be valid,
finds where each key and value stands.
"""

from __future__ import annotations

import re
import tomllib
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from attrs import evolve, frozen

from lang.diagnostics import Diagnostic, Source, Span

Path = tuple[str | int, ...]

_STRING = r'"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|\'[^\']*\''
_KEY_PART = re.compile(rf"{_STRING}|[\w-]+")
_KEY = re.compile(rf"(?:{_KEY_PART.pattern})(?:[ \t]*\.[ \t]*(?:{_KEY_PART.pattern}))*")
_SCALAR = re.compile(rf"{_STRING}|[^,\]}}\n#]*[^,\]}}\s#]", re.DOTALL)
_FILLER = re.compile(r"(?:[\s,=]+|#[^\n]*)*")


@frozen
class Node:
    """`value` is a scalar, a list of nodes, or a dict of nodes. `key` is the place of its name."""

    value: Any
    span: Span
    key: Span

    def __getitem__(self, key: str) -> Node:
        return self.value[key]  # type: ignore[no-any-return]

    def __contains__(self, key: str) -> bool:
        return key in self.value

    def table(self, key: str) -> Node:
        """An empty one if there is none."""
        return self[key] if key in self else evolve(self, value={})

    def get(self, key: str, default: Any = None) -> Any:
        return self[key].plain() if key in self else default

    def items(self) -> Iterator[tuple[str, Node]]:
        yield from self.value.items()

    def each(self, key: str) -> list[Node]:
        """The entries of a list that may be absent, or written as its one entry."""
        return (
            [] if key not in self else self[key].value if isinstance(self[key].value, list) else [self[key]]
        )

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


def parse(source: Source) -> Node:
    try:
        data = tomllib.loads(source.text)
        return _node(data, (), _Places(source).find(), Span(source, 1))
    except tomllib.TOMLDecodeError as problem:
        cause, _, where = str(problem).rpartition(" (at ")
        place = [int(number) for number in re.findall(r"\d+", where)]
        span = Span(source, *place) if place else source.span_at(len(source.text.rstrip()))
        raise Diagnostic(f"this is not valid TOML: {cause[0].lower()}{cause[1:]}", span) from None
    except (RecursionError, ValueError):
        raise Diagnostic("a value is nested too deeply or is too long", Span(source, 1)) from None


def located(value: Any, span: Span) -> Node:
    """Plain data that comes from no file of its own."""
    return _node(value, (), {}, span)


def merged(base: Node, over: Node) -> Node:
    """Tables are merged key by key, and anything else is replaced."""
    if not (isinstance(base.value, dict) and isinstance(over.value, dict)):
        return over
    changed = {key: merged(base[key], node) if key in base else node for key, node in over.items()}
    return evolve(over, value=base.value | changed)


def _node(value: Any, path: Path, places: dict[Path, tuple[Span, Span]], near: Span) -> Node:
    key, span = places.get(path, (near, near))
    if isinstance(value, dict):
        value = {name: _node(item, (*path, name), places, span) for name, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [_node(item, (*path, index), places, span) for index, item in enumerate(value)]
    return Node(value, span, key)


class _Places:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = source.text
        self.lines = [0, *(match.end() for match in re.finditer("\n", source.text))]
        self.at = 0
        self.found: dict[Path, tuple[Span, Span]] = {}
        self.counts: dict[Path, int] = {}  # entries so far in each array of tables

    def find(self) -> dict[Path, tuple[Span, Span]]:
        table: Path = ()
        while self.peek():
            if self.peek() == "[":
                table = self.header()
            else:
                self.value(*self.key(table))
        return self.found

    def peek(self) -> str:
        self.take(_FILLER)
        return self.text[self.at : self.at + 1]

    def take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.at)
        assert match
        self.at = match.end()
        return match.group()

    def span(self, start: int, end: int) -> Span:
        line = bisect_right(self.lines, start)
        return Span(self.source, line, start - self.lines[line - 1] + 1, end - start)

    def header(self) -> Path:
        brackets = 2 if self.text.startswith("[[", self.at) else 1
        self.at += brackets
        self.peek()
        path, span = self.key(())
        if brackets == 2:
            self.counts[path] = self.counts.get(path, 0) + 1
            path = (*path, self.counts[path] - 1)
        self.found[path] = (span, span)
        self.peek()
        self.at += brackets
        return path

    def key(self, path: Path) -> tuple[Path, Span]:
        start, text = self.at, self.take(_KEY)
        span = self.span(start, self.at)
        for part in _KEY_PART.findall(text):
            if path in self.counts:
                path = (*path, self.counts[path] - 1)
            path = (*path, part.strip("\"'"))
            self.found.setdefault(path, (span, span))
        return path, span

    def value(self, path: Path, key: Span | None) -> None:
        opener, start = self.peek(), self.at
        if opener in "[{":
            self.at += 1
            index = 0
            while self.peek() not in "]}":
                self.value(*(self.key(path) if opener == "{" else ((*path, index), None)))
                index += 1
            self.at += 1
        else:
            self.take(_SCALAR)
        span = self.span(start, self.at)
        self.found[path] = (key or span, span)
