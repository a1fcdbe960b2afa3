"""Parses source files with their headers, and turns clang's places into spans of them."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from clang import cindex
from clang.cindex import Cursor, SourceLocation, TranslationUnit

from lang.c.read import libclang
from lang.diagnostics import Diagnostic, Source, Span
from lang.files import NamedFile, decode, read_bytes, source_of
from lang.limits import MAX_DATA_BYTES
from lang.translation import Unit

HEADERS = Path(__file__).parent.parent / "include"
RUNTIME = HEADERS / "kc_runtime.h"

# ILP32, little-endian, with a signed `char`. The triple is only a carrier of that, so its macros are removed.
_DIALECT = (
    *("-target", "i386-unknown-elf", "-U__i386__", "-U__i386", "-Ui386", "-mno-sse", "-mno-mmx"),
    *("-ffreestanding", "-nostdinc", "-fwrapv", "-Wno-everything", "-ferror-limit=0", "-fno-spell-checking"),
)
_CPP_SUFFIXES = (".cpp", ".cc", ".cxx")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def is_cpp(path: str) -> bool:
    return path.lower().endswith(_CPP_SUFFIXES)


class Files:
    """The files of one unit. Each is read once, and clang is given the text that messages will quote."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self.named: dict[str, NamedFile] = dict(unit.files)  # all but the main file and our own headers
        self._sources: dict[str, Source] = {}
        self._lines: dict[str, list[str]] = {}

    def parse(self, path: str, options: int = 0) -> TranslationUnit:
        """Parse one source file. Its errors are left in the result."""
        known = [path, *(name for name in self.named if name != path)]
        while True:
            parsed = self._parse_with(path, known, options)
            included = dict.fromkeys(each.include.name for each in parsed.get_includes())
            new = [name for name in included if name not in known and not name.startswith(str(HEADERS))]
            # clang reads a header by itself, which serves unless that is in an encoding that it lacks.
            if not [name for name in new if self._data(name).startswith(_WIDE_MARKS)]:
                return parsed
            known += new

    def _parse_with(self, path: str, known: list[str], options: int) -> TranslationUnit:
        texts = [(_for_clang(name), self.source(name).text) for name in known]
        try:
            return TranslationUnit.from_source(
                _for_clang(path), self._arguments(path), texts, options | libclang.KEEP_GOING
            )
        except (cindex.TranslationUnitLoadError, UnicodeError):
            hint = "check the values of -D and -I, and that every path is valid UTF-8"
            raise Diagnostic(f"libclang could not read {path}", hint=hint) from None

    def _arguments(self, path: str) -> list[str]:
        choices = self._unit.c
        arguments = ["-xc++", "-std=gnu++14"] if is_cpp(path) else ["-xc", "-std=gnu17"]
        arguments += (*_DIALECT, "-isystem", str(HEADERS), "-include", str(RUNTIME))
        for folder in choices.include:
            if not os.path.isdir(folder) and not self._unit.files:
                raise Diagnostic(f"-I {folder}: there is no such folder")
            arguments += ("-I", folder)
        arguments += (f"-D{name}={value}" for name, value in self._unit.defines.items())
        if choices.double_as_float:
            arguments.append("-Ddouble=float")
        if choices.is_linked:  # its callers align a `long long` to 8 bytes
            arguments.append("-malign-double")
        if choices.short_enums:
            arguments.append("-fshort-enums")
        if not choices.signed_char:
            arguments.append("-funsigned-char")
        return arguments

    def _data(self, name: str) -> bytes:
        if name == self._unit.path:
            return self._unit.data
        if name.startswith(str(HEADERS)):
            return read_bytes(name)
        if name not in self.named:
            self.named[name] = NamedFile(os.path.realpath(name), read_bytes(name, MAX_DATA_BYTES))
        return self.named[name].data

    def source(self, name: str) -> Source:
        """Return a file's text. Old C has comments in any encoding, so stray bytes are no error."""
        if name == _for_clang(self._unit.path):
            name = self._unit.path
        if name not in self._sources:
            data = self._data(name)
            if data.startswith(_WIDE_MARKS) or b"\0" in data:
                text = decode(name, data).text
            else:
                text = source_of(name, data.decode(errors="replace")).text
            shown = "" if name == self._unit.path else os.path.basename(name)
            self._sources[name] = Source(name, text, shown)
        return self._sources[name]

    def span(self, cursor: Cursor) -> Span:
        """Return the first line of a cursor's text. What a macro made is put down to the macro's use."""
        extent = cursor.extent
        return self.span_at(extent.start, extent.end)

    def span_at(self, start: SourceLocation, end: SourceLocation | None = None) -> Span:
        if start.file is None:
            return Span(self.source(self._unit.path), 1)
        source = self.source(start.file.name)
        if source.name not in self._lines:
            self._lines[source.name] = source.text.split("\n")
        lines = self._lines[source.name]
        line = lines[min(start.line, len(lines)) - 1]
        first = _characters(line, start.column)
        last = first + 1
        if end is not None:
            last = _characters(line, end.column) if end.line == start.line else len(line.rstrip())
        return Span(source, start.line, first + 1, max(1, last - first))


def _for_clang(path: str) -> str:
    """Return a path that clang cannot take for an option."""
    return f"./{path}" if path.startswith("-") else path


def _characters(line: str, column: int) -> int:
    """Return how many characters stand before a column, which clang counts in bytes."""
    return column - 1 if line.isascii() else len(line.encode()[: column - 1].decode(errors="ignore"))
