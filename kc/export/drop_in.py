"""What makes a function that came from C a replacement for the original."""

from __future__ import annotations

from attrs import evolve

from isa.model import ARRAY_ALIGNMENT, Machine
from lang.translation import Unit
from lang.typed import CFunction


def linked_unit(unit: Unit, machine: Machine, align: int | None = None) -> Unit:
    """Return the unit as a C program will call it, which promises no alignment unless `align` does."""
    # Arrays are seldom aligned to a long vector, and a machine that has those can load them from anywhere.
    preferred = ARRAY_ALIGNMENT if machine.alignment == ARRAY_ALIGNMENT else 1
    promised = min(align or 1, machine.alignment)
    choices = evolve(
        unit.c,
        is_linked=True,
        signed_char=machine.convention.signed_char,
        short_enums=machine.convention.short_enums,
        alignment=promised,
        preferred_alignment=preferred,
    )
    return evolve(unit, c=choices)


def drop_in_header(name: str, function: CFunction, alignment: int, no_alias: bool) -> dict[str, str]:
    """Return the header's text by its file name. It states what the flags have promised."""
    promises = []
    if alignment > 1:
        promises.append(f"/* Arrays must start on {alignment}-byte boundaries. */")
    if no_alias:
        promises.append("/* An array that is written must not overlap any other. */")
    lines = [
        *("/* Written by kc. */", f"#ifndef KC_{name}_H", f"#define KC_{name}_H", ""),
        *("#ifdef __cplusplus", 'extern "C" {', "#endif", ""),
        *promises,
        function.prototype,
        *("", "#ifdef __cplusplus", "}", "#endif", "", "#endif", ""),
    ]
    return {f"{name}.h": "\n".join(lines)}
