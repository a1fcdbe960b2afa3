"""Chooses how each activation lies in its storage.

A convolution's input is kept with a margin around it, which holds the zero point. The layer before writes
straight into the interior, so no window needs a test or a copy. One gap between two rows serves as the right
margin of the first and the left margin of the second.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from attrs import evolve, frozen

from lang.model.graph import Graph, Operator, Shape, Tensor
from lang.model.windows import CONVOLUTIONS, window_axes

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
COPY = "COPY"  # the kind of an operator that only changes a tensor's layout
_NEED_DENSE = (*RESHAPES, "FULLY_CONNECTED", "SOFTMAX")


class Margins(NamedTuple):
    """The rows and columns around an image."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


NO_MARGINS = Margins()


@frozen
class Layout:
    """Where a tensor's elements are: the first at `origin`, and the others `strides` apart."""

    shape: Shape
    strides: Shape
    origin: int
    size: int  # of the storage, margins included


def layout_of(shape: Shape, margins: Margins = NO_MARGINS) -> Layout:
    """Return the row-major layout of a tensor. Only a batch of images can have margins."""
    if margins == NO_MARGINS:
        strides: list[int] = []
        size = 1
        for extent in reversed(shape):
            strides.insert(0, size)
            size *= extent
        return Layout(shape, tuple(strides), 0, size)
    batch, height, width, channels = shape
    row = (width + max(margins.left, margins.right)) * channels
    origin = margins.top * row + margins.left * channels
    image = origin + (height - 1 + margins.bottom) * row + (width + margins.right) * channels
    return Layout(shape, (image, row, channels, 1), origin, batch * image)


def needed_margins(operator: Operator) -> Margins:
    """Return the margins that an operator reads around its first input."""
    if operator.kind not in CONVOLUTIONS:
        return NO_MARGINS
    down, across = window_axes(operator)
    return Margins(down.before, down.after, across.before, across.after)


def insert_copies(graph: Graph) -> Graph:
    """Give a convolution a copy of its input, where that needs margins but cannot have them."""
    dense = _dense_tensors(graph)
    operators = []
    for operator in graph.operators:
        source = operator.input(0)
        if needed_margins(operator) != NO_MARGINS and (source in dense or source.data is not None):
            copy = evolve(source, data=None)
            operators.append(Operator(operator.number, COPY, (source,), copy))
            operator = evolve(operator, inputs=(copy, *operator.inputs[1:]))
        operators.append(operator)
    return evolve(graph, operators=tuple(operators))


class Layouts:
    """The layout of every tensor of a graph that has been through `insert_copies`."""

    def __init__(self, graph: Graph) -> None:
        self._margins: dict[Tensor, Margins] = defaultdict(Margins)
        for operator in graph.operators:
            source = operator.input(0)
            self._margins[source] = _widest([self._margins[source], needed_margins(operator)])
        # Layers of one shape can share code only if their outputs lie alike.
        dense = _dense_tensors(graph)
        alike: dict[Hashable, list[Tensor]] = defaultdict(list)
        for operator in graph.operators:
            if operator.output not in dense:
                shapes = tuple(tensor.shape for tensor in (*operator.inputs, operator.output) if tensor)
                alike[operator.kind, shapes].append(operator.output)
        for tensors in alike.values():
            self._margins.update(dict.fromkeys(tensors, _widest(self._margins[each] for each in tensors)))

    def __getitem__(self, tensor: Tensor) -> Layout:
        return layout_of(tensor.shape, self._margins[tensor])


def _dense_tensors(graph: Graph) -> set[Tensor]:
    """Return the tensors that some operator takes as one unbroken run."""
    dense = set()
    for operator in graph.operators:
        if operator.kind in _NEED_DENSE:
            dense |= {operator.input(0), operator.output}
    return dense


def _widest(margins: Iterable[Margins]) -> Margins:
    return Margins(*map(max, zip(*margins, strict=True)))
