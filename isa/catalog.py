"""The built-in ISA files, as they are today and as they were in earlier releases.

Stored code names its machine by a fingerprint, so a built-in file must stay available in every form that was
ever released. When one changes, its released text goes into that release's folder under `targets/released/`,
where it is never edited. The folders sort from the oldest release to the newest.
"""

from __future__ import annotations

from pathlib import Path

BUILTIN = Path(__file__).with_name("targets")
_RELEASED = BUILTIN / "released"


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.toml"))


def releases() -> list[str]:
    """Return the releases that have files of their own, oldest first."""
    return sorted(path.name for path in _RELEASED.iterdir() if path.is_dir())


def builtin_path(name: str, release: str | None = None) -> Path:
    """Return the file of a built-in target as it was in a release, or by default as it is today."""
    if release is not None:
        # A release keeps only the files that changed before the next, so the others are in a later folder.
        for later in releases():
            path = _RELEASED / later / f"{name}.toml"
            if later >= release and path.exists():
                return path
    return BUILTIN / f"{name}.toml"
