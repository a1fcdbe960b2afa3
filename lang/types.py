"""The types of scalar values, shared by the typed tree, the IR and the elements of arrays.

This is the one place that says how wide a word is: whatever needs a width, a mask or a limit asks a `Type`.
"""

from __future__ import annotations

from enum import Enum
from typing import ClassVar

from attrs import field, frozen

Number = int | float


class Kind(Enum):
    """How a value's bits are read. The letter begins the type's name."""

    SIGNED = "i"
    UNSIGNED = "u"
    FLOAT = "f"
    BOOLEAN = "b"  # a lane of a mask, whose bits are all set or all clear


@frozen(eq=False, repr=False)
class Type:
    """A number of `bits` bits, or `lanes` such numbers packed side by side.

    Types are uniqued, as in LLVM: equal types are one object, so they compare and hash by identity.
    """

    kind: Kind
    bits: int
    lanes: int = 1

    # These follow from the above. They are stored because folding and simulation read them constantly.
    is_float: bool = field(init=False)
    mask: int = field(init=False)  # all the bits of one lane
    min: int = field(init=False)  # the least value of an integer type
    max: int = field(init=False)

    _uniqued: ClassVar[dict[tuple[Kind, int, int], Type]] = {}

    def __new__(cls, kind: Kind, bits: int, lanes: int = 1) -> Type:
        return cls._uniqued.setdefault((kind, bits, lanes), object.__new__(cls))

    def __attrs_post_init__(self) -> None:
        mask = (1 << self.bits) - 1
        least = 0 if self.kind in (Kind.UNSIGNED, Kind.BOOLEAN) else -(1 << (self.bits - 1))
        object.__setattr__(self, "is_float", self.kind is Kind.FLOAT)
        object.__setattr__(self, "mask", mask)
        object.__setattr__(self, "min", least)
        object.__setattr__(self, "max", least + mask)

    def __reduce__(self) -> tuple[type[Type], tuple[Kind, int, int]]:
        """Keep the type unique when it is copied or unpickled."""
        return Type, (self.kind, self.bits, self.lanes)

    def __repr__(self) -> str:
        name = f"{self.kind.value}{self.bits}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    @property
    def width(self) -> int:
        """Return the bits of all the lanes together."""
        return self.bits * self.lanes

    def wrap(self, value: int) -> int:
        """Return the value of this integer type that has the same low bits."""
        return ((value - self.min) & self.mask) + self.min

    def number(self, value: Number) -> Number:
        """Return the value as the Python number that holds one of this type: a float or an int."""
        return float(value) if self.is_float else value


I32 = Type(Kind.SIGNED, 32)
I64 = Type(Kind.SIGNED, 64)
F32 = Type(Kind.FLOAT, 32)


def literal_type(value: Number) -> Type:
    """Return the type of a number that is written without one."""
    return F32 if isinstance(value, float) else I32
