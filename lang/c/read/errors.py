"""Sorts clang's errors into those that matter to the kernel and those in code that it does not reach.

clang goes on after an error, and may drop or guess what depends on the faulty declaration without another
word. So a function is read only if it has no error, and names nothing that has one, even through macros.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from clang import cindex
from clang.cindex import Cursor, TranslationUnit

from lang.c.read.files import Files
from lang.c.read.libclang import kind_name
from lang.diagnostics import Diagnostic, Note

_MISSING_HEADER = re.compile(r"'(.+)' file not found")
# The headers of an operating system or of C++'s library. A kernel needs none, but its `main` may.
_HOSTED_HEADER = re.compile(
    r"(sys|linux|bits|netinet|arpa)/.*|\w+|(complex|conio|ctype|dirent|dlfcn|errno|fcntl|fenv|getopt|io|libgen"
    r"|locale|malloc|omp|pthread|sched|semaphore|setjmp|signal|stdatomic|strings|threads|time|unistd|utime"
    r"|wchar|wctype|windows)\.h"
)
_GROUPS = ("LINKAGE_SPEC", "NAMESPACE", "UNEXPOSED_DECL")


def declarations(scope: Cursor) -> Iterator[Cursor]:
    """Yield what a file declares, also within `extern "C"` and namespaces."""
    for child in scope.get_children():
        if kind_name(child) in _GROUPS:
            yield from declarations(child)
        else:
            yield child


class Errors:
    """The errors of one parsed file."""

    def __init__(self, parsed: TranslationUnit, path: str, files: Files) -> None:
        self._parsed, self._path, self._files = parsed, path, files
        self._in_function: dict[str, Diagnostic] = {}
        self._by_name: dict[str, Diagnostic] = {}  # of the types and variables
        self._cleared: set[str] = set()
        self._first_outside: Note | None = None  # an error outside any function, which others may follow from
        errors = [each for each in parsed.diagnostics if each.severity >= cindex.Diagnostic.Error]
        for error in errors:
            self._sort(error)

    def check(self, declaration: Cursor) -> None:
        """Raise the first error of a function or variable, or of anything that it names."""
        if kind_name(declaration) == "FUNCTION_DECL" and declaration.spelling in self._in_function:
            raise self._in_function[declaration.spelling]
        pending = _words(declaration) if self._by_name else []
        while pending:
            word = pending.pop()
            if word in self._by_name:
                raise self._by_name[word]
            if word not in self._cleared:
                self._cleared.add(word)
                for definition in self._definitions.get(word, ()):
                    pending += _words(definition)

    def check_all_for(self, missing: str) -> None:
        """Raise the first error of all, if the file's text seems to define a function that clang has not."""
        if re.search(rf"\b{re.escape(missing)}\s*\(", self._files.source(self._path).text):
            for problem in (*self._in_function.values(), *self._by_name.values()):
                raise problem

    def _sort(self, error: Any) -> None:
        place = error.location
        span = self._files.span_at(place) if place.file else None
        if missing := _MISSING_HEADER.match(error.spelling):
            is_system = span is not None and f"<{missing[1]}>" in span.source.line(span.line)
            if is_system and _HOSTED_HEADER.fullmatch(missing[1]):
                return
            raise Diagnostic(f"cannot find the header `{missing[1]}`", span, "name its folder with `-I DIR`")
        problem = Diagnostic(error.spelling, span, notes=[self._first_outside] if self._first_outside else [])
        is_directive = span is None or span.source.line(span.line).lstrip().startswith("#")
        around = [] if is_directive else self._around(place)
        if not around:
            raise problem
        for owner in around:
            if kind_name(owner) in ("FUNCTION_DECL", "FUNCTION_TEMPLATE", "CXX_METHOD"):
                self._in_function.setdefault(owner.spelling, problem)
            else:
                if span and not self._first_outside:
                    self._first_outside = Note(f"an earlier error may be the cause: {error.spelling}", span)
                for name in _names(owner):
                    self._by_name.setdefault(name, problem)

    def _around(self, place: Any) -> list[Cursor]:
        """Return the declarations on whose lines an error lies. A `using` that failed leaves none."""
        found = [each for first, last, each in self._lines[place.file.name] if first <= place.line <= last]
        span = self._files.span_at(place)
        if not found and span.source.line(span.line).lstrip().startswith("using "):
            return [self._parsed.cursor]
        return found

    @cached_property
    def _lines(self) -> dict[str, list[tuple[int, int, Cursor]]]:
        """Return the first and last line of each declaration, by file."""
        found = defaultdict(list)
        for each in declarations(self._parsed.cursor):
            start, end = each.extent.start, each.extent.end
            if start.file:
                found[start.file.name].append((start.line, end.line, each))
        return found

    @cached_property
    def _definitions(self) -> dict[str, list[Cursor]]:
        """Return the macros, types and variables by name. Only a second parse records macros."""
        detailed = self._files.parse(self._path, TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD)
        found = defaultdict(list)
        for each in declarations(detailed.cursor):
            if kind_name(each) not in ("FUNCTION_DECL", "MACRO_INSTANTIATION", "INCLUSION_DIRECTIVE"):
                for name in _names(each):
                    found[name].append(each)
        return found


def _names(declaration: Cursor) -> list[str]:
    names = [declaration.spelling]
    if kind_name(declaration) == "ENUM_DECL":
        names += (constant.spelling for constant in declaration.get_children())
    return names


def _words(cursor: Cursor) -> list[str]:
    # The extent of a declaration that starts with a macro has no tokens, until it is put down to the file.
    unit, start, end = cursor.translation_unit, cursor.extent.start, cursor.extent.end
    if start.file is None:
        return []
    ends = (cindex.SourceLocation.from_offset(unit, start.file, place.offset) for place in (start, end))
    tokens = unit.get_tokens(extent=cindex.SourceRange.from_locations(*ends))
    return [token.spelling for token in tokens if token.kind is cindex.TokenKind.IDENTIFIER]
