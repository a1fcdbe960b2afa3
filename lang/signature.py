"""What a kernel takes and gives: the part of its source that travels with its assembly."""

from __future__ import annotations

from enum import Enum

from attrs import frozen

# Inputs or outputs by name, with each array as a flat list in row-major order.
Values = dict[str, int | float | list[int | float]]


class Element(Enum):
    I8 = "i8"
    U8 = "u8"
    I16 = "i16"
    U16 = "u16"
    I32 = "i32"
    F32 = "f32"

    @property
    def size(self) -> int:
        """In bytes."""
        return int(self.value[1:]) // 8

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        bits = 8 * self.size
        return (0, 2**bits - 1) if self.value[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


class Role(Enum):
    IN = "in"
    OUT = "out"
    INOUT = "inout"
    SCRATCH = "scratch"
    TABLE = "table"
    LOCAL = "local"

    @property
    def writable(self) -> bool:
        return self not in (Role.IN, Role.TABLE)


@frozen
class Parameter:
    name: str
    element: Element
    role: Role = Role.IN
    sizes: tuple[str, ...] = ()  # kernel-language expressions of earlier scalars; none for a scalar


@frozen
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    returns: Element | None = None
