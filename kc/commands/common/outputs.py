"""Checks the paths that a command is to write, and writes a folder of files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from kc.commands import UsageError
from lang.diagnostics import Diagnostic
from lang.files import write_together


def check_outputs(inputs: Sequence[str | None], *outputs: str | None) -> None:
    """Refuse to write over a file that is read, or to write one file twice."""
    taken = {os.path.realpath(path): "is also an input" for path in inputs if path and os.path.isfile(path)}
    for path in outputs:
        if path == "-":
            raise UsageError("an output is a file, so `-` is not taken; /dev/stdout is standard output")
        # A device or a pipe may be named more than once.
        if path and (os.path.isfile(path) or not os.path.exists(path)):
            real = os.path.realpath(path)
            if real in taken:
                raise UsageError(f"the output {path} {taken[real]}")
            taken[real] = "is named twice"


def write_folder(folder: str, contents: Mapping[str, str | bytes], inputs: Sequence[str | None]) -> None:
    """Write files by name into a folder, which is made if need be, and print their paths."""
    files = {str(Path(folder, name)): content for name, content in contents.items()}
    check_outputs(inputs, *files)
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise Diagnostic(f"cannot make the folder {folder}: {problem.strerror}") from None
    write_together(files)
    print("\n".join(files))
