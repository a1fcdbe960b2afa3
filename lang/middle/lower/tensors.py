"""Vectors and matrices that have not been computed yet.

Their scalar parts have been, so a tensor stays good for as long as nothing stores to an array that it reads.
"""

from __future__ import annotations

from collections.abc import Iterator

from attrs import frozen

from lang.diagnostics import Span
from lang.middle.ir import Operand
from lang.middle.lower.emitter import SubArray
from lang.typed import ValueType


@frozen(eq=False)
class Window:
    """The elements of `row` from `starts` on, as they lie in memory."""

    row: SubArray
    starts: tuple[Operand, ...]
    type: ValueType
    span: Span
    used: tuple[Operand, ...] | None = None  # its sizes at run time, where those of its type only bound them
    pitch: Operand | None = None  # the elements from one row to the next, unless that is the array's width


@frozen(eq=False)
class Splat:
    """One scalar in every element."""

    value: Operand
    type: ValueType
    span: Span


@frozen(eq=False)
class Elementwise:
    """An operator or scalar built-in on each element."""

    name: str
    args: tuple[Tensor, ...]
    type: ValueType
    span: Span


@frozen(eq=False)
class Conditional:
    """One of two tensors. Only the side that the scalar condition picks may be read."""

    condition: Operand
    args: tuple[Tensor, Tensor]
    type: ValueType
    span: Span


@frozen(eq=False)
class Product:
    """A matrix by a vector, a vector by a matrix, or the outer product of two vectors."""

    args: tuple[Tensor, Tensor]
    type: ValueType
    span: Span


Tensor = Window | Splat | Elementwise | Conditional | Product


def subtensors(tensor: Tensor, aligned: bool = True) -> Iterator[tuple[Tensor, bool]]:
    """Yield the tensor and its parts, each with whether element k of the whole reads only its own k."""
    yield tensor, aligned
    if not isinstance(tensor, Window | Splat):
        for arg in tensor.args:
            yield from subtensors(arg, aligned and not isinstance(tensor, Product))
