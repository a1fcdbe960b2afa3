"""Reads a `.tflite` file into a `Graph`, through the `tflite` package's bindings of the schema.

A flat buffer has no checksum and its bindings check nothing, so everything is copied out here, and any
failure to do so is reported as damage.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from lang.diagnostics import Diagnostic
from lang.model.graph import Graph, Operator, Shape, Tensor, format_shape, layer_error

_IDENTIFIER = b"TFL3"
_LONGEST_NAME = 200  # characters that are kept of a tensor's name
_DTYPES = {"int8": "i1", "uint8": "u1", "int32": "<i4", "int64": "<i8"}

_ACTIVATION = "FusedActivationFunction"
_WINDOW = ("Padding", "StrideH", "StrideW", _ACTIVATION)
_DILATED = (*_WINDOW, "DilationHFactor", "DilationWFactor")
_POOL = ("Pool2DOptions", (*_WINDOW, "FilterHeight", "FilterWidth"))
# For each kind of operator that has options, their table in the schema and the fields that matter.
_OPTIONS = {
    "ADD": ("AddOptions", (_ACTIVATION,)),
    "AVERAGE_POOL_2D": _POOL,
    "CONCATENATION": ("ConcatenationOptions", ("Axis", _ACTIVATION)),
    "CONV_2D": ("Conv2DOptions", _DILATED),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", _DILATED),
    "FULLY_CONNECTED": ("FullyConnectedOptions", (_ACTIVATION, "WeightsFormat")),
    "MAX_POOL_2D": _POOL,
    "MUL": ("MulOptions", (_ACTIVATION,)),
    "SOFTMAX": ("SoftmaxOptions", ("Beta",)),
}
_ENUMERATIONS = {_ACTIVATION: tflite.ActivationFunctionType, "Padding": tflite.Padding}


def read_graph(data: bytes) -> Graph:
    """Return the network in a file's bytes."""
    if data[4:8] != _IDENTIFIER:
        raise Diagnostic(f"this is not a TensorFlow Lite model: {_what_it_is(data)}")
    with _reading("the list of layers"):
        return _Reader(data).graph()


def _what_it_is(data: bytes) -> str:
    if not data:
        return "the file is empty"
    if data.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, which `git lfs pull` replaces with the model"
    if data.startswith((b"PK", b"\x1f\x8b")):
        return "it is an archive, which must be unpacked or converted first"
    return f"it lacks the mark `{_IDENTIFIER.decode()}`"


@contextmanager
def _reading(part: str) -> Iterator[None]:
    """Report what the bindings raise on following an offset out of the file."""
    try:
        yield
    except (struct.error, ValueError, TypeError, IndexError, AttributeError, OverflowError):
        raise Diagnostic(f"the file is truncated or damaged: {part} cannot be read") from None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._model = tflite.Model.GetRootAs(data)
        self._graph = self._model.Subgraphs(_within(0, self._model.SubgraphsLength()))
        self._tensors: dict[int, Tensor] = {}

    def graph(self) -> Graph:
        operators = tuple(self._operator(number) for number in range(self._graph.OperatorsLength()))
        inputs = tuple(map(self._tensor, _numbers(self._graph.InputsAsNumpy())))
        outputs = tuple(map(self._tensor, _numbers(self._graph.OutputsAsNumpy())))
        return Graph(inputs, outputs, operators)

    def _operator(self, number: int) -> Operator:
        with _reading(f"layer {number}"):
            stored = self._graph.Operators(number)
            kind = self._kind(stored.OpcodeIndex())
        with _reading(f"layer {number} ({kind})"):
            try:
                inputs = [self._tensor(k) if k >= 0 else None for k in _numbers(stored.InputsAsNumpy())]
                outputs = [self._tensor(k) for k in _numbers(stored.OutputsAsNumpy())]
            except Diagnostic as problem:
                raise layer_error(number, kind, problem.message, problem.hint) from None
            # An operator with no output, or with several, is refused later by its kind.
            output = outputs[0] if outputs else Tensor("", "int8", ())
            return Operator(number, kind, tuple(inputs), output, _options(stored, kind))

    def _kind(self, index: int) -> str:
        code = self._model.OperatorCodes(_within(index, self._model.OperatorCodesLength()))
        if code.BuiltinCode() == tflite.BuiltinOperator.CUSTOM:
            return f"custom operator {_text(code.CustomCode())}"
        return _member_name(tflite.BuiltinOperator, code.BuiltinCode())

    def _tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            stored = self._graph.Tensors(_within(index, self._graph.TensorsLength()))
            name = _text(stored.Name()) or f"tensor {index}"
            element = _member_name(tflite.TensorType, stored.Type()).lower()
            shape = _numbers(stored.ShapeAsNumpy())
            if any(size < 1 for size in shape):
                hint = "convert the model with a fixed size in every dimension"
                raise Diagnostic(f"`{name}` has the shape {format_shape(shape)}", hint=hint)
            if stored.Sparsity():
                raise Diagnostic(f"`{name}` is stored as a sparse tensor, which is not supported")
            scales = zeros = ()
            if quantisation := stored.Quantization():
                scales = _numbers(quantisation.ScaleAsNumpy())
                zeros = _numbers(quantisation.ZeroPointAsNumpy())
            data = self._elements(stored.Buffer(), name, element, shape)
            self._tensors[index] = Tensor(name, element, shape, scales, zeros, data)
        return self._tensors[index]

    def _elements(self, index: int, name: str, element: str, shape: Shape) -> NDArray[Any] | None:
        """Return a constant's elements. Those of a type that no layer takes are left as bytes."""
        buffer = self._model.Buffers(_within(index, self._model.BuffersLength()))
        if buffer.Offset() > 1:  # the data follows the flat buffer
            raw = np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        elif buffer.DataLength():
            raw = buffer.DataAsNumpy()
        else:
            return None
        if element not in _DTYPES:
            return raw
        dtype = np.dtype(_DTYPES[element])
        if raw.size != math.prod(shape) * dtype.itemsize:
            raise Diagnostic(f"`{name}` is {format_shape(shape)} of {element}, but has {raw.size} bytes")
        return np.frombuffer(raw.tobytes(), dtype).reshape(shape)


def _options(stored: Any, kind: str) -> dict[str, Any]:
    if kind not in _OPTIONS:
        return {}
    table_name, fields = _OPTIONS[kind]
    values = dict.fromkeys(fields, 0)  # as TensorFlow Lite Micro takes them where the table is absent
    if stored.BuiltinOptionsType() == getattr(tflite.BuiltinOptions, table_name):
        options, table = getattr(tflite, table_name)(), stored.BuiltinOptions()
        options.Init(table.Bytes, table.Pos)
        values = {name: getattr(options, name)() for name in fields}
    return {
        name: _member_name(_ENUMERATIONS[name], value) if name in _ENUMERATIONS else value
        for name, value in values.items()
    }


def _member_name(enumeration: type, value: int) -> str:
    names = (name for name, member in vars(enumeration).items() if name.isupper() and member == value)
    return next(names, f"number {value}")


def _numbers(vector: Any) -> tuple[Any, ...]:
    """Return a vector's elements. The bindings give 0 for one that is absent."""
    return tuple(vector.tolist()) if isinstance(vector, np.ndarray) else ()


def _text(raw: bytes | None) -> str:
    """Return a name as one printable line, which is safe in a comment or a message."""
    text = (raw or b"")[:_LONGEST_NAME].decode(errors="replace")
    return "".join(character if character.isprintable() else " " for character in text)


def _within(index: int, length: int) -> int:
    if not 0 <= index < length:
        raise IndexError(index)
    return index
