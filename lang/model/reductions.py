"""Translates the layers without weights that combine many elements: pools, the mean and softmax."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from lang.model.calls import Call, Line, Setting, Stretch, Table
from lang.model.fixed_point import INT8_MIN, mean_multiplier, softmax_table
from lang.model.graph import Operator, Shape
from lang.model.layouts import Layouts
from lang.model.requantising import activation_range, checked_multiplier, output_line, rescaling_line
from lang.model.sweeps import coalesce
from lang.model.windows import window_axes

_LONGEST_SOFTMAX = 4095  # the sum of the exponentials has 12 bits before the point


def pool(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    down, across = window_axes(operator)
    source, output = operator.input(0), operator.output
    batch, height, width, channels = source.shape
    operator.require_output_shape((batch, down.outputs, across.outputs, channels))
    x, y = layouts[source], layouts[output]
    lines: tuple[Line, ...] = (
        {"rows": down.outputs, "columns": across.outputs, "channels": channels},
        {"lines": down.taps, "taps": across.taps, "down": down.stride, "across": across.stride},
        {"top": down.before, "left": across.before, "height": height, "width": width},
        {"x_row": x.strides[1], "x": Stretch(source, x.origin, x.strides[:1])},
        {"y_row": y.strides[1], "y": Stretch(output, y.origin, y.strides[:1])},
        activation_range(operator, output),
    )
    yield Call(operator, "max_pool" if operator.kind == "MAX_POOL_2D" else "average_pool", lines, (batch,))


def mean(operator: Operator, layouts: Layouts) -> Iterator[Call]:
    source, output = operator.input(0), operator.output
    reduced = _reduced_axes(operator)
    kept = [axis for axis, size in enumerate(source.shape) if axis not in reduced and size > 1]
    output_axes = [axis for axis, size in enumerate(output.shape) if size > 1]
    if _pick(source.shape, kept) != _pick(output.shape, output_axes):
        operator.require_output_shape(_pick(source.shape, kept))
    x, y = layouts[source], layouts[output]
    *outer, channels = coalesce(
        _pick(source.shape, kept), [_pick(x.strides, kept), _pick(y.strides, output_axes)], 1
    )
    *further, rows, columns = coalesce(_pick(source.shape, reduced), [_pick(x.strides, reduced)], 2)
    if further:
        raise operator.error("a mean over more than two separate runs of axes is not supported")
    count = math.prod(_pick(source.shape, reduced))
    by = mean_multiplier(checked_multiplier(operator, source.scale / output.scale), count)
    x_steps, y_steps = (tuple(loop.strides[side] for loop in outer) for side in (0, 1))
    lines: tuple[Line, ...] = (
        {"channels": channels.trips, "lines": rows.trips, "taps": columns.trips},
        {"x_channel": channels.strides[0], "x_line": rows.strides[0], "x_tap": columns.strides[0]},
        {"x": Stretch(source, x.origin, x_steps)},
        {"y_channel": channels.strides[1], "y": Stretch(output, y.origin, y_steps)},
        {"bias": Setting(-source.zero * count), **rescaling_line(by)},
        output_line(operator, [by]),
    )
    yield Call(operator, "mean", lines, tuple(loop.trips for loop in outer))


def softmax(operator: Operator, _layouts: Layouts) -> Iterator[Call]:
    source, output = operator.input(0), operator.output
    operator.require_output_shape(source.shape)
    run = source.shape[-1] if source.shape else 1
    if output.zero != INT8_MIN:
        raise operator.error(f"its output must have a zero point of {INT8_MIN}")
    if not 0 < operator.options["Beta"] < math.inf:
        raise operator.error(f"its beta must be positive, not {operator.options['Beta']}")
    if run > _LONGEST_SOFTMAX:
        raise operator.error(f"a sum of {run} exponentials could overflow; the limit is {_LONGEST_SOFTMAX}")
    table = np.array(softmax_table(operator.options["Beta"] * source.scale), np.int32)
    lines: tuple[Line, ...] = (
        {"rows": source.size // run, "run": run},
        {"x": Stretch(source), "y": Stretch(output), "exponentials": Table(table)},
    )
    yield Call(operator, "softmax", lines)


def _reduced_axes(operator: Operator) -> list[int]:
    rank = len(operator.input(0).shape)
    axes = operator.constant(1, "axes", "int32").ravel().tolist()
    for axis in axes:
        if not -rank <= axis < rank:
            raise operator.error(f"its input has no axis {axis}")
    return sorted({axis % rank for axis in axes})


def _pick(values: Shape, axes: list[int]) -> Shape:
    return tuple(values[axis] for axis in axes)
