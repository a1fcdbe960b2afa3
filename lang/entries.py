"""Checks the numbers that a file gives for one parameter, against their type and the parameter's shape."""

from __future__ import annotations

import math
from typing import Any

from lang.arithmetic import single
from lang.json_positions import Keys
from lang.types import Number, Type

_BEYOND_F32 = 1e39  # a greater integer might be too large even to convert to a Python float
_EXACT_FLOATS = 2**53  # from here on, a double does not hold every integer
_MAX_PRINTED = 1e40  # a greater integer is too long to quote in a message


class InputError(Exception):
    """A wrong value, with the keys that lead to it, from which a reader works out its place."""

    def __init__(self, message: str, keys: Keys, hint: str | None = None) -> None:
        self.message = message
        self.keys = keys
        self.hint = hint


def flatten(value: Any, shape: tuple[int, ...], element: Type, keys: Keys, declared: str) -> list[Number]:
    """Return the entries in row-major order, checked against the shape and the element."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if not shape:
        return [_check_number(value, element, keys)]
    if not isinstance(value, list | tuple) or len(value) != shape[0]:
        wanted = f"`{_format_keys(keys)}` must be a list of {shape[0]}"
        raise InputError(f"{wanted}, not {describe(value)}", keys, f"`{keys[0]}` is {declared}")
    least, greatest = element.min, element.max
    # A row of integers in range, which is most data, needs no look at each entry's place.
    integer_row = len(shape) == 1 and not element.is_float
    if integer_row and all(type(entry) is int and least <= entry <= greatest for entry in value):
        return list(value)
    entries = []
    for index, row in enumerate(value):
        entries += flatten(row, shape[1:], element, (*keys, index), declared)
    return entries


def _check_number(value: Any, element: Type, keys: Keys) -> Number:
    numeric = isinstance(value, int | float) and not isinstance(value, bool)
    least, greatest = element.min, element.max
    if element.is_float:
        wanted = "an f32: a number no larger than 3.4e38"
        if numeric and (not abs(value) > _BEYOND_F32 or abs(value) == math.inf):
            rounded = single(value)
            if math.isinf(rounded) == math.isinf(value):
                return rounded
    else:
        wanted = f"{element}: a whole number from {least} to {greatest}"
        if numeric and least <= value <= greatest and value == int(value):
            if isinstance(value, float) and abs(value) >= _EXACT_FLOATS:
                message = (
                    f"`{_format_keys(keys)}` is the floating-point number {value}, which may have lost digits"
                )
                raise InputError(
                    message, keys, "give an integer, with no point or exponent, or an int64 array"
                )
            return int(value)
    raise InputError(f"`{_format_keys(keys)}` must be {wanted}, not {describe(value)}", keys)


def _format_keys(keys: Keys) -> str:
    return f"{keys[0]}" + "".join(f"[{key}]" for key in keys[1:])


def describe(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"a list of {len(value)}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return "a huge number" if isinstance(value, int) and abs(value) > _MAX_PRINTED else repr(value)
    return f"the text {value[:20]!r}" if isinstance(value, str) else "an object"
