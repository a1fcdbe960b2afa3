"""Splits a GNU-style file into labels, directives and instructions, and drops its comments.

A statement keeps its line and column, so that an error can point into the file.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterator
from enum import Enum, auto

from attrs import evolve, frozen

from asm.matcher import register_names
from asm.tokens import LABEL, STRING, LineScanner
from isa.model import Machine
from lang.diagnostics import Diagnostic, Source, Span

_LABEL = re.compile(rf'\s*(?:({LABEL.pattern}|[0-9]+)|"([^"\\]+)"):')
_DIRECTIVE = re.compile(r"\s*(\.\w+)")
_ASSIGNMENT = re.compile(rf"\s*({LABEL.pattern})\s*=")
_OCTAL = re.compile(r"(?<![\w.$])0[0-7]{1,22}(?![\w.$])")
_LOCAL_REFERENCE = re.compile(r"(?<![\w.$])([0-9]+)([bf])(?![\w.$])")
_NO_COMMENT = "\n"  # as a comment mark, it matches nothing on a line


class Kind(Enum):
    LABEL = auto()
    DIRECTIVE = auto()
    INSTRUCTION = auto()


@frozen
class Statement:
    """One statement. `text` is its line, with all that precedes the statement blanked."""

    kind: Kind
    name: str  # of the label or the directive
    text: str
    span: Span

    def scanner(self) -> LineScanner:
        """Return a scanner over an instruction, or over what follows a directive's name."""
        line = LineScanner(self.span.source, self.span.line, self.text, _NO_COMMENT)
        if self.kind is Kind.DIRECTIVE:
            line.take(self.name)
        return line


def read_statements(source: Source, machine: Machine) -> list[Statement]:
    registers = register_names(machine)
    # Where `;` parts the operations of a bundle, that is for the parser of bundles to see.
    keeps_semicolons = machine.style.separator.strip() == ";"
    piece = re.compile(".+" if keeps_semicolons else rf"(?:{STRING}|[^;])+")
    statements: list[Statement] = []
    for number, line in enumerate(_without_comments(source, machine).split("\n"), 1):
        for found in piece.finditer(line):
            start = found.start()
            while label := _LABEL.match(line, start, found.end()):
                if label[1] and label[1].lower() in registers:  # it is a pair, such as `r1:0`
                    break
                span = _span_of(source, number, line, start, label.end())
                statements.append(Statement(Kind.LABEL, label[1] or label[2], "", span))
                start = label.end()
            if line[start : found.end()].strip():
                span = _span_of(source, number, line, start, found.end())
                statements.append(_classify(" " * start + line[start : found.end()], span, registers))
    return list(_name_local_labels(statements))


def _without_comments(source: Source, machine: Machine) -> str:
    """Blank the machine's comments, those of C, and the lines that a preprocessor leaves."""
    marks = f"{re.escape(machine.style.comment)}|//|^[ \t]*#"
    pattern = re.compile(rf"({STRING})|/\*(?s:.*?)(?:\*/|(\Z))|(?:{marks}).*", re.MULTILINE)

    def blank(found: re.Match[str]) -> str:
        if found[2] is not None:
            raise Diagnostic("this comment is never closed", source.span_at(found.start()))
        return found[1] or re.sub(r"[^\n]", " ", found[0])

    return pattern.sub(blank, source.text)


def _span_of(source: Source, number: int, line: str, start: int, end: int) -> Span:
    text = line[start:end]
    return Span(source, number, end - len(text.lstrip()) + 1, len(text.strip()))


def _classify(text: str, span: Span, registers: Container[str]) -> Statement:
    if '"' not in text:
        text = _OCTAL.sub(lambda number: str(int(number[0], 8)).rjust(len(number[0])), text)
    assignment = _ASSIGNMENT.match(text)
    if assignment and assignment[1].lower() not in registers and "." not in assignment[1][1:]:
        return Statement(Kind.DIRECTIVE, "=", text, span)
    if directive := _DIRECTIVE.match(text):
        return Statement(Kind.DIRECTIVE, directive[1].lower(), text, span)
    return Statement(Kind.INSTRUCTION, "", text.replace('"', " "), span)  # a symbol may be in quotes


def _name_local_labels(statements: list[Statement]) -> Iterator[Statement]:
    """Give each numeric label, such as `1:`, a name of its own, and put that in place of `1b` and `1f`."""
    defined: Counter[str] = Counter()

    def named(found: re.Match[str]) -> str:
        return f".L{found[1]}.{defined[found[1]] + (1 if found[2] == 'f' else 0)}"

    for statement in statements:
        if statement.kind is Kind.LABEL and statement.name.isdigit():
            defined[statement.name] += 1
            yield evolve(statement, name=f".L{statement.name}.{defined[statement.name]}")
        elif '"' in statement.text:
            yield statement
        else:
            yield evolve(statement, text=_LOCAL_REFERENCE.sub(named, statement.text))
