"""Reading users' files however they were saved, and writing ours whole or not at all."""

from __future__ import annotations

import json
import os
import stat
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lang.diagnostics import Diagnostic, Source

MAX_TEXT_BYTES = 4 << 20


class NamedFile(NamedTuple):
    """A file that a kernel imports or reads a table from."""

    real_path: str  # the same by whichever path it is reached
    data: bytes


def read_bytes(path: str | Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Return a file's contents, or refuse it if it is unreadable or longer than `limit`."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as problem:
        raise Diagnostic(f"cannot read {path}: {problem.strerror}") from None
    if len(data) > limit:
        raise Diagnostic(f"{path} is larger than the limit of {limit >> 20} MiB")
    return data


def read_source(path: str | Path, limit: int = MAX_TEXT_BYTES) -> Source:
    """Return a text file's contents, under its path as the name."""
    return decode(str(path), read_bytes(path, limit))


def decode(name: str, data: bytes) -> Source:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32."""
    try:
        source = source_of(name, data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as problem:
        raise _undecodable(name, problem) from None
    if "\0" in source.text:
        message = "a NUL character: this is a binary file, where text is expected"
        raise Diagnostic(message, source.span_at(source.text.index("\0")))
    return source


def _undecodable(name: str, problem: UnicodeDecodeError) -> Diagnostic:
    data, encoding = problem.object, problem.encoding
    shown = source_of(name, data.decode(encoding, "replace"))
    if "\0" in shown.text:
        return Diagnostic(f"{name} is a binary file, where text is expected")
    before = source_of(name, data[: problem.start].decode(encoding, "replace"))
    message = f"byte 0x{data[problem.start]:02X} is not {encoding.upper()} text"
    return Diagnostic(message, shown.span_at(len(before.text)), "save the file as UTF-8")


def source_of(name: str, text: str) -> Source:
    """Return the text as a source, without a byte order mark and with newlines for line endings."""
    return Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


def write_whole(path: str | Path, content: str | bytes) -> None:
    """Replace the file in one step, so that a failure or Ctrl-C leaves the old one as it was."""
    write_together({str(path): content})


def write_together(files: Mapping[str, str | bytes]) -> None:
    """Write several files, replacing none until every one has been drafted beside its place."""
    drafts: dict[str, Path] = {}
    try:
        # Streams go last, since what is written to them cannot be taken back.
        for path, content in sorted(files.items(), key=lambda file: is_stream(file[0])):
            data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
            if is_stream(path):
                stream = _standard_stream(path)
                with open(stream or path, "wb", closefd=not stream) as file:
                    file.write(data)
                continue
            real = Path(os.path.realpath(path))
            writer = f"{os.getpid()}.{threading.get_native_id()}"  # others may be writing the same file
            draft = real.with_name(f".{real.name}.{writer}.tmp")
            drafts[path] = draft
            draft.write_bytes(data)
            if real.exists():
                draft.chmod(stat.S_IMODE(real.stat().st_mode))
        for path, draft in drafts.items():
            draft.replace(os.path.realpath(path))
    except OSError as problem:
        raise Diagnostic(f"cannot write {path}: {problem.strerror}") from None
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def output_folder(path: str | None) -> str:
    """Return the folder in which an output ends up. For a stream that is taken to be the current one."""
    if path is None or is_stream(path):
        return os.getcwd()
    return os.path.dirname(os.path.realpath(path))


def is_stream(path: str) -> bool:
    """Return whether the path cannot be replaced: a device, a pipe, or where a standard stream goes."""
    return (os.path.exists(path) and not os.path.isfile(path)) or _standard_stream(path) is not None


def _standard_stream(path: str) -> int | None:
    """Return the descriptor of standard output or standard error, if that is going to this path."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None
