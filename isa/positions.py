"""Where each key and value stands in a TOML file, according to tree-sitter.

Most runs report no error in the ISA file, so a position is looked up only when something reads it. The
parsers are imported only then too, since every cached machine needs this module for its spans.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from lang.diagnostics import Source, Span

if TYPE_CHECKING:
    from tree_sitter import Node

KeyPath = tuple[str | int, ...]  # the keys and list indices that lead to a value
Part = Literal["key", "value"]


class DeferredSpan(Span):
    """The span of a key or value, whose line, column and length are found on first use."""

    def __init__(self, source: Source, path: KeyPath, part: Part) -> None:
        object.__setattr__(self, "source", source)  # a span is frozen
        object.__setattr__(self, "inlined_at", None)
        self.__dict__.update(path=path, part=part)

    def __getattr__(self, name: str) -> int:
        if name not in ("line", "column", "length"):
            raise AttributeError(name)
        return int(getattr(_positions(self.source).span(**self.__dict__), name))

    def __eq__(self, other: object) -> bool:
        """Compare by path, so that keeping spans in a set does not look them up."""
        return isinstance(other, DeferredSpan) and (self.source, vars(self)) == (other.source, vars(other))

    def __hash__(self) -> int:
        return hash((self.source, self.path, self.part))

    def __reduce__(self) -> tuple[object, ...]:
        """Stay deferred in the cache of built-in machines, and on the way to a worker."""
        return DeferredSpan, (self.source, self.path, self.part)


class _Positions:
    """The syntax nodes of a valid TOML file, by the path of the value that each one names or holds."""

    def __init__(self, source: Source) -> None:
        import tree_sitter
        import tree_sitter_toml

        self.source = source
        self.data = source.text.encode()
        self.nodes: dict[KeyPath, dict[Part, Node]] = {}
        self.last_entry: dict[KeyPath, int] = {}  # of each array of tables, so far
        parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_toml.language()))
        self._add_members((), parser.parse(self.data).root_node)

    def span(self, path: KeyPath, part: Part) -> Span:
        """Return the span of the key or value, or else of the nearest value that encloses it."""
        if not path:
            return Span(self.source, 1)
        if path not in self.nodes:
            return self.span(path[:-1], "value")
        node = self.nodes[path][part]
        offset = len(self.data[: node.start_byte].decode())  # tree-sitter counts bytes
        return self.source.span_at(offset, len(self._text(node)))

    def _text(self, node: Node) -> str:
        return self.data[node.start_byte : node.end_byte].decode()

    def _add_members(self, path: KeyPath, table: Node) -> None:
        for member in _children(table):
            if member.type == "pair":
                key, value = _children(member)
                self._add_value(self._add_key(path, key), key, value)
            elif member.type in ("table", "table_array_element"):
                key = _children(member)[0]
                inner = self._add_key((), key)
                if member.type == "table_array_element":
                    self.last_entry[inner] = self.last_entry.get(inner, -1) + 1
                    inner = (*inner, self.last_entry[inner])
                self.nodes[inner] = {"key": key, "value": key}
                self._add_members(inner, member)

    def _add_key(self, path: KeyPath, key: Node) -> KeyPath:
        """Return the path that a key leads to, and record the tables that its dots imply."""
        import tomllib

        nested = tomllib.loads(f"{self._text(key)} = 0")  # undoes the quotes and escapes
        while isinstance(nested, dict):
            name, nested = nested.popitem()
            if path in self.last_entry:
                path = (*path, self.last_entry[path])
            path = (*path, name)
            self.nodes.setdefault(path, {"key": key, "value": key})
        return path

    def _add_value(self, path: KeyPath, key: Node, value: Node) -> None:
        self.nodes[path] = {"key": key, "value": value}
        if value.type == "inline_table":
            self._add_members(path, value)
        elif value.type == "array":
            for index, item in enumerate(_children(value)):
                self._add_value((*path, index), item, item)


@lru_cache(maxsize=32)
def _positions(source: Source) -> _Positions:
    return _Positions(source)


def _children(node: Node) -> list[Node]:
    return [child for child in node.named_children if not child.is_extra]  # comments are extras
