"""A kernel's outputs: their shapes, their nested form, and whether two sets of them agree."""

from __future__ import annotations

import math
from typing import Any

from lang.records import gathered
from lang.signature import Element, Entries, Role, Signature, Values
from lang.sizes import shape_of
from lang.types import Number

# `exp` and `log` are not exact and --fast-math reorders sums, so `f32` results are compared within these:
# a part of the value itself, or of the largest in its array, for what is left when large terms cancel.
RELATIVE_TOLERANCE = 1e-4
TOLERANCE_OF_LARGEST = 1e-6


def output_shapes(signature: Signature, inputs: Values) -> dict[str, tuple[Element, tuple[int, ...]]]:
    """Return the element and the shape of each output, by name. The result is called `return`."""
    shapes = {
        parameter.name: (parameter.element, shape_of(parameter, inputs))
        for parameter in signature.parameters
        if parameter.role in (Role.OUT, Role.INOUT)
    }
    return shapes | {"return": (signature.returns, ())} if signature.returns else shapes


def nested(signature: Signature, inputs: Values, outputs: Values) -> dict[str, Any]:
    """Return the outputs as files hold them: arrays as nested lists, and C's structs as objects."""
    by_name = nested_by_name(signature, inputs, outputs)
    return gathered(by_name) if signature.takes_c_data else by_name


def nested_by_name(signature: Signature, inputs: Values, outputs: Values) -> dict[str, Any]:
    """Return each output in its declared type, and nested as its input was or else by its shape."""
    parameters = {parameter.name: parameter for parameter in signature.parameters}
    found = {}
    for name, (_, shape) in output_shapes(signature, inputs).items():
        parameter, value = parameters.get(name), outputs[name]
        numbers = _as_list(value)
        if declared := parameter.declared if parameter else signature.declared_result:
            numbers = [declared.wrap(int(number)) for number in numbers]
        given = inputs.get(name)
        if isinstance(given, Entries):
            shape = given.shape
        elif parameter and parameter.is_lone:
            shape = ()
        found[name] = _nest(numbers, shape) if shape else numbers[0]
    return found


def difference(signature: Signature, inputs: Values, got: Values, want: Values) -> str | None:
    """Describe the first place at which `got` is not `want`. Outputs that `want` lacks are not compared."""
    for name, (_, shape) in output_shapes(signature, inputs).items():
        if name not in want or got[name] == want[name]:
            continue
        ours, theirs = _as_list(got[name]), _as_list(want[name])
        largest = max((abs(value) for value in theirs if math.isfinite(value)), default=0)
        floor = TOLERANCE_OF_LARGEST * largest
        wrong = [k for k, pair in enumerate(zip(ours, theirs, strict=True)) if not _agree(*pair, floor)]
        if wrong:
            first = wrong[0]
            more = f" ({len(wrong)} of {len(ours)} elements differ)" if len(wrong) > 1 else ""
            indices = (first // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
            place = name + "".join(f"[{index}]" for index in indices)
            return f"{place} is {ours[first]}, but should be {theirs[first]}{more}"
    return None


def _nest(flat: Any, shape: tuple[int, ...]) -> Any:
    if len(shape) < 2:
        return flat
    stride = math.prod(shape[1:])
    return [_nest(flat[row * stride : (row + 1) * stride], shape[1:]) for row in range(shape[0])]


def _as_list(value: Number | list[Number]) -> list[Number]:
    return value if isinstance(value, list) else [value]


def _agree(got: Number, want: Number, floor: float) -> bool:
    if isinstance(want, int):
        return got == want
    if math.isnan(want):
        return math.isnan(got)
    return math.isclose(got, want, rel_tol=RELATIVE_TOLERANCE, abs_tol=floor)
