"""Translates the layers that have weights: convolutions and fully connected layers.

Weights are repacked with the output channel last, so that neighbouring outputs read neighbouring weights.
`sum((x - zero) * w)` is `sum(x * w) - zero * sum(w)`, and the second term goes into the bias.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lang.model.calls import Call, Line, Stretch, Table
from lang.model.fixed_point import Multiplier, single
from lang.model.graph import Operator, format_shape
from lang.model.layouts import Layouts
from lang.model.requantising import checked_multiplier, output_line
from lang.model.windows import Axis, window_axes

_ALL = slice(None)
_LEAST_RUN = 64  # channels; fewer leave most of a vector idle, and a scalar loop too short to pipeline
_LEAST_USES = 32  # of each weight, for a copy of it to be worth its memory


def convolution(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    """Yield a call for each group of channels. Most convolutions have one."""
    weights = operator.constant(1, "weights", "int8")
    outputs, _, _, depth = weights.shape
    groups, left_over = divmod(operator.input(0).shape[3], depth)
    if left_over or outputs % groups:
        raise _misfit(operator)
    packed = weights.reshape(outputs, -1).T
    share = outputs // groups
    for group in range(groups):
        yield _convolve(operator, layouts, packed, slice(group * share, (group + 1) * share), group * depth)


def depthwise(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    weights = operator.constant(1, "weights", "int8")
    channels, outputs = operator.input(0).shape[3], weights.shape[3]
    if weights.shape[0] != 1 or outputs % channels:
        raise _misfit(operator)
    packed = weights.reshape(-1, outputs)
    if channels == 1:  # every output reads the same window, as in an ordinary convolution
        yield _convolve(operator, layouts, packed, slice(0, outputs), 0)
        return
    down, across = window_axes(operator)
    batch, row = operator.input(0).shape[0], layouts[operator.input(0)].strides[1]
    joined = _joined_columns(down, across, channels)
    lines = (
        {
            "rows": down.outputs,
            "columns": across.outputs // joined,
            "channels": joined * channels,
            "copies": outputs // channels,
        },
        {
            "lines": down.taps,
            "taps": across.taps,
            "x_line": down.dilation * row,
            "x_tap": across.dilation * channels,
        },
        *_images(operator, layouts, outputs, 0, 0, joined),
        *_parameters(operator, packed, _ALL, joined),
    )
    yield Call(operator, "depthwise", lines, (batch,), operator.output.size * len(packed))


def _joined_columns(down: Axis, across: Axis, channels: int) -> int:
    """Return how many neighbouring columns of a depthwise layer to take as one, with all their channels."""
    if across.stride > 1:
        return 1
    enough = math.ceil(_LEAST_RUN / channels)
    most = max(1, min(2 * enough - 1, down.outputs * across.outputs // _LEAST_USES))
    divisors = [count for count in range(1, most + 1) if across.outputs % count == 0]
    return next((count for count in divisors if count >= enough), divisors[-1])


def fully_connected(operator: Operator, _layouts: Layouts) -> Iterator[Call]:
    weights = operator.constant(1, "weights", "int8")
    source, output = operator.input(0), operator.output
    if operator.options["WeightsFormat"]:
        raise operator.error("shuffled weights are not supported")
    if weights.ndim != 2 or source.size % weights.shape[1]:
        raise _misfit(operator)
    outputs, inputs = weights.shape
    rows = source.size // inputs
    if output.size != rows * outputs:
        operator.require_output_shape((rows, outputs))
    lines = (
        {"rows": rows, "inputs": inputs, "outputs": outputs},
        {"x": Stretch(source), "y": Stretch(output)},
        *_parameters(operator, weights.T, _ALL),
    )
    yield Call(operator, "fully_connected", lines, (), rows * weights.size)


def _convolve(operator: Operator, layouts: Layouts, packed: NDArray[Any], outputs: slice, first: int) -> Call:
    """Return the call that gives these output channels, from the input channels that start at `first`."""
    down, across = window_axes(operator)
    source = operator.input(0)
    _, row, column, _ = layouts[source].strides
    taps, run, x_tap = across.taps, len(packed) // (down.taps * across.taps), across.dilation * column
    if x_tap == run:
        taps, run, x_tap = 1, taps * run, 0
    x, y = _images(operator, layouts, packed.shape[1], first, outputs.start)
    rows, columns, channels = down.outputs, across.outputs, outputs.stop - outputs.start
    pixels = source.shape[0] * rows * columns
    if _rows_abut(x, "x", columns) and _rows_abut(y, "y", columns):
        rows, columns = 1, rows * columns
    lines = (
        {"rows": rows, "columns": columns, "channels": channels},
        {"lines": down.taps, "taps": taps, "run": run, "x_line": down.dilation * row, "x_tap": x_tap},
        x,
        y,
        *_parameters(operator, packed, outputs),
    )
    return Call(operator, "convolution", lines, source.shape[:1], pixels * channels * len(packed))


def _images(
    operator: Operator, layouts: Layouts, outputs: int, x_first: int, y_first: int, joined: int = 1
) -> tuple[Line, Line]:
    """Return the arguments that place the windows in the input, and the results in the output."""
    down, across = window_axes(operator)
    source, output = operator.input(0), operator.output
    operator.require_output_shape((source.shape[0], down.outputs, across.outputs, outputs))
    x, y = layouts[source], layouts[output]
    corner = x.origin - down.before * x.strides[1] - across.before * x.strides[2]
    return (
        {
            "x_row": down.stride * x.strides[1],
            "x_column": joined * across.stride * x.strides[2],
            "x": Stretch(source, corner + x_first, x.strides[:1]),
        },
        {
            "y_row": y.strides[1],
            "y_column": joined * y.strides[2],
            "y": Stretch(output, y.origin + y_first, y.strides[:1]),
        },
    )


def _rows_abut(image: Line, name: str, columns: int) -> bool:
    """Return whether each row starts where another column of the row before it would."""
    column = image[f"{name}_column"]
    return isinstance(column, int) and image[f"{name}_row"] == columns * column


def _parameters(
    operator: Operator, packed: NDArray[Any], outputs: slice, joined: int = 1
) -> tuple[Line, Line]:
    """Return the tables and the settings for some output channels, which are columns of `packed`.

    The tables are repeated for each of the image's columns that are `joined` into one.
    """
    count = packed.shape[1]
    bias = -operator.input(0).zero * packed.sum(axis=0, dtype=np.int64)
    if operator.optional_input(2):
        given = operator.constant(2, "bias", "int32")
        if given.size != count:
            raise operator.error(f"it has {count} output channels, but a bias for {given.size}")
        bias += given.ravel()
    multipliers = _multipliers(operator, count)[outputs]
    tables = {
        "weights": packed[:, outputs],
        "bias": bias[outputs].astype(np.int32),  # it wraps, as the sum does
        "factor": np.array([each.factor for each in multipliers], np.int32),
        "shift": np.array([each.shift for each in multipliers], np.int8),
    }
    return {name: Table(np.tile(data, joined)) for name, data in tables.items()}, output_line(
        operator, multipliers
    )


def _multipliers(operator: Operator, count: int) -> list[Multiplier]:
    source, weights, output = operator.input(0), operator.input(1), operator.output
    if any(weights.zeros):
        raise operator.error("its weights must have a zero point of 0")
    if len(weights.scales) not in (1, count):
        raise operator.error(
            f"it has {count} output channels, but its weights have {len(weights.scales)} scales"
        )
    products = [source.scale * scale for scale in weights.scales]
    if operator.kind == "FULLY_CONNECTED" and len(products) == 1:
        products = [single(products[0])]  # here alone, TensorFlow Lite Micro multiplies in 32 bits
    multipliers = [checked_multiplier(operator, product / output.scale) for product in products]
    return multipliers * (count // len(multipliers))


def _misfit(operator: Operator) -> Exception:
    source, weights = (format_shape(operator.input(position).shape) for position in (0, 1))
    return operator.error(f"weights of {weights} do not suit an input of {source}")
