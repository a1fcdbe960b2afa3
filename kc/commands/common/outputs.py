"""Checks the paths that a command is to write, before any work is done."""

from __future__ import annotations

import os
from collections.abc import Sequence

from kc.commands import UsageError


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
