"""Writes a network's calls as a kernel in the kernel language, with its tables as NumPy files."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lang.layers import Site
from lang.limits import MAX_ELEMENTS
from lang.model.calls import Argument, Call, Setting, Stretch, Table
from lang.model.graph import Graph, Operator, Shape, Tensor, format_shape
from lang.model.layouts import Layout, Layouts
from lang.model.memory import MemoryPlan, Parameter
from lang.model.rolling import Run
from lang.typed import bracketed

LIBRARY = "layers.k"
_ELEMENTS = {"int8": "i8", "uint8": "u8", "int32": "i32"}
_INDICES = "ijklmn"
_REPEAT = "block"  # the index of a loop over layers of one shape
_COMMENT_COLUMN = 60


class SourceWriter:
    """Holds the text of one kernel, its tables' files, and which layers each call and table belongs to."""

    def __init__(self, name: str, graph: Graph, layouts: Layouts, memory: MemoryPlan) -> None:
        self._name = name
        self._operators = {operator.number: operator for operator in graph.operators}  # without the copies
        self._layouts = layouts
        self._memory = memory
        self._lines: list[str] = []
        self._depth = 0
        self._tables: list[tuple[str, tuple[int, ...]]] = []  # each declaration, with its layers
        self._described: tuple[int, ...] = ()  # the layers that the last comment was about
        self.files: dict[str, bytes] = {}
        self.sites: list[Site] = []

    def write(self, runs: Sequence[Run]) -> str:
        """Return the text of the kernel that makes these calls."""
        self._line(f"# An int8 neural network. {LIBRARY} says what each layer's arguments mean.")
        self._line(f'import "{LIBRARY}"')
        self._line("")
        parameters = self._memory.parameters
        self._open(f"kernel {self._name}({', '.join(map(_declaration, parameters))})")
        for buffer in self._memory.buffers:
            self._line(f"var {buffer.name}: i8[{buffer.size}]")
        self._copy_parameters([each for each in parameters if not each.is_output])
        for run in runs:
            self._run(run)
        self._copy_parameters([each for each in parameters if each.is_output])
        self._close(1)
        self._line("")
        for declaration, layers in self._tables:
            self.sites.append(Site(len(self._lines) + 1, layers))
            self._line(declaration)
        return "\n".join(self._lines).rstrip() + "\n"

    def _line(self, text: str, comment: str = "") -> None:
        text = ("  " * self._depth + text).rstrip()
        self._lines.append(f"{text:<{_COMMENT_COLUMN}}  # {comment}" if comment else text)

    def _open(self, header: str) -> None:
        self._line(f"{header} {{")
        self._depth += 1

    def _open_loops(self, counts: Shape) -> list[str | None]:
        """Open a loop for each count above one. Return the index of each, or None where there is no loop."""
        indices: list[str | None] = []
        for index, count in zip(_INDICES, counts, strict=False):
            indices.append(index if count > 1 else None)
            if count > 1:
                self._open(f"for {index} in 0..{count}")
        return indices

    def _close(self, blocks: int) -> None:
        for _ in range(blocks):
            self._depth -= 1
            self._line("}")

    def _copy_parameters(self, parameters: Sequence[Parameter]) -> None:
        """Write the loops that copy inputs into their buffers, or outputs out of them."""
        for parameter in parameters:
            if parameter.is_direct:
                continue
            tensor, layout = parameter.tensor, self._layouts[parameter.tensor]
            home = self._memory.homes[tensor]
            array = self._constant([home], "constant", ()) if isinstance(home, Tensor) else home.name
            self._line("")
            indices, subscripts, strides = self._open_copy(layout, parameter.is_output)
            outer = parameter.name + bracketed(subscripts)
            inner = f"{array}[{_offset(layout.origin, strides, indices)}]"
            if parameter.is_output:
                self._line(f"{outer} = {inner}" + (" + 128" if tensor.type == "uint8" else ""))
            else:
                self._line(f"{inner} = {outer}" + (" - 128" if tensor.type == "uint8" else ""))
            self._close(len(indices) - indices.count(None))

    def _open_copy(self, layout: Layout, is_output: bool) -> tuple[list[str | None], list[str], Shape]:
        """Open loops over a parameter. Return their indices, its subscripts, and their steps in a buffer."""
        shape = layout.shape
        # Stores with a quotient for a subscript would seem to depend on each other.
        if is_output or len(shape) < 2 or 1 in shape[-2:]:
            indices = self._open_loops(shape)
            return indices, [index or "0" for index in indices or [None]], layout.strides
        # An image has too few channels for a loop of their own, so one loop runs along a whole row.
        *outer, columns, channels = shape
        indices = self._open_loops((*outer, columns * channels))
        *subscripts, along = (index or "0" for index in indices)
        column = f"{along} / {channels}"
        return indices, [*subscripts, column, f"{along} - {column} * {channels}"], (*layout.strides[:-2], 1)

    def _run(self, run: Run) -> None:
        if run.repeats > 1:
            self._line("")
            self._open(f"for {_REPEAT} in 0..{run.repeats}")
        for calls in run.columns:
            self._call(calls)
        if run.repeats > 1:
            self._close(1)

    def _call(self, calls: Sequence[Call]) -> None:
        """Write one call, which stands for these: one for each iteration of the loop that it is in."""
        first = calls[0]
        layers = tuple(call.operator.number for call in calls)
        if layers != self._described:
            self._describe(layers)
        indices = self._open_loops(first.counts)
        self.sites.append(Site(len(self._lines) + 1, layers))
        self._line(f"{first.helper}(")
        for line in first.lines:
            words = [
                self._argument([call.arguments[name] for call in calls], name, layers, indices)
                for name in line
            ]
            self._line(f"  {', '.join(words)},", ", ".join(line))
        self._line(")")
        self._close(len(indices) - indices.count(None))

    def _describe(self, layers: tuple[int, ...]) -> None:
        self._described = layers
        if not self._lines[-1].endswith("{"):
            self._line("")
        numbers = list(dict.fromkeys(layers))
        title = f"Layer{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"
        self._line(f"# {title}: {_summary(self._operators[layers[0]])}")

    def _argument(
        self, values: Sequence[Argument], name: str, layers: tuple[int, ...], indices: Sequence[str | None]
    ) -> str:
        """Return the text of an argument that takes these values in turn."""
        first = values[0]
        if isinstance(first, Stretch):
            homes = [self._memory.homes[each.tensor] for each in values if isinstance(each, Stretch)]
            constants = [home for home in homes if isinstance(home, Tensor)]
            array = self._constant(constants, name, layers) if constants else homes[0].name
            start = _offset(first.start, first.steps, indices)
            return array if start == "0" else f"{array}[{start}..{homes[0].size}]"
        if isinstance(first, Table):
            return self._table([each.data for each in values if isinstance(each, Table)], name, layers)
        if isinstance(first, Setting):
            numbers = [np.array(each.value, np.int32) for each in values if isinstance(each, Setting)]
            return str(first.value) if len(set(values)) == 1 else self._table(numbers, name, layers)
        return str(first)

    def _constant(self, tensors: Sequence[Tensor], stem: str, layers: tuple[int, ...]) -> str:
        """Return the text for constants that take the place of activations, and so are flat `int8`."""
        rows = []
        for tensor in tensors:
            assert tensor.data is not None
            flat = tensor.data.ravel()
            rows.append((flat ^ 0x80).view(np.int8) if tensor.type == "uint8" else flat)
        return self._table(rows, stem, layers)

    def _table(self, rows: Sequence[NDArray[Any]], stem: str, layers: tuple[int, ...]) -> str:
        """Declare a table that holds an array for each iteration, and return the text for the current one."""
        data = np.stack(rows) if len(rows) > 1 else rows[0]
        if data.size > MAX_ELEMENTS:
            cause = f"the layers of its shape have {data.size:,} {stem}, and the limit is {MAX_ELEMENTS:,}"
            raise self._operators[layers[0]].error(cause)
        name = stem = (f"L{layers[0]}_{stem}" if layers else f"L_{stem}").upper()
        copies = 1
        while f"{self._name}.{name}.npy" in self.files:
            copies += 1
            name = f"{stem}_{copies}"
        path = f"{self._name}.{name}.npy"
        saved = io.BytesIO()
        np.save(saved, np.ascontiguousarray(data))
        self.files[path] = saved.getvalue()
        declaration = f'const {name}: {_ELEMENTS[data.dtype.name]}{bracketed(data.shape)} = file("{path}")'
        self._tables.append((declaration, layers))
        return f"{name}[{_REPEAT}]" if len(rows) > 1 else name


def _declaration(parameter: Parameter) -> str:
    tensor = parameter.tensor
    role = "out " if parameter.is_output else ""
    return f"{role}{parameter.name}: {_ELEMENTS[tensor.type]}{bracketed(tensor.shape or (1,))}"


def _summary(operator: Operator) -> str:
    return (
        f"{operator.kind}, {format_shape(operator.input(0).shape)} to {format_shape(operator.output.shape)}"
    )


def _offset(start: int, strides: Shape, indices: Sequence[str | None]) -> str:
    """Return the text of a position that moves with the indices of some loops."""
    terms = [str(start)] if start else []
    for stride, index in zip(strides, indices, strict=False):
        if index and stride:
            terms.append(index if stride == 1 else f"{stride} * {index}")
    return " + ".join(terms) or "0"
