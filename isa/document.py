"""TOML as a tree whose every value knows its place, so that an error can point at it.

`tomllib` does the parsing. It keeps no positions, so those come from `isa.positions`.
"""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from attrs import evolve, frozen

from isa.positions import DeferredSpan, KeyPath
from lang.diagnostics import Diagnostic, Source, Span, syntax_error


@frozen
class TomlNode:
    """A scalar, a list of nodes or a dict of nodes, with its place (`span`) and that of its name (`key`)."""

    value: Any
    span: Span
    key: Span

    def __getitem__(self, key: str) -> TomlNode:
        return self.value[key]  # type: ignore[no-any-return]

    def __contains__(self, key: str) -> bool:
        return key in self.value

    def table(self, key: str) -> TomlNode:
        """Return the table under a key, or an empty one if there is none."""
        return self[key] if key in self else evolve(self, value={})

    def get(self, key: str, default: Any = None) -> Any:
        return self[key].plain() if key in self else default

    def items(self) -> Iterator[tuple[str, TomlNode]]:
        yield from self.value.items()

    def each(self, key: str) -> list[TomlNode]:
        """Return the entries of a list, which may be absent or be written as its only entry."""
        if key not in self:
            return []
        node = self[key]
        return node.value if isinstance(node.value, list) else [node]

    def plain(self) -> Any:
        """Return the value as ordinary Python data, without places."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


def parse(source: Source) -> TomlNode:
    try:
        data = tomllib.loads(source.text)
        start = Span(source, 1)
        return evolve(_node(data, (), source), span=start, key=start)
    except tomllib.TOMLDecodeError as problem:
        cause, _, where = str(problem).rpartition(" (at ")
        place = [int(number) for number in re.findall(r"\d+", where)]
        span = Span(source, *place) if place else source.span_at(len(source.text.rstrip()))
        raise syntax_error("this is not valid TOML", cause, span) from None
    except (RecursionError, ValueError):
        raise Diagnostic("a value is nested too deeply or is too long", Span(source, 1)) from None


def from_plain(value: Any, span: Span) -> TomlNode:
    """Wrap data that comes from no file, giving every part of it the same place."""
    if isinstance(value, dict):
        value = {name: from_plain(item, span) for name, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [from_plain(item, span) for item in value]
    return TomlNode(value, span, span)


def merge(base: TomlNode, over: TomlNode) -> TomlNode:
    """Merge tables key by key. Any other value of `over` replaces that of `base`."""
    if not (isinstance(base.value, dict) and isinstance(over.value, dict)):
        return over
    changed = {key: merge(base[key], node) if key in base else node for key, node in over.items()}
    return evolve(over, value=base.value | changed)


def _node(value: Any, path: KeyPath, source: Source) -> TomlNode:
    if isinstance(value, dict):
        value = {name: _node(item, (*path, name), source) for name, item in value.items()}
    elif isinstance(value, list):
        value = [_node(item, (*path, index), source) for index, item in enumerate(value)]
    return TomlNode(value, DeferredSpan(source, path, "value"), DeferredSpan(source, path, "key"))


def span_of_word(node: TomlNode, word: str) -> Span:
    """Return the place of a word in a string value, or of the whole value if a variable gave the word."""
    found = re.search(rf"(?<!\w){re.escape(word)}(?!\w)", node.span.text) if word else None
    if not found:
        return node.span
    return Span(node.span.source, node.span.line, node.span.column + found.start(), len(word))
