"""Reading users' files however they were saved, and writing ours whole or not at all."""

from __future__ import annotations

import codecs
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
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
    write_together({str(path): content})


def write_together(files: Mapping[str, str | bytes]) -> None:
    """No file is replaced until every one has been drafted beside it."""
    drafts: dict[str, Path] = {}
    try:
        for path, content in sorted(files.items(), key=lambda file: _is_special(file[0])):
            data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
            if _is_special(path):
                stream = _standard_stream(path)
                with open(stream or path, "wb", closefd=not stream) as file:
                    file.write(data)
                continue
            real = Path(os.path.realpath(path))
            drafts[path] = draft = real.with_name(f".{real.name}.{os.getpid()}.tmp")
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


def _is_special(path: str) -> bool:
    """A device, a pipe, or the file that a standard stream is going to: none can be replaced."""
    return (os.path.exists(path) and not os.path.isfile(path)) or _standard_stream(path) is not None


def _standard_stream(path: str) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None
