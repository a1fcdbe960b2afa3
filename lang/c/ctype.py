"""C's types, with typedefs and qualifiers stripped, and the conversions between the arithmetic ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from attrs import define, field, frozen

from lang.diagnostics import Diagnostic, Span
from lang.signature import Element
from lang.types import F32, I32, I64, Kind, Type

if TYPE_CHECKING:
    from lang.c.syntax import Expression


@frozen
class Arithmetic:
    """An integer, an enumeration or `float`."""

    storage: Type
    is_bool: bool = False

    @property
    def size(self) -> int:
        return self.storage.bits // 8

    @property
    def is_float(self) -> bool:
        return self.storage.is_float

    @property
    def is_unsigned(self) -> bool:
        return self.storage.kind is Kind.UNSIGNED

    @property
    def held_as(self) -> Type:
        """Return the type of the kernel language that holds a value's bits."""
        if self.is_float:
            return F32
        return I64 if self.storage.bits > I32.bits else I32

    @property
    def element(self) -> Element:
        """Return the element of an array of this type. Nothing tells `u64` from `i64` in memory."""
        return Element.I64 if self.held_as is I64 else Element.of(self.storage)


@frozen
class Void:
    """No value. As in GNU C, a pointer to it steps by bytes."""

    size: int = 1


@frozen
class Pointer:
    target: CType
    size: int = 4


@frozen
class Array:
    element: CType
    length: int | Expression | None  # an expression for a variable-length array, and None for `[]`


class Field(NamedTuple):
    name: str  # empty for an anonymous struct or union
    type: CType
    offset: int  # in bytes


@define(eq=False)
class Record:
    """A struct or a union. Its fields are filled in after it is made, since they may point to it."""

    name: str
    size: int
    alignment: int
    is_union: bool
    fields: list[Field] = field(factory=list, repr=False)


@frozen
class Unsupported:
    """A type that is refused wherever a value of it is used."""

    construct: str
    hint: str
    size: int = 1

    def refusal(self, span: Span) -> Diagnostic:
        return refusal(self.construct, span, self.hint)


CType = Arithmetic | Void | Pointer | Array | Record | Unsupported


def refusal(construct: str, span: Span | None, hint: str) -> Diagnostic:
    """Return the error for a construct of C that has no translation, with the way round it."""
    return Diagnostic(f"{construct} is not supported", span, hint)


def integer(size: int, *, signed: bool) -> Arithmetic:
    """Return the integer type of this many bytes."""
    return Arithmetic(Type(Kind.SIGNED if signed else Kind.UNSIGNED, 8 * size))


INT = integer(4, signed=True)
BYTE = integer(1, signed=False)
BOOL = Arithmetic(BYTE.storage, is_bool=True)
FLOAT = Arithmetic(F32)


def promoted(own: Arithmetic) -> Arithmetic:
    """Apply the integer promotions."""
    return INT if own.size < INT.size else own


def common_type(left: Arithmetic, right: Arithmetic) -> Arithmetic:
    """Apply the usual arithmetic conversions."""
    return max(promoted(left), promoted(right), key=lambda own: (own.is_float, own.size, own.is_unsigned))


def innermost(own: CType) -> CType:
    """Return the type of the elements of an array of any rank, or else the type itself."""
    while isinstance(own, Array):
        own = own.element
    return own


def lengths(own: CType) -> list[int | Expression | None]:
    """Return the length of each dimension, of which only an array has any."""
    return [own.length, *lengths(own.element)] if isinstance(own, Array) else []


def constant_size(own: CType) -> int | None:
    """Return the size in bytes, unless it is unknown or known only at run time."""
    if not isinstance(own, Array):
        return own.size
    each = constant_size(own.element)
    return own.length * each if isinstance(own.length, int) and each is not None else None


def is_variable(own: CType) -> bool:
    """Return whether the type is, or points to, a variable-length array."""
    if isinstance(own, Pointer):
        return is_variable(own.target)
    if isinstance(own, Array):
        return not isinstance(own.length, int | None) or is_variable(own.element)
    return False
