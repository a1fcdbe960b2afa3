"""Reads a file with all that it imports, and works out which items each file can see.

A file sees its own items and, at any depth, those of the files that it imports. It never sees its importer's,
so a library means the same wherever it is used. A file that is reached by two paths is read once.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from attrs import evolve, field, frozen

from lang import syntax
from lang.check.scope import FileScope, redeclaration_error
from lang.diagnostics import Diagnostic, Note, Source
from lang.files import MAX_TEXT_BYTES, NamedFile, decode, read_bytes
from lang.limits import MAX_FILES
from lang.parser import parse


class FileReader:
    """Reads the files that a program names, each once, and keeps them."""

    def __init__(self, known: Mapping[str, NamedFile]) -> None:
        """Start with files that were read before, perhaps on another computer."""
        self.files = dict(known)  # by path

    def read(self, written: syntax.Path, limit: int) -> tuple[str, NamedFile]:
        """Return the path and the contents of a file, which is named from the one that mentions it."""
        path = os.path.join(os.path.dirname(written.span.source.name), written.path)
        if path in self.files:
            return path, self.files[path]
        if not written.path:
            raise Diagnostic("this path is empty", written.span)
        if len(self.files) >= MAX_FILES:
            raise Diagnostic(f"the program names more than the limit of {MAX_FILES} files", written.span)
        if os.path.exists(path) and not os.path.isfile(path):  # reading a pipe or a terminal would hang
            raise Diagnostic(f"cannot read {path}: it is not a regular file", written.span)
        try:
            self.files[path] = NamedFile(os.path.realpath(path), read_bytes(path, limit))
        except Diagnostic as problem:
            hint = None
            if not os.path.exists(path):
                hint = (
                    "a path starts from the folder of the file that it stands in, and has `/` between parts"
                )
            raise Diagnostic(problem.message, written.span, hint) from None
        return path, self.files[path]


@frozen
class _OpenFile:
    """A file whose imports are being read."""

    source: Source
    imported_at: syntax.Path | None
    scope: FileScope = field(factory=FileScope)


class ImportResolver:
    """Parses a file and its imports, and records the scope in which each item stands."""

    def __init__(self, reader: FileReader) -> None:
        self._reader = reader
        self._open: dict[str, _OpenFile] = {}  # by real path, each imported by the one before
        self._finished: dict[str, FileScope] = {}
        self.homes: dict[syntax.Item, FileScope] = {}  # every item of every file

    def load(self, source: Source) -> FileScope:
        """Return the scope of the file that is being compiled."""
        return self._load(os.path.realpath(source.name), _OpenFile(source, None))

    def _load(self, real_path: str, file: _OpenFile) -> FileScope:
        self._open[real_path] = file
        scope = file.scope
        declared: dict[str, syntax.Item] = {}  # what no other item may be named after
        for node in parse(file.source):
            if isinstance(node, syntax.Import):
                library = self._import(node.file)
                items = list(library.items.values())
                for name, kernels in library.kernels.items():
                    scope.kernels[name] = list(dict.fromkeys([*scope.kernels.get(name, ()), *kernels]))
            else:
                self.homes[node] = scope
                items = [node]
            for item in items:
                first = declared.setdefault(item.name.name, item)
                if first is not item:
                    raise redeclaration_error(item.name, first.name.span)
        for name, item in declared.items():
            if isinstance(item, syntax.Function) and item.is_kernel:
                scope.kernels[name] = [item]  # it hides those of other files
            else:
                scope.items[name] = item
        del self._open[real_path]
        self._finished[real_path] = scope
        return scope

    def _import(self, written: syntax.Path) -> FileScope:
        path, file = self._reader.read(written, MAX_TEXT_BYTES)
        if file.real_path in self._open:
            raise self._cycle_error(file.real_path, written)
        if file.real_path in self._finished:
            return self._finished[file.real_path]
        try:
            source = decode(path, file.data)
        except Diagnostic as problem:
            if problem.span:
                raise
            hint = 'a table is read with `const W: i8[4] = file("w.npy")`' if path.endswith(".npy") else None
            raise Diagnostic(problem.message, written.span, hint) from None
        importer = written.span.source.imported_as
        imported_as = os.path.normpath(os.path.join(os.path.dirname(importer), written.path))
        source = evolve(source, imported_as=imported_as.replace(os.sep, "/"))
        return self._load(file.real_path, _OpenFile(source, written))

    def _cycle_error(self, real_path: str, written: syntax.Path) -> Diagnostic:
        cycle = list(self._open.values())[list(self._open).index(real_path) :]
        chain = " -> ".join(file.source.name for file in (*cycle, cycle[0]))
        notes = []
        for file in cycle[1:]:
            assert file.imported_at
            notes.append(Note(f"{file.source.name} is imported here", file.imported_at.span))
        hint = "move what the files share into another, and import that"
        return Diagnostic(f"a file cannot import itself: {chain}", written.span, hint, notes)
