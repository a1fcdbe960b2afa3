"""A network as a list of calls of the helpers in `layers.k`, before its activations are given memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from attrs import field, frozen
from numpy.typing import NDArray

from lang.model.graph import Operator, Shape, Tensor


@frozen
class Setting:
    """A number that is no part of a layer's shape, such as a zero point. Shared code looks it up."""

    value: int


@frozen(eq=False)
class Table:
    """A constant array."""

    data: NDArray[Any] = field(repr=False)


@frozen
class Stretch:
    """A tensor's storage from some element on. The start moves by `steps` in the loops around the call."""

    tensor: Tensor
    start: int = 0
    steps: Shape = ()


Argument = int | Setting | Table | Stretch
Line = Mapping[str, Argument]  # the arguments that are written on one line, by their parameters' names


@frozen(eq=False)
class Call:
    """A call of a helper, perhaps within loops for the dimensions that the helper has none for."""

    operator: Operator
    helper: str
    lines: tuple[Line, ...]
    counts: Shape = ()  # of the loops around it
    products: int = 0  # of a weight and an activation, in all those loops

    @property
    def arguments(self) -> dict[str, Argument]:
        return {name: argument for line in self.lines for name, argument in line.items()}

    def tensors(self) -> Iterator[Tensor]:
        """Yield the tensors whose storage it reads or writes."""
        for argument in self.arguments.values():
            if isinstance(argument, Stretch):
                yield argument.tensor
