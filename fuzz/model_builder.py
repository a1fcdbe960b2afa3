"""Builds int8 networks layer by layer, and writes them as `.tflite` files.

Whatever a caller leaves out is drawn at random, with scales that keep the results spread over their range.
It shares no code with the importer, whose tests it serves.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite
from attrs import define, field
from numpy.typing import NDArray

Shape = tuple[int, ...]
Pair = tuple[int, int]


@define(eq=False)
class Tensor:
    shape: Shape
    scales: Sequence[float] = ()
    zero: int = 0
    type: str = "INT8"
    data: NDArray[Any] | None = None
    axis: int = 0  # along which the scales lie
    name: str = ""

    @property
    def scale(self) -> float:
        return self.scales[0]


@define
class Layer:
    kind: str
    inputs: Sequence[Tensor | None]
    output: Tensor
    table: str = ""  # of its options, in the schema
    options: Mapping[str, Any] = field(factory=dict)


class ModelBuilder:
    """Each method adds a layer, and returns its output."""

    def __init__(self, seed: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self.inputs: list[Tensor] = []
        self.layers: list[Layer] = []

    def activation(self, shape: Shape, scale: float | None = None, zero: int | None = None) -> Tensor:
        scale = scale or float(self.random.uniform(0.02, 0.08))
        return Tensor(shape, [scale], int(self.random.integers(-128, 60)) if zero is None else zero)

    def input(self, *shape: int, scale: float | None = None, zero: int | None = None) -> Tensor:
        self.inputs.append(self.activation(shape, scale, zero))
        return self.inputs[-1]

    def constant(self, *shape: int) -> Tensor:
        tensor = self.activation(shape)
        tensor.data = self.random.integers(-128, 128, shape, np.int8)
        return tensor

    def layer(
        self, kind: str, inputs: Sequence[Tensor | None], y: Tensor, table: str = "", **options: Any
    ) -> Tensor:
        self.layers.append(Layer(kind, inputs, y, table, options))
        return y

    def parameters(
        self, x: Tensor, y: Tensor, shape: Shape, axis: int, gain: float = 1, per_channel: bool = True
    ) -> list[Tensor]:
        """Return weights whose output channels lie along an axis, and a bias."""
        terms = math.prod(shape) // shape[axis]
        usual = gain * y.scale / x.scale / (100 * math.sqrt(terms))
        scales = (usual * self.random.uniform(0.5, 1.5, shape[axis] if per_channel else 1)).tolist()
        weights = self.random.integers(-127, 128, shape, np.int8)
        bias = (self.random.integers(-2000, 2000, shape[axis]) / gain).astype(np.int32)
        return [
            Tensor(shape, scales, data=weights, axis=axis),
            Tensor(bias.shape, [x.scale * scale for scale in scales], type="INT32", data=bias),
        ]

    def convolution(
        self,
        x: Tensor,
        channels: int,
        window: Pair = (3, 3),
        stride: Pair = (1, 1),
        padding: str = "SAME",
        dilation: Pair = (1, 1),
        activation: str = "NONE",
        depthwise: bool = False,
        groups: int = 1,
        gain: float = 1,
    ) -> Tensor:
        y = self.activation(_windowed(x, channels, window, stride, padding, dilation))
        if activation in ("RELU", "RELU6") and self.random.random() < 0.8:
            y.zero = -128  # as a converter has it
        options = _window_options(stride, padding, activation)
        options |= {"DilationHFactor": dilation[0], "DilationWFactor": dilation[1]}
        if depthwise:
            inputs = [x, *self.parameters(x, y, (1, *window, channels), 3, gain)]
            options["DepthMultiplier"] = channels // x.shape[3]
            return self.layer("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2DOptions", **options)
        inputs = [x, *self.parameters(x, y, (channels, *window, x.shape[3] // groups), 0, gain)]
        return self.layer("CONV_2D", inputs, y, "Conv2DOptions", **options)

    def dense(
        self, x: Tensor, outputs: int, activation: str = "NONE", per_channel: bool = False, bias: bool = True
    ) -> Tensor:
        y = self.activation((math.prod(x.shape[:-1]), outputs))
        weights, offsets = self.parameters(x, y, (outputs, x.shape[-1]), 0, per_channel=per_channel)
        inputs = [x, weights, offsets if bias else None]
        return self.layer("FULLY_CONNECTED", inputs, y, "FullyConnectedOptions", **_fused(activation))

    def pool(
        self,
        kind: str,
        x: Tensor,
        window: Pair,
        stride: Pair,
        padding: str = "VALID",
        activation: str = "NONE",
    ) -> Tensor:
        y = _like(x, _windowed(x, x.shape[3], window, stride, padding, (1, 1)))
        options = _window_options(stride, padding, activation)
        return self.layer(
            kind, [x], y, "Pool2DOptions", FilterHeight=window[0], FilterWidth=window[1], **options
        )

    def binary(self, kind: str, a: Tensor, b: Tensor, activation: str = "NONE") -> Tensor:
        y = self.activation(np.broadcast_shapes(a.shape, b.shape))
        y.scales = [y.scale * (2 if kind == "ADD" else 4)]
        return self.layer(kind, [a, b], y, f"{kind.title()}Options", **_fused(activation))

    def mean(self, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
        y = self.activation(np.zeros(x.shape).sum(tuple(axes), keepdims=keep).shape)
        return self.layer("MEAN", [x, _integers(axes)], y, "ReducerOptions", KeepDims=keep)

    def pad(self, x: Tensor, amounts: Sequence[Pair], value: int | None = None) -> Tensor:
        y = _like(x, np.pad(np.zeros(x.shape), amounts).shape)
        if value is None:
            return self.layer("PAD", [x, _integers(amounts)], y)
        filler = Tensor((1,), x.scales, x.zero, data=np.array([value], np.int8))
        return self.layer("PADV2", [x, _integers(amounts), filler], y)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """Add a concatenation, after a requantisation of each part that needs one."""
        first = parts[0]
        alike = [
            part
            if (part.scale, part.zero) == (first.scale, first.zero)
            else self.layer("QUANTIZE", [part], _like(first, part.shape))
            for part in parts
        ]
        y = _like(first, np.concatenate([np.zeros(part.shape) for part in parts], axis).shape)
        return self.layer("CONCATENATION", alike, y, "ConcatenationOptions", Axis=axis)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return self.layer("RESHAPE", [x, _integers(shape)], _like(x, shape))

    def unary(self, kind: str, x: Tensor) -> Tensor:
        if kind in ("LOGISTIC", "SOFTMAX"):
            y = self.activation(x.shape, 1 / 256, -128)
        else:
            y = _like(x, x.shape) if kind == "RELU6" else self.activation(x.shape)
        if kind == "SOFTMAX":
            return self.layer(kind, [x], y, "SoftmaxOptions", Beta=float(self.random.choice([1, 1, 0.3, 7])))
        return self.layer(kind, [x], y)

    def finish(self, *outputs: Tensor) -> bytes:
        """Return the file of the network that has these outputs."""
        return _Serialiser().model(self.inputs, outputs, self.layers)


def _like(x: Tensor, shape: Shape) -> Tensor:
    return Tensor(shape, x.scales, x.zero)


def _integers(values: Sequence[Any]) -> Tensor:
    data = np.array(values, np.int32)
    return Tensor(data.shape, type="INT32", data=data)


def _fused(activation: str) -> dict[str, Any]:
    return {"FusedActivationFunction": getattr(tflite.ActivationFunctionType, activation)}


def _window_options(stride: Pair, padding: str, activation: str) -> dict[str, Any]:
    return {
        "Padding": getattr(tflite.Padding, padding),
        "StrideH": stride[0],
        "StrideW": stride[1],
        **_fused(activation),
    }


def _windowed(x: Tensor, channels: int, window: Pair, stride: Pair, padding: str, dilation: Pair) -> Shape:
    sizes = []
    for size, taps, step, spacing in zip(x.shape[1:3], window, stride, dilation, strict=True):
        sizes.append(len(range(0, size if padding == "SAME" else size - (taps - 1) * spacing, step)))
    return x.shape[0], *sizes, channels


class _Serialiser:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.buffers = [self.table("Buffer")]  # the first is empty, and stands for no data

    def model(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], layers: Sequence[Layer]) -> bytes:
        used = [*inputs, *(tensor for layer in layers for tensor in (*layer.inputs, layer.output)), *outputs]
        tensors = list(dict.fromkeys(filter(None, used)))
        kinds = list(dict.fromkeys(layer.kind for layer in layers))

        def indices(some: Sequence[Tensor | None]) -> int:
            return self.numbers([tensors.index(tensor) if tensor else -1 for tensor in some], np.int32)

        operators = []
        for layer in layers:
            fields = {"Inputs": indices(layer.inputs), "Outputs": indices([layer.output])}
            if layer.table:
                fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, layer.table)
                fields["BuiltinOptions"] = self.table(layer.table, **layer.options)
            operators.append(self.table("Operator", OpcodeIndex=kinds.index(layer.kind), **fields))
        graph = self.table(
            "SubGraph",
            Tensors=self.tables([self.tensor(tensor, number) for number, tensor in enumerate(tensors)]),
            Inputs=indices(inputs),
            Outputs=indices(outputs),
            Operators=self.tables(operators),
        )
        codes = self.tables([self.operator_code(kind) for kind in kinds])
        model = self.table(
            "Model",
            Version=3,
            OperatorCodes=codes,
            Subgraphs=self.tables([graph]),
            Buffers=self.tables(self.buffers),
        )
        self.builder.Finish(model, b"TFL3")
        return bytes(self.builder.Output())

    def operator_code(self, kind: str) -> int:
        code = getattr(tflite.BuiltinOperator, kind)
        return self.table("OperatorCode", DeprecatedBuiltinCode=min(code, 127), BuiltinCode=code, Version=1)

    def tensor(self, tensor: Tensor, number: int) -> int:
        fields = {"Name": self.builder.CreateString(tensor.name or f"t{number}")}
        if tensor.data is not None:
            fields["Buffer"] = len(self.buffers)
            self.builder.Prep(16, tensor.data.nbytes)
            self.buffers.append(
                self.table("Buffer", Data=self.builder.CreateByteVector(tensor.data.tobytes()))
            )
        if tensor.scales:
            fields["Quantization"] = self.table(
                "QuantizationParameters",
                Scale=self.numbers(tensor.scales, np.float32),
                ZeroPoint=self.numbers([tensor.zero] * len(tensor.scales), np.int64),
                QuantizedDimension=tensor.axis,
            )
        shape = self.numbers(tensor.shape, np.int32)
        return self.table("Tensor", Shape=shape, Type=getattr(tflite.TensorType, tensor.type), **fields)

    def table(self, name: str, **fields: Any) -> int:
        getattr(tflite, f"{name}Start")(self.builder)
        for key, value in fields.items():
            getattr(tflite, f"{name}Add{key}")(self.builder, value)
        return int(getattr(tflite, f"{name}End")(self.builder))

    def numbers(self, values: Sequence[float], dtype: type) -> int:
        return int(self.builder.CreateNumpyVector(np.array(values, dtype)))

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())
