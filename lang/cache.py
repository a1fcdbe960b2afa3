"""Caches what is slow to make from kc's own files, beside its bytecode and trusted as far as that is."""

from __future__ import annotations

import hashlib
import io
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from lang.diagnostics import Diagnostic
from lang.files import write_whole

T = TypeVar("T")


def cached(
    origin: Path,
    key: str,
    make: Callable[[], T],
    dump: Callable[[T, IO[bytes]], object] = pickle.dump,
    load: Callable[[IO[bytes]], T] = pickle.load,
) -> T:
    """Return the value made from the file `origin`. `key` must change whenever the value would."""
    path = origin.with_name("__pycache__") / f"{origin.name}.pickle"
    stamp = hashlib.sha256(f"{key}{sys.version}".encode()).digest()
    with suppress(Exception), path.open("rb") as file:  # a missing or damaged cache is made again
        if file.read(len(stamp)) == stamp:
            return load(file)
    content = io.BytesIO()
    dump(make(), content)
    with suppress(OSError, Diagnostic):  # as is one that cannot be written
        path.parent.mkdir(exist_ok=True)
        write_whole(path, stamp + content.getvalue())
    return load(io.BytesIO(content.getvalue()))  # so that even sets are in the same order on every run
