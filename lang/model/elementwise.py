"""Translates the layers that compute or move each element by itself."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lang.model.calls import Call, Line, Setting, Table
from lang.model.fixed_point import INT8_MAX, INT8_MIN, logistic_table, single
from lang.model.graph import Operator, Shape, Tensor, format_shape
from lang.model.layouts import Layouts
from lang.model.requantising import activation_range, checked_multiplier, output_line, rescaling_line
from lang.model.sweeps import View, sweep, view_of

_ADD_HEADROOM = 2**20  # by which `add` multiplies its inputs before it rescales them
_UNCLAMPED: Line = {"low": INT8_MIN, "high": INT8_MAX}


def add(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    a, b = operator.input(0), operator.input(1)
    common = 2 * max(a.scale, b.scale)
    inputs = []
    for prefix, tensor in (("a_", a), ("b_", b)):
        to_common = checked_multiplier(operator, tensor.scale / common)
        inputs.append({f"{prefix}zero": Setting(tensor.zero), **rescaling_line(to_common, prefix)})
    by = checked_multiplier(operator, common / (_ADD_HEADROOM * operator.output.scale))
    yield _binary(operator, layouts, "add", *inputs, rescaling_line(by), output_line(operator, [by]))


def multiply(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    a, b = operator.input(0), operator.input(1)
    by = checked_multiplier(operator, a.scale * b.scale / operator.output.scale)
    zeros = {"a_zero": Setting(a.zero), "b_zero": Setting(b.zero)}
    yield _binary(operator, layouts, "multiply", zeros, rescaling_line(by), output_line(operator, [by]))


def quantise(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    yield _rescaled(operator, layouts, operator.input(0).scale / operator.output.scale, "NONE")


def relu(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    yield _rescaled(operator, layouts, single(operator.input(0).scale / operator.output.scale), "RELU")


def relu6(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    """Yield a clamp. TensorFlow Lite Micro takes no notice of the output's scale."""
    yield _unary(operator, layouts, "copy", activation_range(operator, operator.input(0), "RELU6"))


def logistic(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    source = operator.input(0)
    if operator.output.zero != INT8_MIN:
        raise operator.error(f"its output must have a zero point of {INT8_MIN}")
    table = np.array(logistic_table(source.scale, source.zero), np.int8)
    yield _unary(operator, layouts, "look_up", {"table": Table(table)})


def copy(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    yield _unary(operator, layouts, "copy", _UNCLAMPED)


def reshape(operator: Operator, _layouts: Layouts) -> Iterator[Call]:
    """Yield nothing, since the output shares the input's storage."""
    source, output = operator.input(0), operator.output
    if source.size != output.size:
        raise operator.error(f"{format_shape(source.shape)} cannot become {format_shape(output.shape)}")
    yield from ()


def pad(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    source, output = operator.input(0), operator.output
    amounts = operator.constant(1, "amounts of padding", "int32", "int64")
    if amounts.shape != (len(source.shape), 2) or (amounts < 0).any():
        raise operator.error("it needs two amounts for each dimension, and none may be negative")
    before, after = amounts.T.tolist()
    operator.require_output_shape(tuple(map(sum, zip(before, source.shape, after, strict=True))))
    value = int(operator.constant(2, "value", "int8").flat[0]) if operator.optional_input(2) else output.zero
    yield sweep(operator, "fill", output.shape, {"y": view_of(output, layouts)}, {"value": Setting(value)})
    yield _copy_into(operator, layouts, source, tuple(before))


def concatenation(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    output, axis = operator.output, operator.options["Axis"]
    rank = len(output.shape)
    if not -rank <= axis < rank:
        raise operator.error(f"its output has no axis {axis}")
    if operator.options["FusedActivationFunction"] != "NONE":
        raise operator.error("it cannot have a fused activation")
    corner = [0] * rank
    for source in map(operator.input, range(len(operator.inputs))):
        if (source.scale, source.zero) != (output.scale, output.zero):
            raise operator.error(f"`{source.name}` must have the output's scale and zero point")
        if len(source.shape) != rank or _without(source.shape, axis) != _without(output.shape, axis):
            raise operator.error(f"{format_shape(source.shape)} is no part of {format_shape(output.shape)}")
        yield _copy_into(operator, layouts, source, tuple(corner))
        corner[axis] += source.shape[axis]
    if corner[axis] != output.shape[axis]:
        raise operator.error(f"its inputs come to {corner[axis]} on axis {axis}, not {output.shape[axis]}")


def _without(shape: Shape, axis: int) -> Shape:
    axis %= len(shape)
    return shape[:axis] + shape[axis + 1 :]


def _copy_into(operator: Operator, layouts: Layouts, source: Tensor, corner: Shape) -> Call:
    """Return the call that copies a tensor into the output, from these subscripts on."""
    output, origin, strides = view_of(operator.output, layouts)
    start = origin + sum(index * stride for index, stride in zip(corner, strides, strict=True))
    views = {"x": view_of(source, layouts), "y": View(output, start, strides)}
    return sweep(operator, "copy", source.shape, views, _UNCLAMPED)


def _rescaled(operator: Operator, layouts: Layouts, ratio: float, activation: str) -> Call:
    by = checked_multiplier(operator, ratio)
    scaling = {"x_zero": Setting(operator.input(0).zero), **rescaling_line(by)}
    return _unary(operator, layouts, "quantise", scaling, output_line(operator, [by], activation))


def _unary(operator: Operator, layouts: Layouts, helper: str, *rest: Line) -> Call:
    source, output = operator.input(0), operator.output
    operator.require_output_shape(source.shape)
    views = {"x": view_of(source, layouts), "y": view_of(output, layouts)}
    return sweep(operator, helper, output.shape, views, *rest)


def _binary(operator: Operator, layouts: Layouts, helper: str, *rest: Line) -> Call:
    a, b, output = operator.input(0), operator.input(1), operator.output
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise operator.error(
            f"{format_shape(a.shape)} and {format_shape(b.shape)} do not broadcast"
        ) from None
    operator.require_output_shape(shape)
    views = {"a": view_of(a, layouts, shape), "b": view_of(b, layouts, shape), "y": view_of(output, layouts)}
    return sweep(operator, helper, shape, views, *rest)
