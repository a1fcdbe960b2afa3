"""Reading Graphviz DOT as tools write it, keeping the place of every node, edge and attribute.

Subgraphs are flattened, and `node [...]` and `edge [...]` defaults are applied within their scope. Ports are
ignored. What the attributes mean is left to the caller.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Collection
from functools import cache
from itertools import pairwise, product
from pathlib import Path
from typing import Any, cast

from attrs import define, field, frozen
from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken

from lang.diagnostics import Diagnostic, Source, Span
from lang.files import decode, read_bytes, source_of

MAX_NESTING = 100
MAX_NODES = 10_000
MAX_EDGES = 200_000
MAX_NUMBER = 10_000

# Enough to count nodes and edges without parsing. Closing marks are optional, so that it takes linear time.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_SKIPPED = rf'(?:#|//)[^\n]*|/\*.*?(?:\*/|\Z)|\[(?:{_STRING}|[^\]"])*+'
_ROUGH_TOKEN = re.compile(rf"{_SKIPPED}|(->)|({_STRING}|[\w.]+)", re.DOTALL)
_LATIN_1 = re.compile(rb'\bcharset"?\s*=\s*"?(?:latin-?1|l1|iso[-_]?8859-1|iso-ir-100)\b', re.IGNORECASE)


@frozen
class Attribute:
    """An attribute's value, and where it was written."""

    text: str
    span: Span


Attributes = dict[str, Attribute]


@frozen
class DotNode:
    """A node, with its own attributes and the defaults in force at its first mention."""

    attributes: Attributes
    span: Span  # its first mention


@frozen
class DotEdge:
    """An edge between two nodes, which are known by name."""

    source: str
    sink: str
    attributes: Attributes
    span: Span


@frozen
class Dot:
    """A parsed graph, with its subgraphs flattened."""

    name: str
    attributes: Attributes
    nodes: dict[str, DotNode]  # in order of first mention
    edges: list[DotEdge]
    span: Span


def read_dot_source(path: str) -> Source:
    """Return the text of a DOT file, which may declare with `charset` that it is in Latin-1."""
    data = read_bytes(path)
    try:
        return decode(path, data)
    except Diagnostic:
        if not _LATIN_1.search(data):
            raise
        return source_of(path, data.decode("latin-1"))


def read_dot(source: Source, max_nodes: int = MAX_NODES, max_edges: int = MAX_EDGES) -> Dot:
    """Parse a graph. One far past the caller's limits is refused before the slow work of parsing it."""
    _check_size(source, max_nodes, max_edges)
    strict, keyword, name, statements = _parse(source)
    reader = _Reader(source, strict is not None)
    if keyword.type == "GRAPH":
        hint = "write `digraph`, and `->` for each edge"
        raise Diagnostic("dependences have a direction, but this graph has none", reader.span(keyword), hint)
    root = _Scope({"GRAPH": ChainMap(), "NODE": ChainMap(), "EDGE": ChainMap()})
    reader.read_block(statements, root, 0)
    attributes = dict(root.defaults["GRAPH"])
    return Dot(str(name or ""), attributes, reader.nodes, reader.edges, reader.span(keyword))


def _check_size(source: Source, max_nodes: int, max_edges: int) -> None:
    """Refuse a file whose rough count of names or arrows, an overestimate, is over twice the limit."""
    names = set()
    edges = 0
    for found in _ROUGH_TOKEN.finditer(source.text):
        names.add(found[2])
        if found[1]:
            edges += 1
        if len(names) > 2 * max_nodes or edges > 2 * max_edges:
            message = f"the graph is far past the limit of {max_nodes:,} nodes and {max_edges:,} edges"
            raise Diagnostic(message, source.span_at(found.start()))


def text_of(attributes: Attributes, key: str) -> str:
    """Return an attribute's value, or "" if it is unset, which is also how Graphviz writes that."""
    return attributes[key].text.strip() if key in attributes else ""


def whole_number(attributes: Attributes, key: str, default: int, least: int = 0) -> int:
    """Return an attribute's value as a number from `least` to `MAX_NUMBER`, or `default` if it is unset."""
    attribute = attributes.get(key)
    if attribute is None or not attribute.text:  # Graphviz writes an unset attribute as ""
        return default
    match = re.fullmatch(r"\s*([-+]?[0-9]{1,9})(?:\.0*)?\s*", attribute.text)
    if not match or not least <= int(match[1]) <= MAX_NUMBER:
        raise Diagnostic(f"`{key}` must be a whole number from {least} to {MAX_NUMBER}", attribute.span)
    return int(match[1])


Pairs = list[tuple[Token, Token]]


@frozen
class _Defaults:
    """A statement such as `node [shape=box]`."""

    scope: str
    pairs: Pairs


@frozen
class _Subgraph:
    name: str | None
    statements: list[_Defaults | _Chain]


@frozen
class _Chain:
    """Nodes alone, or edges from each group of ends to the next."""

    groups: list[list[Token] | _Subgraph]
    arrows: list[Token]
    pairs: Pairs


# The `strict` keyword, the `graph` or `digraph` keyword, the name and the statements.
_Parsed = tuple[Token | None, Token, Token | None, list[_Defaults | _Chain]]


class _Statements(Transformer[Token, Any]):
    """Builds the statements as the parser goes. Each method is named for a rule in `syntax.lark`."""

    def ends(self, parts: list[Any]) -> list[Any]:
        return parts

    start = block = ends

    def quoted(self, strings: list[Token]) -> Token:
        text = "".join(string[1:-1] for string in strings)
        return strings[0].update(value=text.replace("\\\n", "").replace('\\"', '"'))

    def html(self, strings: list[Token]) -> Token:
        return strings[0].update(value=strings[0][1:-1])

    def end(self, names: list[Token]) -> Token:
        return names[0]

    def subgraph(self, parts: list[Any]) -> _Subgraph:
        return _Subgraph(parts[0], parts[-1])

    def attributes(self, names: list[Token]) -> Pairs:
        return list(zip(names[::2], names[1::2], strict=True))

    def setting(self, names: list[Token]) -> _Defaults:
        return _Defaults("GRAPH", self.attributes(names))

    def defaults(self, parts: list[Any]) -> _Defaults:
        return _Defaults(parts[0].type, [pair for pairs in parts[1:] for pair in pairs])

    def chain(self, parts: list[Any]) -> _Chain:
        arrows = [part for part in parts if isinstance(part, Token)]
        end = 2 * len(arrows) + 1
        return _Chain(parts[:end:2], arrows, [pair for pairs in parts[end:] for pair in pairs])


@cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("syntax.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", transformer=_Statements())


def _parse(source: Source) -> _Parsed:
    try:
        return cast(_Parsed, _parser().parse(source.text))
    except UnexpectedCharacters as problem:
        opened = {'"': "string", "<": "HTML label", "/": "comment"}.get(problem.char)
        message = f"this {opened} is never closed" if opened else f"{problem.char!r} has no meaning in DOT"
        raise Diagnostic(message, Span(source, problem.line, problem.column)) from None
    except UnexpectedToken as problem:
        token = problem.token
        ended = token.type == "$END"
        span = source.span_at(len(source.text.rstrip()) if ended else token.start_pos or 0, len(token))
        found = "the end of the file" if ended else f"`{span.text[:40]}`"
        raise Diagnostic(
            f"expected {_describe_expected(problem.expected)}, but found {found}", span
        ) from None


def _describe_expected(terminals: set[str]) -> str:
    phrases = {
        "DIGRAPH": "`digraph`",
        "RBRACE": "a statement or `}`",
        "RSQB": "an attribute or `]`",
        "WORD": "a name or a value",
        "EQUAL": "`=`",
        "LBRACE": "`{`",
        "LSQB": "`[`",
        "STRING": "a string",
    }
    return next((phrase for name, phrase in phrases.items() if name in terminals), "the end of the file")


@define
class _Scope:
    """A graph or subgraph. One that is opened again under its name still has its members and defaults."""

    defaults: dict[str, ChainMap[str, Attribute]]
    members: dict[str, None] = field(factory=dict)  # an ordered set
    children: dict[str, _Scope] = field(factory=dict)

    def child(self, name: str | None) -> _Scope:
        fresh = _Scope({kind: inherited.new_child() for kind, inherited in self.defaults.items()})
        return fresh if name is None else self.children.setdefault(str(name), fresh)


class _Reader:
    """Collects the nodes and edges that the statements make."""

    def __init__(self, source: Source, strict: bool) -> None:
        self.source = source
        self.strict = strict  # then a repeated edge is the same edge
        self.nodes: dict[str, DotNode] = {}
        self.edges: list[DotEdge] = []
        self.between: dict[tuple[str, str], DotEdge] = {}

    def span(self, token: Token) -> Span:
        length = (token.end_pos or 0) - (token.start_pos or 0)
        return Span(self.source, token.line or 1, token.column or 1, length)

    def read_block(self, statements: list[_Defaults | _Chain], scope: _Scope, depth: int) -> None:
        if depth > MAX_NESTING:
            raise Diagnostic(f"{self.source.name} nests subgraphs deeper than the limit of {MAX_NESTING}")
        for statement in statements:
            given = {str(key): Attribute(str(value), self.span(value)) for key, value in statement.pairs}
            if isinstance(statement, _Defaults):
                scope.defaults[statement.scope].update(given)
                continue
            groups = [self.read_group(group, scope, depth) for group in statement.groups]
            for group in groups:
                scope.members.update(dict.fromkeys(group))
            for arrow, (sources, sinks) in zip(statement.arrows, pairwise(groups), strict=True):
                for source, sink in product(sources, sinks):
                    self.add_edge(source, sink, arrow, scope).attributes.update(given)
            if not statement.arrows and not isinstance(statement.groups[0], _Subgraph):
                for name in groups[0]:
                    self.nodes[name].attributes.update(given)

    def read_group(self, group: list[Token] | _Subgraph, scope: _Scope, depth: int) -> Collection[str]:
        """Read one end of an edge, and return the nodes that it stands for."""
        if isinstance(group, _Subgraph):
            inner = scope.child(group.name)
            self.read_block(group.statements, inner, depth + 1)
            return inner.members
        for name in group:
            if str(name) not in self.nodes:
                self.nodes[str(name)] = DotNode(dict(scope.defaults["NODE"]), self.span(name))
        return [str(name) for name in group]

    def add_edge(self, source: str, sink: str, arrow: Token, scope: _Scope) -> DotEdge:
        """Return a new edge or, in a strict graph, the one that already joins these nodes."""
        if arrow == "--":
            raise Diagnostic("an edge of a `digraph` is written `->`", self.span(arrow))
        if len(self.edges) == MAX_EDGES:
            raise Diagnostic(f"the graph has more than the limit of {MAX_EDGES:,} edges", self.span(arrow))
        if not self.strict or (source, sink) not in self.between:
            self.between[source, sink] = DotEdge(source, sink, dict(scope.defaults["EDGE"]), self.span(arrow))
            self.edges.append(self.between[source, sink])
        return self.between[source, sink]
