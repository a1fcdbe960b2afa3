"""The one kind of error that users see: a cause in their words, and its place in their file.

Anything else that is raised is a fault in `kc`.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable

from attrs import field, frozen

from lang.characters import find_misleading, reveal_invisible

EXCERPT_WIDTH = 92


@frozen
class Source:
    """A user's file, with its line endings already turned into newlines."""

    name: str
    text: str = field(repr=False)
    imported_as: str = ""  # if a kernel's file imports this one, the path from there

    def line(self, number: int) -> str:
        """Return a line by its number from 1, or nothing if there is no such line."""
        lines = self.text.split("\n", number)
        return lines[number - 1] if 0 < number <= len(lines) else ""

    def span_at(self, offset: int, length: int = 1) -> Span:
        """Return the span that starts at an offset into the text."""
        line = self.text.count("\n", 0, offset) + 1
        return Span(self, line, offset - self.text.rfind("\n", 0, offset), length)


@frozen
class Span:
    """A stretch of one line. Lines and columns count from 1."""

    source: Source = field(repr=False)
    line: int
    column: int = 1
    length: int = 1
    # In code that came from a helper, the call in the kernel's own body that it was inlined for.
    inlined_at: Span | None = field(default=None, eq=False, repr=False, kw_only=True)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    @property
    def text(self) -> str:
        return self.source.line(self.line)[self.column - 1 : self.column - 1 + self.length]

    @property
    def place(self) -> str:
        """Return the line as a sentence names it: `line 3`, or in an imported file `line 3 of lib/dot.k`."""
        return describe_line(self.line, self.source.imported_as)

    def excerpt(self) -> list[str]:
        """Return the line, cut to fit a terminal, over carets that mark the span."""
        line = self.source.line(self.line)
        start = max(0, self.column - 1 - EXCERPT_WIDTH * 2 // 3) if len(line) > EXCERPT_WIDTH else 0
        shown = "".join(c if c.isprintable() else " " for c in line[start : start + EXCERPT_WIDTH])
        at = self.column - 1 - start
        carets = "^" * max(1, _width(shown[at : at + self.length]))
        gutter = str(self.line)
        return [
            f"  {gutter} | {shown}".rstrip(),
            f"  {' ' * len(gutter)} | {' ' * _width(shown[:at])}{carets}",
        ]


def describe_line(line: int, imported_as: str) -> str:
    """Return the words for a line of the kernel's own file or, if it has that name, of an imported one."""
    return f"line {line} of {imported_as}" if imported_as else f"line {line}"


@frozen
class Note:
    """A second place that bears on an error, such as the ISA rule that an instruction breaks."""

    message: str
    span: Span | None = None


class Diagnostic(Exception):
    """A mistake in what the user gave us. `str()` of it is the whole report, as plain text."""

    def __init__(
        self, message: str, span: Span | None = None, hint: str | None = None, notes: Iterable[Note] = ()
    ) -> None:
        self.message = message
        self.span = span
        self.hint = hint
        self.notes = tuple(notes)
        super().__init__(message, span, hint, self.notes)

    def __str__(self) -> str:
        lines = _paragraph("error", self.message, self.span)
        for note in (*self._pasting_notes(), *self.notes):
            lines += _paragraph("note", note.message, note.span)
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return reveal_invisible("\n".join(lines))

    def _pasting_notes(self) -> list[Note]:
        """Point out what came with pasted text: a code fence, or a misleading character at the span."""
        if self.span is None:
            return []
        if self.span.source.line(self.span.line).lstrip().startswith("```"):
            return [Note("this line is a Markdown code fence: delete it")]
        start = self.span.column - 1
        note = _misleading_character(self.span, start - 1, start + self.span.length + 1)
        return [note] if note and note.message not in self.message else []


class LimitExceeded(Diagnostic):
    """A run takes more steps, cycles or elements than it is allowed."""


def syntax_error(summary: str, cause: str, span: Span, hint: str | None = None) -> Diagnostic:
    """Return a library parser's complaint, with a misleading character as the cause if it stopped at one."""
    note = _misleading_character(span, span.column - 1, span.column)
    if note:
        return Diagnostic(f"{summary}: {note.message}", note.span, hint)
    # A curly closing quote leaves its string open, so the parser stops some way after it.
    earlier = _misleading_character(span, 0, span.column)
    notes = [earlier] if earlier and earlier.span and earlier.span.column < span.column - 1 else []
    return Diagnostic(f"{summary}: {cause[0].lower()}{cause[1:]}", span, hint, notes)


def _misleading_character(span: Span, start: int, end: int) -> Note | None:
    """Return a note on the first misleading character between two indices of the span's line."""
    found = find_misleading(span.source.line(span.line), start, end)
    if found is None:
        return None
    index, message = found
    return Note(message, Span(span.source, span.line, index + 1))


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """Return a hint that names what a misspelt `name` was probably meant to be."""
    import difflib  # here, because only an error needs it

    by_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_case, n=1)
    return f"did you mean `{by_case[close[0]]}`?" if close else None


def _paragraph(kind: str, message: str, span: Span | None) -> list[str]:
    return [f"{span}: {kind}: {message}", *span.excerpt()] if span else [f"{kind}: {message}"]


def _width(text: str) -> int:
    """Return how many columns of a terminal the text takes."""
    columns = 0
    for character in text:
        if not unicodedata.combining(character):
            columns += 2 if unicodedata.east_asian_width(character) in "WF" else 1
    return columns
