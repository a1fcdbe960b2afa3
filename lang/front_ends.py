"""Chooses a file's front end by its suffix. Whatever has no front end of its own is the kernel language."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib import import_module
from typing import NamedTuple, cast

from lang import typed
from lang.check import check
from lang.diagnostics import Diagnostic
from lang.files import MAX_TEXT_BYTES, decode, read_bytes
from lang.limits import MAX_DATA_BYTES
from lang.translation import CChoices, FrontEnd, Unit


class Format(NamedTuple):
    """A kind of file that is not the kernel language."""

    module: str  # its `FrontEnd`, which is imported only when it is needed
    max_bytes: int = MAX_TEXT_BYTES


_C = Format("lang.c.front_end", MAX_DATA_BYTES)
FORMATS = {
    **dict.fromkeys((".c", ".cpp", ".cc", ".cxx"), _C),
    ".tflite": Format("lang.model.front_end", MAX_DATA_BYTES),
}


def read_unit(
    path: str, defines: Mapping[str, str] | None = None, kernel: str | None = None, c: CChoices | None = None
) -> Unit:
    """Read a file of any kind. `defines` override constants, and `kernel` picks among several."""
    kind = format_of(path)
    data = read_bytes(path, kind.max_bytes if kind else MAX_TEXT_BYTES)
    return Unit(path, data, defines or {}, kernel, c=c or CChoices())


def check_unit(unit: Unit) -> typed.Kernel:
    """Return the unit's kernel, or raise a `Diagnostic` for its first mistake."""
    if kind := format_of(unit.path):
        return _front_end(kind).check_unit(unit)
    return check(decode(unit.path, unit.data), unit.defines, unit.kernel, unit.files)


def load_kernel(
    path: str, defines: Mapping[str, str] | None = None, kernel: str | None = None
) -> typed.Kernel:
    """Read and check a file of any kind."""
    return check_unit(read_unit(path, defines, kernel))


def translate_unit(unit: Unit) -> Mapping[str, str | bytes]:
    """Return the unit as a `.k` file, followed by the files that it names, each by its bare name."""
    if kind := format_of(unit.path):
        return _front_end(kind).translate_unit(unit)
    hint = f"the name must end in {' or '.join(FORMATS)}; a kernel file needs no importing"
    raise Diagnostic(f"{unit.path} is not a kind of file that can be imported", hint=hint)


def format_of(path: str) -> Format | None:
    """Return the format that the path's suffix names, or None for the kernel language."""
    return FORMATS.get(os.path.splitext(path)[1].lower())


def is_c(path: str) -> bool:
    return format_of(path) is _C


def _front_end(kind: Format) -> FrontEnd:
    return cast(FrontEnd, import_module(kind.module))
