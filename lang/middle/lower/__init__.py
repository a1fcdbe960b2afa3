"""Lowering: a checked kernel to the IR.

Helpers are inlined, conditionals become guards, local arrays are zeroed, and vectors become loops. Code on
a side that is not taken never faults. A fault that is certain is refused with a `Diagnostic`.
"""

from __future__ import annotations

from collections.abc import Callable

from attrs import evolve

from lang import typed
from lang.limits import deep_recursion
from lang.middle import ir
from lang.middle.lower.emitter import Emitter, SubArray
from lang.middle.lower.statements import StatementLowering
from lang.middle.lower.tensors import Tensor
from lang.middle.lower.vectors import VectorLowering
from lang.middle.transforms.dead_code import eliminate_dead_code


def lower(kernel: typed.Kernel, vectors: Callable[[Emitter], VectorLowering] = VectorLowering) -> ir.Kernel:
    """Return the IR of a kernel. `vectors` makes what lowers vectors and matrices: by default, to loops."""
    function = kernel.function
    build = Emitter(function.span)
    lowering = StatementLowering(build, vectors(build))
    lowering.checked_on_entry = kernel.checked_on_entry
    variables = [parameter for parameter in function.parameters if isinstance(parameter, typed.Variable)]
    scalars = {variable.name: ir.Value(variable.type.scalar, variable.name) for variable in variables}
    with deep_recursion():
        for parameter in function.parameters:
            if isinstance(parameter, typed.Variable):
                value = scalars[parameter.name]
                known = build.ranges(value)
                lowering.immutables[parameter] = ir.Const(known.low) if known.low == known.high else value
            else:
                lowering.rows[parameter] = _array_parameter(parameter, lowering)
        addresses = {}
        for variable, array in kernel.addresses.items():
            address = addresses[lowering.rows[array].array] = ir.Value(name=variable.name)
            lowering.immutables[variable] = address
        result = lowering.body(function, {})
    assert not isinstance(result, Tensor), "only a helper returns a vector"
    arrays = tuple(build.arrays.values())
    lowered = ir.Kernel(kernel.signature, scalars, arrays, build.finish(), result, function.span)
    lowered = evolve(lowered, addresses=addresses)
    return eliminate_dead_code(lowered)


def _array_parameter(parameter: typed.Array, lowering: StatementLowering) -> SubArray:
    sizes = tuple(lowering.scalar(size) for size in parameter.sizes)
    for size in sizes:
        lowering.build.bounds.note_size(size)
    shape = None if parameter.is_open else typed.constant_shape(parameter.sizes)
    element = parameter.element.moved_as
    array = ir.Array(parameter.name, element, len(sizes), parameter.role, parameter.span, shape)
    array = evolve(array, is_open=parameter.is_open)
    lowering.build.arrays[array.name] = array
    return SubArray(array, sizes)
