"""A neural network as its file describes it: tensors, and the operators between them in running order."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen
from numpy.typing import NDArray

from lang.diagnostics import Diagnostic

Shape = tuple[int, ...]


@frozen(eq=False)
class Tensor:
    """An activation or a constant. An element `q` stands for the real number `scale * (q - zero)`."""

    name: str
    type: str  # as the schema spells it, in lower case: `int8`, `float32`
    shape: Shape
    scales: tuple[float, ...] = ()  # one, or one for each output channel
    zeros: tuple[int, ...] = ()
    data: NDArray[Any] | None = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero(self) -> int:
        """Return the zero point. A `uint8` tensor is held as `int8`, with 128 taken off each element."""
        zero = self.zeros[0] if self.zeros else 0
        return zero - 128 if self.type == "uint8" else zero


@frozen(eq=False)
class Operator:
    """One layer of the network."""

    number: int  # its position in the file, from 0
    kind: str  # as the schema spells it: `CONV_2D`
    inputs: tuple[Tensor | None, ...]  # None stands for one that is left out
    output: Tensor
    options: Mapping[str, Any] = field(factory=dict)  # by their names in the schema's reader

    def input(self, position: int) -> Tensor:
        """Return an input that the operator cannot do without."""
        tensor = self.optional_input(position)
        if tensor is None:
            raise self.error(f"it lacks input {position}")
        return tensor

    def optional_input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def constant(self, position: int, what: str, *types: str) -> NDArray[Any]:
        """Return the elements of an input that must be a constant of one of these types."""
        tensor = self.input(position)
        if tensor.data is None:
            raise self.error(f"its {what} must be constant, but `{tensor.name}` is computed")
        if tensor.type not in types:
            raise self.error(f"its {what} must be {' or '.join(types)}, not {tensor.type}")
        return tensor.data

    def require_output_shape(self, shape: Shape) -> None:
        """Refuse an output whose declared shape is not the one that the inputs give."""
        if self.output.shape != shape:
            declared = format_shape(self.output.shape)
            raise self.error(f"its inputs give an output of {format_shape(shape)}, but it has {declared}")

    def error(self, cause: str, hint: str | None = None) -> Diagnostic:
        return layer_error(self.number, self.kind, cause, hint)


@frozen
class Graph:
    """A whole network."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]


def layer_error(number: int, kind: str, cause: str, hint: str | None = None) -> Diagnostic:
    """Return an error that names a layer."""
    return Diagnostic(f"layer {number} ({kind}): {cause}", hint=hint)


def format_shape(shape: Shape) -> str:
    """Return a shape as in `1x25x5x64`."""
    return "x".join(map(str, shape)) or "a scalar"
