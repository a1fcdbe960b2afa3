"""Tells `while`, `continue` and `import` from names that are spelt the same, by looking ahead."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import tee

from lark import Token

_NESTING = {"(": 1, "[": 1, ")": -1, "]": -1}
_ENDS = ("_SEPARATOR", "RBRACE")


def mark_soft_keywords(tokens: Iterator[Token]) -> Iterator[Token]:
    """Yield the tokens, with each of the three words as a keyword wherever a name could not stand."""
    depth = 0
    starts_statement = False
    while (token := next(tokens, None)) is not None:
        if starts_statement and token in ("while", "continue"):
            tokens, ahead = tee(tokens)
            if _begins_loop(ahead) if token == "while" else _ends_statement(next(ahead, None)):
                token = token.update(type=token.upper())
        elif token == "import":
            tokens, ahead = tee(tokens)
            if (following := next(ahead, None)) and following.type == "STRING":
                token = token.update(type="IMPORT")
        depth += _NESTING.get(token, 0)
        starts_statement = depth == 0 and (token == "{" or token.type == "_SEPARATOR")
        yield token


def _ends_statement(token: Token | None) -> bool:
    return token is None or token.type in _ENDS


def _begins_loop(ahead: Iterator[Token]) -> bool:
    """Return whether the tokens after a `while` are neither an assignment to it nor a call of it."""
    token = next(ahead, None)
    if token != "(":
        return token is None or token.type not in ("EQUAL", "UPDATE", "LSQB")
    depth = 1
    while depth and (token := next(ahead, None)) is not None:
        depth += _NESTING.get(token, 0)
    token = next(ahead, None)
    if token and token.startswith("\n"):  # a loop's brace may stand on the next line
        return next(ahead, None) == "{"
    return not _ends_statement(token)
