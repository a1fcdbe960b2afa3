"""What a front end is given, and what it offers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from attrs import field, frozen

from lang import typed
from lang.files import NamedFile


@frozen
class CChoices:
    """What the flags say about how to read C."""

    sources: tuple[str, ...] = ()  # the paths of further source files
    include: tuple[str, ...] = ()  # from `-I`
    extents: tuple[tuple[str, str], ...] = ()  # from `--extent`
    double_as_float: bool = False
    no_alias: bool = False
    is_linked: bool = False  # a C program is to call it, so its data lies where and how that program has it
    signed_char: bool = True
    short_enums: bool = False
    alignment: int = 1  # the bytes that such a program promises of its arrays
    preferred_alignment: int = 1  # what the target is faster with, and so is worth a test on entry


@frozen
class Unit:
    """A user's file, with the choices that say which kernel it stands for."""

    path: str
    data: bytes = field(repr=False)
    defines: Mapping[str, str] = field(factory=dict)  # from `-D`
    kernel: str | None = None  # from `--kernel`
    # What the file names, if that was read before: with the `files` of its kernel, a unit needs no disk.
    files: Mapping[str, NamedFile] = field(factory=dict, repr=False)
    c: CChoices = field(factory=CChoices)


class FrontEnd(Protocol):
    """A module that reads one kind of file. Both functions raise a `Diagnostic` for a mistake in it."""

    def check_unit(self, unit: Unit) -> typed.Kernel:
        """Return the unit's kernel."""

    def translate_unit(self, unit: Unit) -> Mapping[str, str | bytes]:
        """Return the kernel as a `.k` file, followed by the files that it names, each by its bare name."""
