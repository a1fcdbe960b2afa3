"""What a kernel takes and gives: the part of its source that travels with its assembly."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from attrs import field, frozen

from lang.diagnostics import Span
from lang.types import I32, Kind, Number, Type

# Inputs or outputs by name, with each array as a flat list in row-major order.
Values = dict[str, int | float | list[int | float]]


class Element(Enum):
    """A type that an array's elements may have, by its name in the language."""

    I8 = "i8"
    U8 = "u8"
    I16 = "i16"
    U16 = "u16"
    I32 = "i32"
    U32 = "u32"
    I64 = "i64"
    F32 = "f32"

    def __init__(self, name: str) -> None:
        self.storage = Type(Kind(name[0]), int(name[1:]))  # as it lies in memory
        # A load widens a narrow integer to a word, as C's integer promotion does. A `u32` keeps its bits.
        fits_word = self.storage.bits <= I32.bits and not self.storage.is_float
        self.promoted = I32 if fits_word else self.storage

    @classmethod
    def of(cls, storage: Type) -> Element:
        """Return the element that holds all of a value of this type."""
        return cls(str(storage))

    @property
    def is_narrow(self) -> bool:
        """Return whether a store keeps only part of a value."""
        return self.storage.bits < self.promoted.bits

    @property
    def is_scalar(self) -> bool:
        """Return whether a variable, a scalar parameter or a result may have this type too."""
        return self.storage is self.promoted

    @property
    def moved_as(self) -> Element:
        """Return the element that loads and stores name. To compiled code, a `u32` is an `i32`."""
        return Element.I32 if self is Element.U32 else self

    @property
    def size(self) -> int:
        """Return the size in bytes."""
        return self.storage.bits // 8

    @property
    def limits(self) -> tuple[int, int]:
        """Return the least and greatest value of an integer element."""
        return self.storage.min, self.storage.max


class Entries(list[Number]):
    """An array's numbers, which remember how their file nested them, so that outputs can be nested alike."""

    shape: tuple[int, ...]


class Part(NamedTuple):
    """One share of an array that is spread over banks: the element at `first`, and every `ways` after it."""

    whole: str
    first: int
    ways: int

    @property
    def positions(self) -> slice:
        return slice(self.first, None, self.ways)

    def length(self, total: int) -> int:
        """Return how many elements it holds, of an array that has this many."""
        return len(range(total)[self.positions])


class Role(Enum):
    """What an array is for, which says who gives it its contents and who reads them."""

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
class Symbol:
    """How a linked function finds an array that its caller does not pass."""

    name: str  # the linker's, or empty for an array that starts at address zero
    contents: bytes | None = field(default=None, repr=False)  # if the function's file is to define it
    is_local: bool = False


@frozen
class Parameter:
    """A scalar or an array that the caller passes."""

    name: str
    element: Element
    role: Role = Role.IN
    sizes: tuple[str, ...] = ()  # kernel-language expressions of earlier scalars; none for a scalar
    # The rest is for C.
    is_open: bool = False  # the data gives the first size; the one above is only the usual one
    is_lone: bool = False  # an array of one element, which files show as a number
    declared: Type | None = None  # the type of its numbers in files, where that is not the element's
    default: tuple[Number, ...] | None = None  # the first of its numbers if it is left out, and then zeros
    symbol: Symbol | None = None

    @property
    def written_as(self) -> Type:
        """Return the type of its numbers in input and output files."""
        return self.declared or self.element.storage

    def held(self, number: Number) -> Number:
        """Return a number from a file as the kernel holds it."""
        return self.element.storage.wrap(int(number)) if self.declared else number


@frozen
class Promise:
    """A condition on the scalar parameters that every call must meet, which comes from an `assume`."""

    condition: str  # a kernel-language expression
    origin: str = ""  # the file and line of the `assume`, as in `fir.k:3`
    span: Span | None = field(default=None, eq=False, repr=False)  # in the source, or in the assembly


@frozen
class Signature:
    """A kernel's name, parameters and result, and what its callers promise."""

    name: str
    parameters: tuple[Parameter, ...]
    returns: Element | None = None
    promises: tuple[Promise, ...] = ()
    # The bytes of alignment of every array, beyond that of its elements. None is the machine's own.
    alignment: int | None = None
    takes_c_data: bool = False  # structs are objects, and an array may be nested in any way
    ignored: tuple[str, ...] = ()  # what a C function's inputs may hold, though it makes no use of them
    declared_result: Type | None = None  # as in `Parameter.declared`

    @property
    def passed(self) -> tuple[Parameter, ...]:
        """Return the parameters that a caller passes, which leaves out those that a linker finds."""
        return tuple(parameter for parameter in self.parameters if not parameter.symbol)

    @property
    def at_address_zero(self) -> list[str]:
        """Return the arrays whose subscripts stand for addresses."""
        return [each.name for each in self.parameters if each.symbol and not each.symbol.name]
