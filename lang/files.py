"""Reading users' files however they were saved, and writing ours whole or not at all."""

from __future__ import annotations

import codecs
import os
import stat
from pathlib import Path

from lang.diagnostics import Diagnostic, Source

MAX_TEXT_BYTES = 4 << 20

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: str | Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as problem:
        raise Diagnostic(f"cannot read {path}: {problem.strerror}") from None
    if len(data) > limit:
        raise Diagnostic(f"{path} is larger than the limit of {limit >> 20} MiB")
    return data


def read_source(path: str | Path, limit: int = MAX_TEXT_BYTES) -> Source:
    return decode(str(path), read_bytes(path, limit))


def decode(name: str, data: bytes) -> Source:
    """UTF-8, or whatever a byte order mark announces."""
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8")
    try:
        source = source_of(name, data.decode(encoding))
    except UnicodeDecodeError as problem:
        before = source_of(name, data[: problem.start].decode(encoding, "replace")).text
        span = source_of(name, data.decode(encoding, "replace")).span_at(len(before))
        message = f"byte 0x{data[problem.start]:02X} is not {encoding.upper()} text"
        raise Diagnostic(message, span, "save the file as UTF-8") from None
    if "\0" in source.text:
        message = "a NUL character: this is a binary file, or UTF-16 without a byte order mark"
        raise Diagnostic(message, source.span_at(source.text.index("\0")), "save the file as UTF-8")
    return source


def source_of(name: str, text: str) -> Source:
    return Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


def write_whole(path: str | Path, content: str | bytes) -> None:
    """Replace the file in one step, so that a failure or Ctrl-C leaves the old one as it was."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # a device or a pipe cannot be replaced
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as problem:
        raise Diagnostic(f"cannot write {path}: {problem.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(data)
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
