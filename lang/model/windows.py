"""The geometry of a convolution or a pool: where its windows lie, and how far they reach beyond the input."""

from __future__ import annotations

from typing import NamedTuple

from lang.model.graph import Operator, format_shape

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")


class Axis(NamedTuple):
    """The windows along the input's height, or along its width."""

    taps: int
    stride: int
    dilation: int
    outputs: int
    before: int  # places of padding that the first window covers
    after: int  # and the last


def window_axes(operator: Operator) -> tuple[Axis, Axis]:
    """Return the windows down the input, and across it."""
    options = operator.options
    tensors = [operator.input(0), operator.output]
    if operator.kind in CONVOLUTIONS:
        tensors.append(operator.input(1))
    for tensor in tensors:
        if len(tensor.shape) != 4:
            raise operator.error(
                f"`{tensor.name}` must have four dimensions, but is {format_shape(tensor.shape)}"
            )
    _, height, width, _ = operator.input(0).shape
    if operator.kind in CONVOLUTIONS:
        _, lines, taps, _ = operator.input(1).shape
    else:
        lines, taps = options["FilterHeight"], options["FilterWidth"]
    down = _axis(operator, height, lines, options["StrideH"], options.get("DilationHFactor", 1))
    across = _axis(operator, width, taps, options["StrideW"], options.get("DilationWFactor", 1))
    return down, across


def _axis(operator: Operator, size: int, taps: int, stride: int, dilation: int) -> Axis:
    if min(taps, stride, dilation) < 1:
        raise operator.error("its window, stride and dilation must be at least 1")
    padding = operator.options["Padding"]
    if padding not in ("SAME", "VALID"):
        raise operator.error(f"the padding {padding} is not supported")
    extent = (taps - 1) * dilation + 1
    starts = size if padding == "SAME" else size - extent + 1
    if starts < 1:
        raise operator.error(f"its window of {extent} is larger than its input of {size}")
    outputs = (starts + stride - 1) // stride
    overhang = max((outputs - 1) * stride + extent - size, 0)
    # A distance that is never travelled is left out, so that it cannot overflow.
    stride, dilation = stride if outputs > 1 else 1, dilation if taps > 1 else 1
    return Axis(taps, stride, dilation, outputs, overhang // 2, overhang - overhang // 2)
