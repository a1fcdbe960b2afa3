"""The data that an exported function brings with it or expects of the linker, for its text and its object."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto

from attrs import frozen

from asm.program import Program, Storage
from lang.middle.opcodes import float_bits
from lang.signature import Role, Symbol


class Linkage(Enum):
    LOCAL = auto()
    WEAK = auto()  # a global of C's, which a definition in another file overrides
    EXTERNAL = auto()  # another file must define it
    NULL = auto()  # its address is 0


@frozen
class StaticData:
    """What one array's label stands for: some elements, and then some bytes of zero."""

    symbol: str
    linkage: Linkage
    section: str = ""  # empty unless this file defines it
    elements: tuple[int, ...] = ()
    element_bytes: int = 1
    zeros: int = 0


def static_data(program: Program) -> dict[str, StaticData]:
    """Return the data by the array's name in the program, in the order in which it is laid out."""
    return dict(_entries(program))


def local_symbol(name: str) -> str:
    """Return a name that is local to the file, and that no register or mnemonic can have."""
    return ".L_" + "".join(c if c.isascii() and (c.isalnum() or c == "_") else f".{ord(c):x}." for c in name)


def _entries(program: Program) -> Iterator[tuple[str, StaticData]]:
    for parameter in program.signature.parameters:
        if parameter.symbol:
            yield parameter.name, _global_of_c(parameter.name, parameter.symbol)
    for array in program.arrays:
        if array.role in (Role.TABLE, Role.LOCAL):
            yield array.name, _own_array(array)


def _global_of_c(name: str, symbol: Symbol) -> StaticData:
    if not symbol.name:
        return StaticData(local_symbol(name), Linkage.NULL)
    if symbol.contents is None:
        return StaticData(symbol.name, Linkage.EXTERNAL)
    data = symbol.contents.rstrip(b"\0")
    return StaticData(
        local_symbol(name) if symbol.is_local else symbol.name,
        Linkage.LOCAL if symbol.is_local else Linkage.WEAK,
        ".data" if data else ".bss",
        tuple(data),
        zeros=len(symbol.contents) - len(data),
    )


def _own_array(array: Storage) -> StaticData:
    symbol, size = local_symbol(array.name), array.element.size
    if array.role is Role.LOCAL:
        return StaticData(symbol, Linkage.LOCAL, ".bss", zeros=array.entries * size)
    numbers = tuple(float_bits(entry) if isinstance(entry, float) else entry for entry in array.data)
    return StaticData(symbol, Linkage.LOCAL, ".rodata", numbers, size)
