"""Loads the `Machine` that a target's name or path stands for.

Every command starts here. A built-in machine normally comes from a cache, so the modules that read and expand
ISA files are imported only where they are needed.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from isa.catalog import BUILTIN, builtin_names, builtin_path, releases
from isa.model import Machine
from lang.cache import cached

if TYPE_CHECKING:
    from isa.document import TomlNode

__all__ = ["BUILTIN", "builtin_names", "load_for_assembly", "load_machine", "load_released", "read_document"]


def load_machine(target: str | Path, overrides: Mapping[str, Any] | None = None) -> Machine:
    """Return a target's machine. `overrides` replaces settings by dotted key, as in `{"grid.rows": 2}`."""
    if not overrides and target in builtin_names():
        return _load_builtin(str(target))
    return _build(str(target), overrides or {})


def load_for_assembly(target: str | Path) -> Machine:
    """Return a target's machine with the forms that are `assembly_only`, which a compilation does without."""
    if target in builtin_names():
        return _load_builtin_for_assembly(str(target))
    return _build(str(target), {}, for_assembly=True)


def load_released(target: str, fingerprint: str) -> Machine | None:
    """Return the target as it was in an earlier release, if it had this fingerprint then and has another now.

    The target may be a user's file, which is then read on top of the built-in files of that release.
    """
    from isa import inheritance

    def fingerprint_in(release: str | None) -> str:
        return inheritance.fingerprint(inheritance.merge(inheritance.read_chain(target, release)))

    for release in releases():
        if fingerprint_in(release) == fingerprint != fingerprint_in(None):
            return _build(target, {}, release, for_assembly=True)
    return None


def read_document(target: str) -> TomlNode:
    """Return a target's ISA file, with all that it extends merged in."""
    from isa import inheritance

    return inheritance.merge(inheritance.read_chain(target))


def _build(
    target: str, overrides: Mapping[str, Any], release: str | None = None, for_assembly: bool = False
) -> Machine:
    from isa.machine_builder import build_machine

    return build_machine(target, overrides, release, for_assembly)


@cache
def _load_builtin(name: str) -> Machine:
    """Return a built-in machine from the cache, since expanding it would be a tenth of a compilation."""
    return cached(builtin_path(name), _cache_key(), lambda: _build(name, {}))


@cache
def _load_builtin_for_assembly(name: str) -> Machine:
    def build() -> Machine | None:
        machine = _build(name, {}, for_assembly=True)
        return machine if any(instruction.assembly_only for instruction in machine.instructions) else None

    return cached(builtin_path(name).with_suffix(".assembly"), _cache_key(), build) or _load_builtin(name)


def _cache_key() -> str:
    """Return a text that changes with the built-in files, and with the code that expands and pickles them."""
    stamps = []
    for package in ("isa", "lang"):
        for folder, subfolders, names in os.walk(BUILTIN.parent.parent / package):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            for name in names:
                if name.endswith((".py", ".toml")):
                    status = os.stat(os.path.join(folder, name))
                    stamps.append((name, status.st_mtime_ns, status.st_size))
    # An upgrade of attrs shows in its file's time. Its `__version__` would import importlib.metadata.
    return f"{os.stat(attrs.__file__).st_mtime_ns} {sorted(stamps)}"
