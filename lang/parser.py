"""Text to syntax tree, by the LALR(1) grammar in `grammar.lark`.

Parsing takes linear time and never recurses.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import lark
from attrs import evolve
from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken, v_args
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive

from lang import syntax, unsupported
from lang.cache import cached
from lang.diagnostics import Diagnostic, Note, Source, Span, suggestion
from lang.limits import MAX_BRACKET_DEPTH, MAX_TOKENS
from lang.signature import Role
from lang.soft_keywords import mark_soft_keywords
from lang.types import I64

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_KEYWORDS = ("const", "fn", "kernel", "let", "var", "for", "unroll", "break", "return", "if", "else")
_ROUGH_TOKEN = re.compile(r"(?:#|//).*|(\w+|\S)")  # enough to count them without parsing
_STRINGS = 'the only strings are paths in double quotes, as in `import "lib.k"` and `= file("w.npy")`'
_MAX_DIGITS = 100  # a longer literal is refused before Python spends time on converting it
_MAX_CHOICES = 6  # of the tokens that a message lists as expected
_INTEGER = re.compile(r"0|[1-9][0-9]*|0[xX][0-9a-fA-F]+")
_FLOAT = re.compile(r"[0-9]+(\.[0-9]+([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)")


def parse(source: Source) -> tuple[syntax.Item | syntax.Import, ...]:
    """Return the imports, constants, helpers and kernels of a file."""
    if directive := re.search(r"^[ \t]*(\.target)\b", source.text, re.MULTILINE):
        hint = "`kc sim`, `kc asm` and `kc pipeline` take assembly"
        raise Diagnostic("this looks like assembly, not a kernel", source.span_at(directive.start(1)), hint)
    tokens = (found for found in _ROUGH_TOKEN.finditer(source.text) if found[1])
    if excess := next(islice(tokens, MAX_TOKENS, None), None):
        message = f"the file is longer than the limit of {MAX_TOKENS:,} tokens"
        hint = 'read a large table from a NumPy file: `const W: i8[64][64] = file("w.npy")`'
        raise Diagnostic(message, source.span_at(excess.start()), hint)
    return cast(tuple[syntax.Item | syntax.Import, ...], _Parser(source.text, Span(source, 1)).run("file"))


def parse_statements(text: str, at: Span) -> syntax.Block:
    """Parse statements without braces. `at` is where the text starts within some other file."""
    return cast(syntax.Block, _Parser(text, at).run("statements"))


def parse_expression(text: str, at: Span) -> syntax.Expression:
    """Parse one expression. `at` is where the text starts within some other file."""
    return cast(syntax.Expression, _Parser(text, at).run("formula"))


@cache
def _grammar() -> Lark:
    path = Path(__file__).with_name("grammar.lark")
    grammar = path.read_text(encoding="utf-8")
    make = partial(Lark, grammar, parser="lalr", lexer="basic", start=["file", "statements", "formula"])
    return cached(path, grammar + lark.__version__, make, Lark.save, Lark.load)


class _Parser:
    """Feeds tokens to the grammar one at a time, remembering enough of them to explain an error."""

    def __init__(self, text: str, at: Span) -> None:
        self.text = text
        self.at = at  # where the text starts in its file
        self.open: list[Token] = []  # the brackets that are not yet closed
        self.seen: list[Token] = []

    def run(self, start: str) -> object:
        parser: Any = _grammar().parse_interactive(self.text, start=start)
        try:
            for token in self._drop_newlines(mark_soft_keywords(parser.lexer_thread.lex(None))):
                parser.feed_token(token)
                self._track(token)
            return _TreeBuilder(self).transform(parser.feed_eof())
        except UnexpectedCharacters as problem:
            raise self._character_error(problem) from None
        except UnexpectedToken as problem:
            raise self._token_error(problem.token, set(problem.expected)) from None
        except VisitError as problem:
            raise problem.orig_exc from None

    def span(self, token: Token) -> Span:
        return self._span(token.line or 1, token.column or 1, len(token))

    def _span(self, line: int, column: int, length: int = 1) -> Span:
        indent = self.at.column - 1 if line == 1 else 0
        return Span(self.at.source, self.at.line + line - 1, indent + column, length)

    def _drop_newlines(self, tokens: Iterator[Token]) -> Iterator[Token]:
        """Drop newlines inside `()` and `[]`, before `{`, and on either side of `else`."""
        held = None
        for token in tokens:
            if token[0] != "\n":
                if held and token not in ("{", "else"):
                    yield held
                held = None
                yield token
            elif not self._inside_expression() and self.seen[-1:] != ["else"]:
                held = held or token.update(value="\n")

    def _inside_expression(self) -> bool:
        return bool(self.open) and self.open[-1] != "{"

    def _track(self, token: Token) -> None:
        self.seen.append(token)
        if token in _CLOSERS:
            self.open.append(token)
        elif token in _CLOSERS.values():
            self.open.pop()
        if len(self.open) > MAX_BRACKET_DEPTH:
            raise Diagnostic(f"brackets nest deeper than the limit of {MAX_BRACKET_DEPTH}", self.span(token))

    def _character_error(self, problem: UnexpectedCharacters) -> Diagnostic:
        character = problem.char
        shown = f"`{character}`" if character.isprintable() else "character"
        if not (character.isascii() and character.isprintable()):
            shown += f" (U+{ord(character):04X})"
        hint = None
        if character == ".":
            hint = "write an f32 with digits on both sides, as in `0.5`, and a range as `0..n`"
        elif character in "\"'":
            hint = _STRINGS
        elif not character.isascii():
            hint = "outside comments, only ASCII is allowed"
        return Diagnostic(f"unexpected {shown}", self._span(problem.line, problem.column), hint)

    def _token_error(self, token: Token, expected: set[str]) -> Diagnostic:
        """Return the error for a token that cannot stand here, by the likeliest cause."""
        last = self.seen[-1] if self.seen else token
        opener = self.open[-1] if self.open else None
        if token.type == "$END":
            if opener:
                return Diagnostic(f"this `{opener}` is never closed", self.span(opener))
            return Diagnostic(f"expected {self._describe_expected(expected)} after `{last}`", self.span(last))
        if opener and opener != "{" and last.line != token.line and _can_close(opener, expected):
            note = Note(f"without a `{_CLOSERS[opener]}` or a comma, this cannot follow", self.span(token))
            return Diagnostic(f"this `{opener}` is not closed", self.span(opener), notes=[note])
        found = "the end of the line" if token == "\n" else f"`{token}`"
        if token in _KEYWORDS and "NAME" in expected:
            found = f"the keyword {found}"
        if foreign := self._foreign_word_error(token):
            return foreign
        word = next((t for t in (last, token) if t.type == "NAME" and self._starts_statement(t)), None)
        if word and (hint := suggestion(word, _KEYWORDS)):
            return Diagnostic(f"`{word}` is not a keyword", self.span(word), hint)
        rest = self.text[token.start_pos :]
        if rest.startswith("/*") or (last, token) == ("/", "*"):
            return Diagnostic("a comment starts with `#` or `//`, and ends with its line", self.span(token))
        hint = _foreign_syntax_hint(last, token, rest, opener)
        message = f"expected {self._describe_expected(expected)}, found {found}"
        return Diagnostic(message, self.span(token), hint)

    def _foreign_word_error(self, token: Token) -> Diagnostic | None:
        """Return the error for another language's keyword, if one is why the token cannot stand here."""
        start = len(self.seen)
        while start and self.seen[start - 1] not in ("\n", ";", "{", "}"):
            start -= 1
        statement = [*self.seen[start:], token]
        first = statement[0]
        # `switch (c) {` reads as a call until its brace. Other statements may use the word as a name.
        reads_as_call = token == "{" and statement[1:2] == ["("]
        if (
            first.type == "NAME"
            and first in unsupported.STATEMENTS
            and (len(statement) <= 2 or reads_as_call)
        ):
            return Diagnostic(f"`{first}` is not a keyword", self.span(first), unsupported.STATEMENTS[first])
        for word in statement[-2:]:
            if word in unsupported.OPERATORS:
                message = f"`{word}` is not an operator"
                return Diagnostic(message, self.span(word), unsupported.OPERATORS[word])
        return None

    def _starts_statement(self, token: Token) -> bool:
        before = self.seen[-2:-1] if self.seen and self.seen[-1] is token else self.seen[-1:]
        return not before or before[0] in ("\n", ";", "{")

    def _describe_expected(self, expected: set[str]) -> str:
        """Say in a few words what the grammar would take next."""
        for terminal, words in (("KERNEL", "`kernel`, `fn`, `const` or `import`"), ("LET", "a statement")):
            if terminal in expected:
                return words
        if "NAME" in expected:
            return "an expression" if "NUMBER" in expected else "a name"
        if self._inside_expression() and "PLUS" in expected:
            return f"`{_CLOSERS[self.open[-1]]}` or an operator"
        if "PLUS" in expected:
            return "an operator or the end of the expression"
        terminals = [terminal for terminal in _grammar().terminals if terminal.name in expected]
        choices = sorted(f"`{t.pattern.value}`" for t in terminals if t.pattern.type == "str")
        del choices[_MAX_CHOICES:]
        if "_SEPARATOR" in expected:
            choices.append("the end of the line")
        return " or ".join(choices)


def _foreign_syntax_hint(last: Token, token: Token, rest: str, opener: Token | None) -> str | None:
    """Return how to write it here, if the mistake is another language's way of writing something."""
    if (last, token) in (("for", "("), ("..", "=")):
        return "write `for i in 0..n`, which stops before n"
    if opener == "[" and (last, token) in (("[", ".."), ("..", "]")):
        return "a slice has both its ends, as in `x[0..n]`"
    if opener == "[" and token == ":":
        return "write a slice as `x[a..b]`"
    if opener == "[" and token == "..":
        return "a slice cannot be assigned: write `VSTORE(x[a..b], v)`"
    if token.type == "STRING":
        return _STRINGS
    if token in ("const", "fn", "kernel", "import") and opener == "{":
        return f"`{token}` stands only outside functions; is a `}}` missing before it?"
    if token in ("let", "var") and opener is None:
        return "outside a function, write `const`"
    if rest.startswith(("++", "--")) or (last, token) == ("+", "+"):
        return "write `+= 1` or `-= 1`"
    if token == "," and opener == "[":
        return "give each dimension its own brackets, as in `a[i][j]`"
    if token == "\n" and last in ("+", "-", "*", "/", "%", "&", "|", "^", "&&", "||", "<<", ">>", "?", ":"):
        return "an expression goes on over lines only inside `(` and `)`"
    return None


def _can_close(opener: Token, expected: set[str]) -> bool:
    return ("RPAR" if opener == "(" else "RSQB") in expected


def _join(first: Span, last: Span) -> Span:
    """Return the span from one through the other, or the first alone if they are on different lines."""
    end = last.column + last.length if last.line == first.line else first.column + first.length
    return Span(first.source, first.line, first.column, end - first.column)


@v_args(inline=True)
class _TreeBuilder(Transformer_NonRecursive[Token, Any]):
    """Builds the syntax tree, with one method for each rule of the grammar, taking that rule's parts."""

    def __init__(self, parse: _Parser) -> None:
        super().__init__(visit_tokens=False)
        self._span = parse.span

    def file(self, *parts: object) -> tuple[object, ...]:
        return parts

    statements = parameters = file

    def formula(self, expression: syntax.Expression) -> syntax.Expression:
        return expression

    def constant(self, *parts: Any) -> syntax.Constant:
        return syntax.Constant(*parts)

    def use(self, _: Token, path: syntax.Path) -> syntax.Import:
        return syntax.Import(path)

    def table_file(self, name: syntax.Name, path: syntax.Path) -> syntax.Path:
        if name.name != "file":
            raise Diagnostic(f"`{name.name}` does not take a path", name.span, 'write `file("w.npy")`')
        return path

    def path(self, token: Token) -> syntax.Path:
        return syntax.Path(token[1:-1], self._span(token))

    def function(self, keyword: Token, name: syntax.Name, *parts: Any) -> syntax.Function:
        return syntax.Function(name, keyword == "kernel", *parts)

    def parameter(self, role: Token | None, name: syntax.Name, type: syntax.Type) -> syntax.Parameter:
        return syntax.Parameter(name, Role(str(role or "in")), type)

    def type(self, element: syntax.Name, *sizes: syntax.Expression) -> syntax.Type:
        return syntax.Type(element, sizes)

    def entries(self, bracket: Token, *entries: syntax.Expression | syntax.Entries) -> syntax.Entries:
        return syntax.Entries(entries, self._span(bracket))

    def declare(self, keyword: Token, name: syntax.Name, *parts: Any) -> syntax.Declare:
        return syntax.Declare(name, keyword == "var", parts[0], parts[1], self._span(keyword))

    def assign(self, target: Any, sign: Token, value: syntax.Expression) -> syntax.Assign:
        span = _join(target.span, value.span)
        if sign != "=":
            value = syntax.Operator(sign[:-1], (target, value), span)
        return syntax.Assign(target, value, span)

    def loop(
        self, unroll: syntax.Unroll | None, keyword: Token, name: syntax.Name, *parts: Any
    ) -> syntax.For:
        _, low, high, step, body = parts
        return syntax.For(name, low, high, step, unroll, body, _join(self._span(keyword), high.span))

    def unroll(self, _: Token, factor: syntax.Expression | None) -> syntax.Unroll:
        return syntax.Unroll(factor)

    def leave(self, keyword: Token) -> syntax.Break:
        return syntax.Break(self._span(keyword))

    def repeat(self, keyword: Token, condition: syntax.Expression, body: syntax.Block) -> syntax.While:
        return syntax.While(condition, body, _join(self._span(keyword), condition.span))

    def skip(self, keyword: Token) -> syntax.Continue:
        return syntax.Continue(self._span(keyword))

    def give(self, keyword: Token, value: syntax.Expression | None) -> syntax.Return:
        return syntax.Return(value, self._span(keyword))

    def branch(
        self, keyword: Token, condition: syntax.Expression, then: syntax.Block, rest: Any
    ) -> syntax.If:
        otherwise = (rest,) if isinstance(rest, syntax.If) else rest or ()
        return syntax.If(condition, then, otherwise, _join(self._span(keyword), condition.span))

    def conditional(self, *args: syntax.Expression) -> syntax.Operator:
        return syntax.Operator("?:", args, _join(args[0].span, args[-1].span))

    def binary(self, left: syntax.Expression, sign: Token, right: syntax.Expression) -> syntax.Operator:
        return syntax.Operator(str(sign), (left, right), _join(left.span, right.span))

    def unary(self, sign: Token, operand: syntax.Expression) -> syntax.Operator:
        return syntax.Operator(str(sign), (operand,), _join(self._span(sign), operand.span))

    def group(self, left: Token, inner: syntax.Expression, right: Token) -> syntax.Expression:
        if isinstance(inner, syntax.Operator):
            return evolve(inner, span=_join(self._span(left), self._span(right)))
        return inner

    def index(self, base: syntax.Expression, index: syntax.Expression, bracket: Token) -> syntax.Index:
        return syntax.Index(base, index, _join(base.span, self._span(bracket)))

    def slice(self, base: syntax.Expression, *parts: Any) -> syntax.Slice:
        start, end, bracket = parts
        return syntax.Slice(base, start, end, _join(base.span, self._span(bracket)))

    def call(self, name: syntax.Name, *parts: Any) -> syntax.Call:
        return syntax.Call(name.name, parts[:-1], _join(name.span, self._span(parts[-1])))

    def name(self, token: Token) -> syntax.Name:
        return syntax.Name(str(token), self._span(token))

    def number(self, token: Token) -> syntax.Number:
        span = self._span(token)
        if _FLOAT.fullmatch(token):
            return syntax.Number(float(token), span)
        if not _INTEGER.fullmatch(token):
            hint = "write it without the leading zero" if token.isdigit() else "write 12, 0xFF, 0.5 or 1e-5"
            raise Diagnostic("this is not a number", span, hint)
        if len(token) > _MAX_DIGITS or int(token, 0) > I64.mask:
            raise Diagnostic(f"this number does not fit in {I64.bits} bits", span)
        return syntax.Number(int(token, 0), span)
