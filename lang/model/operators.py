"""The operators that can be imported, and the checks that apply to all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lang.diagnostics import Diagnostic
from lang.limits import MAX_ELEMENTS, MAX_RANK
from lang.model import elementwise, reductions, weighted
from lang.model.calls import Call
from lang.model.fixed_point import INT8_MAX, INT8_MIN
from lang.model.graph import Graph, Operator, Tensor, format_shape
from lang.model.layouts import COPY, RESHAPES, Layouts
from lang.model.windows import CONVOLUTIONS

_QUANTISE_IT = (
    "quantise the whole model: give the converter a representative data set, "
    "and set inference_input_type and inference_output_type to int8"
)
_WEIGHTED = (*CONVOLUTIONS, "FULLY_CONNECTED")  # their second input may have a scale for each channel
_MOST_DIMENSIONS = 6  # of a tensor inside the network


class Kind(NamedTuple):
    """How to import one kind of operator."""

    translate: Callable[[Operator, Layouts], Iterator[Call]]
    quantised_inputs: int | None = 1  # how many of its first inputs hold real numbers; None is all of them
    types: tuple[str, ...] = ("int8",)  # that those inputs and the output may have


KINDS = {
    "ADD": Kind(elementwise.add, 2),
    "AVERAGE_POOL_2D": Kind(reductions.pool),
    "CONCATENATION": Kind(elementwise.concatenation, None),
    "CONV_2D": Kind(weighted.convolution, 2),
    "DEPTHWISE_CONV_2D": Kind(weighted.depthwise, 2),
    "FULLY_CONNECTED": Kind(weighted.fully_connected, 2),
    "LOGISTIC": Kind(elementwise.logistic),
    "MAX_POOL_2D": Kind(reductions.pool),
    "MEAN": Kind(reductions.mean),
    "MUL": Kind(elementwise.multiply, 2),
    "PAD": Kind(elementwise.pad),
    "PADV2": Kind(elementwise.pad),
    "QUANTIZE": Kind(elementwise.quantise, types=("int8", "uint8")),
    "RELU": Kind(elementwise.relu),
    "RELU6": Kind(elementwise.relu6),
    "SOFTMAX": Kind(reductions.softmax),
    **dict.fromkeys(RESHAPES, Kind(elementwise.reshape)),
}


def translate(operator: Operator, layouts: Layouts) -> list[Call]:
    """Return the calls that do an operator's work."""
    translator = elementwise.copy if operator.kind == COPY else KINDS[operator.kind].translate
    return list(translator(operator, layouts))


def check_graph(graph: Graph) -> None:
    """Refuse a graph with an operator or a tensor that cannot be imported, or that is out of order."""
    ready = set(graph.inputs)
    for operator in graph.operators:
        _check_operator(operator)
        for tensor in operator.inputs:
            if tensor and tensor.data is None and tensor not in ready:
                raise operator.error(f"it reads `{tensor.name}`, which no layer before it writes")
        if operator.output in ready or operator.output.data is not None:
            raise operator.error(f"it writes `{operator.output.name}`, which already has a value")
        ready.add(operator.output)
    if not graph.operators or not graph.outputs:
        raise Diagnostic("the model has no layers" if graph.outputs else "the model has no output")
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor not in ready or tensor.data is not None:
            raise Diagnostic(f"`{tensor.name}` is an input or an output, but is constant or never written")
        if cause := _fault(tensor, ("int8", "uint8"), MAX_RANK):
            raise Diagnostic(f"among the model's inputs and outputs, {cause}")


def _check_operator(operator: Operator) -> None:
    if operator.kind == "DEQUANTIZE":
        raise operator.error("it gives floating-point numbers, and only int8 is supported", _QUANTISE_IT)
    if operator.kind not in KINDS:
        raise operator.error("this operator is not supported", f"kc imports {', '.join(sorted(KINDS))}")
    kind = KINDS[operator.kind]
    count = kind.quantised_inputs or max(1, len(operator.inputs))
    for tensor in (*map(operator.input, range(count)), operator.output):
        if cause := _fault(tensor, kind.types, _MOST_DIMENSIONS):
            raise operator.error(cause, _QUANTISE_IT if tensor.type not in kind.types else None)
        if len(tensor.scales) > 1 and not (operator.kind in _WEIGHTED and tensor is operator.input(1)):
            raise operator.error(f"`{tensor.name}` has {len(tensor.scales)} scales, where it may have one")


def _fault(tensor: Tensor, types: tuple[str, ...], most_dimensions: int) -> str | None:
    """Return what keeps a tensor from holding quantised real numbers, if anything does."""
    name = f"`{tensor.name}`"
    if tensor.type not in types:
        return f"{name} is {tensor.type}, and only {' or '.join(types)} is supported"
    if len(tensor.shape) > most_dimensions:
        return f"{name} has {len(tensor.shape)} dimensions, and the limit is {most_dimensions}"
    if tensor.size > MAX_ELEMENTS:
        return f"{name} is {format_shape(tensor.shape)}, and the limit is {MAX_ELEMENTS:,} elements"
    if not tensor.scales or not all(0 < scale < math.inf for scale in tensor.scales):
        return f"{name} needs a positive scale"
    if not INT8_MIN <= tensor.zero <= INT8_MAX:
        return f"{name} has the zero point {tensor.zeros[0]}, which {tensor.type} does not hold"
    return None
