"""The first contents of globals and constant tables, laid out as C lays them out."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

from attrs import frozen

from lang.c import ctype, syntax
from lang.c.translate.regions import Pointer, Region
from lang.c.tree import Const, Expr
from lang.types import Number

FORMATS = {"i8": "b", "u8": "B", "i16": "h", "u16": "H", "i32": "i", "u32": "I", "i64": "q", "f32": "f"}


@frozen
class Image:
    """An object's bytes, and the pointers among them by offset."""

    data: bytes
    pointers: dict[int, Pointer]

    def entries(self, region: Region) -> tuple[Number, ...]:
        """Return the numbers of a region, in row-major order."""
        unpack = struct.Struct("<" + FORMATS[region.scalar.element.value]).unpack_from
        return tuple(unpack(self.data, position)[0] for position in positions(region))


def positions(region: Region) -> list[int]:
    """Return where each of a region's elements lies in its object, whose size is constant."""
    count = math.prod(int(size.value) if isinstance(size, Const) else 0 for size in region.dimensions)
    size = ctype.constant_size(region.type) or 0
    starts = [0]
    if region.parent:
        starts = [start + region.offset - region.parent.offset for start in positions(region.parent)]
    return [start + size * index for start in starts for index in range(count)]


def image_of(
    variable: syntax.Variable, evaluate: Callable[[syntax.Initial], Expr | Pointer | None]
) -> Image | None:
    """Return what a variable's initialiser gives it, or None if any of that is not a constant."""
    data = bytearray(ctype.constant_size(variable.type) or 0)
    pointers = {}
    for part in variable.initialiser or ():
        if isinstance(part.type, ctype.Unsupported):
            continue  # it is refused where it is read
        value = evaluate(part)
        if isinstance(value, Const) and isinstance(part.type, ctype.Arithmetic):
            data[part.offset : part.offset + part.type.size] = _packed(value.value, part.type)
        elif isinstance(value, Pointer) and isinstance(part.type, ctype.Pointer):
            if value.offset.constant is None or not isinstance(value.selector, Const):
                return None
            if value.regions:
                pointers[part.offset] = value
        else:
            return None
    return Image(bytes(data), pointers)


def _packed(value: Number, own: ctype.Arithmetic) -> bytes:
    if own.is_float:
        return struct.pack("<f", value)
    return (int(value) & own.storage.mask).to_bytes(own.size, "little")
