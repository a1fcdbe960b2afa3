"""Splits a line of assembly into tokens, and evaluates the constant expressions among them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from lang.diagnostics import Diagnostic, Source, Span, suggestion

MAX_LINE = 20_000
_MAX_NESTING = 32
_MAX_MAGNITUDE = 1 << 64  # keeps a long product from growing without bound
STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"{STRING}|[\w$]+|\S")
_INTEGER = re.compile(r"0x[0-9a-f]{1,16}|0b[01]{1,64}|[0-9]{1,19}")
NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
LABEL = re.compile(r"[A-Za-z_.$][A-Za-z0-9_.$]*")


class Token(NamedTuple):
    text: str
    folded: str  # in lower case
    start: int


def tokenize(text: str) -> list[Token]:
    return [Token(match[0], match[0].lower(), match.start()) for match in _TOKEN.finditer(text)]


def _code_length(text: str, comment: str) -> int:
    """Return where a line's comment starts, or the line's length. A string may hold the comment mark."""
    if '"' not in text:
        return len(text.partition(comment)[0])
    return next((token.start for token in tokenize(text) if text.startswith(comment, token.start)), len(text))


class LineScanner:
    """A cursor over a line without its comment. An empty token follows the last."""

    def __init__(self, source: Source, number: int, text: str, comment: str) -> None:
        self.source = source
        self.number = number
        self.at = 0  # the index of the next token
        end = _code_length(text[: MAX_LINE + len(comment)], comment)
        if end > MAX_LINE:
            raise Diagnostic(f"a line is limited to {MAX_LINE:,} characters", Span(source, number))
        self.text = text[:end].rstrip()
        self.tokens = [*tokenize(self.text), Token("", "", len(self.text))]

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    def span(self, first: int, end: int | None = None) -> Span:
        """Return the span of the tokens from `first` up to `end`, or of that one alone."""
        start, last = self.tokens[first].start, self.tokens[first if end is None else max(first, end - 1)]
        return Span(self.source, self.number, start + 1, max(1, last.start + len(last.text) - start))

    def expected(self, what: str, hint: str | None = None) -> Diagnostic:
        """Return the error for finding the next token in place of `what`."""
        found = f"not `{self.next.text}`" if self.next.text else "but the line ends"
        return Diagnostic(f"expected {what}, {found}", self.span(self.at), hint)

    def take(self, text: str) -> bool:
        """Consume the text, in either case, if it comes next. Return whether it did."""
        words = _TOKEN.findall(text.lower())
        ahead = [token.folded for token in self.tokens[self.at : self.at + len(words)]]
        if not words or ahead != words:
            return False
        self.at += len(words)
        return True

    def require(self, text: str) -> None:
        if not self.take(text):
            raise self.expected(f"`{text}`")

    def finish(self) -> None:
        if self.next.text:
            raise self.expected("the end of the line")

    def match(self, pattern: re.Pattern[str]) -> str | None:
        """Consume and return what a pattern matches next, which must be one or more whole tokens."""
        found = pattern.match(self.text, self.next.start)
        if not found:
            return None
        end = self.at
        while self.tokens[end].start < found.end():
            end += 1
        last = self.tokens[end - 1]
        if last.start + len(last.text) != found.end():
            return None
        self.at = end
        return found[0]

    def name(self, what: str = "a name") -> str:
        """Consume a name, which is bare or in quotes."""
        if self.next.text.startswith('"'):
            with suppress(ValueError):
                name = str(json.loads(self.next.text))
                self.at += 1
                return name
        if bare := self.match(NAME):
            return bare
        raise self.expected(what)

    def integer(self, symbols: Mapping[str, int]) -> int:
        value = self.expression(symbols)
        if value is None:
            raise self.expected("a whole number", suggestion(self.next.text, symbols))
        return value

    def expression(self, symbols: Mapping[str, int], depth: int = 0) -> int | None:
        """Evaluate as much of `+ - *`, brackets, numbers and symbols as comes next, if any does."""
        term = self._factor(symbols, depth)
        if term is None:
            return None
        total = 0  # of the terms before this one
        while (sign := self.next.text) in ("+", "-", "*"):
            self.at += 1
            factor = self._factor(symbols, depth)
            if factor is None:
                self.at -= 1
                break
            if sign == "*":
                term *= factor
            else:
                total += term
                term = -factor if sign == "-" else factor
            if abs(term) >= _MAX_MAGNITUDE:
                raise Diagnostic("this number is too large", self.span(self.at - 1))
        return total + term

    def _factor(self, symbols: Mapping[str, int], depth: int) -> int | None:
        start, token = self.at, self.next
        value = None
        if _INTEGER.fullmatch(token.folded):
            self.at += 1
            return int(token.folded, 10 if token.text.isdigit() else 0)
        if depth > _MAX_NESTING:
            raise Diagnostic("this expression is nested too deeply", self.span(start))
        if self.take("-"):
            value = self._factor(symbols, depth + 1)
            value = None if value is None else -value
        elif self.take("("):
            value = self.expression(symbols, depth + 1)
            value = value if self.take(")") else None
        else:
            value = symbols.get(self.match(LABEL) or "")
        if value is None:
            self.at = start
        return value
