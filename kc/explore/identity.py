"""What tells one compiler from another, so that a sweep never shows the figures of an earlier one.

The version number is not enough: it stays the same while the source is edited or a library is upgraded.
"""

from __future__ import annotations

import hashlib
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from kc.packages import PACKAGES

_SOURCE_SUFFIXES = (".py", ".pxd", ".lark", ".k")  # ISA files have fingerprints of their own
_LIBRARIES = ("networkx", "numpy", "python-sat")  # those that can steer a search, or change its data


@cache
def source_digest() -> str:
    """Return a hash of kc's source that is the same wherever it is installed."""
    root = Path(__file__).parents[2]
    sources = {}
    for package in (*PACKAGES, "kc"):
        for path in (root / package).rglob("*"):
            if path.suffix in _SOURCE_SUFFIXES and path.is_file():
                sources[path.relative_to(root).as_posix()] = path.read_text(encoding="utf-8")
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


@cache
def library_versions() -> tuple[str, ...]:
    """Return the versions of Python and of the libraries on which figures depend."""
    return (sys.version, *map(metadata.version, _LIBRARIES))
