"""Checks the data of a C function, which is freer than a kernel's.

A struct is an object. An array may be flat or nested, and a pointer's is as long as its data. A global that
is left out has its initial value, and a pointer that is null is `null`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from lang.diagnostics import Diagnostic, suggestion
from lang.entries import InputError, describe, flatten
from lang.records import Member, members, plain_path
from lang.signature import Entries, Parameter, Role, Signature, Values
from lang.sizes import shape_of
from lang.types import Number

NULL_MARK = "?"  # ends the name of the scalar that says whether a pointer is null


def filled(parameter: Parameter, count: int) -> list[Number]:
    """Return the numbers of a parameter that is not given: its default, and then zeros."""
    first = list(parameter.default or ())[:count]
    return first + [parameter.element.promoted.number(0)] * (count - len(first))


def check_inputs(signature: Signature, given: Mapping[str, Any]) -> Values:
    """Return every parameter's numbers, or raise an `InputError`."""
    found = members(given)
    nulls = [path for path, member in found.items() if member.value is None]
    for path in nulls:
        if any(parameter.name == path + NULL_MARK for parameter in signature.parameters):
            found[path + NULL_MARK] = Member(1, found.pop(path).keys)
    _check_names(
        signature, found, [plain_path(parameter.name) for parameter in signature.parameters], "parameter"
    )
    inputs: Values = {}
    # The scalars come first, since a size may name a later one.
    for parameter in sorted(signature.parameters, key=lambda parameter: bool(parameter.sizes)):
        path = plain_path(parameter.name)
        is_absent = any(_is_within(path, null) and null + NULL_MARK in found for null in nulls)
        try:
            inputs[parameter.name] = _value(parameter, found.get(path), inputs, is_absent)
        except Diagnostic as problem:
            raise InputError(problem.message, (), problem.hint) from None
    return {parameter.name: inputs[parameter.name] for parameter in signature.parameters}


def check_outputs(signature: Signature, inputs: Values, given: Mapping[str, Any]) -> Values:
    """Return the outputs that a case expects. It may also repeat inputs, which the function cannot change."""
    found = members(given)
    parameters = {plain_path(parameter.name): parameter for parameter in signature.parameters}
    if signature.returns:
        parameters["return"] = Parameter(
            "return", signature.returns, Role.OUT, declared=signature.declared_result
        )
    _check_names(signature, found, list(parameters), "output")
    expected: Values = {}
    for path, member in found.items():
        parameter = parameters.get(path)
        if parameter and parameter.role.writable:
            before, entries = inputs.get(parameter.name), _entries(parameter, member)
            _check_count(parameter, member, len(entries), len(before) if isinstance(before, list) else 1)
            expected[parameter.name] = list(entries) if parameter.sizes else entries[0]
    return expected


def _is_within(path: str, whole: str) -> bool:
    return path == whole or path.startswith(f"{whole}.")


def _check_names(signature: Signature, found: Mapping[str, Member], known: list[str], noun: str) -> None:
    for path, member in found.items():
        if path in known or any(_is_within(path, ignored) for ignored in signature.ignored):
            continue
        shown = [name for name in known if not name.endswith(NULL_MARK)]
        if inner := [name for name in shown if _is_within(name, path)]:
            if member.value == []:
                continue  # an array of no structs
            message = f"`{path}` is a struct, so it must be an object, not {describe(member.value)}"
            raise InputError(message, member.keys, f"the function uses {', '.join(inner)}")
        hint = suggestion(path, shown) or f"it has {', '.join(shown) or 'none'}"
        raise InputError(f"`{signature.name}` has no {noun} `{path}`", member.keys, hint)


def _value(
    parameter: Parameter, member: Member | None, scalars: Values, is_absent: bool
) -> Number | list[Number]:
    if member is None:
        if parameter.default is None and parameter.role is not Role.OUT and not is_absent:
            what = f"an array of {parameter.written_as}" if parameter.sizes else str(parameter.written_as)
            what = str(parameter.written_as) if parameter.is_lone else what
            raise InputError(f"the input lacks `{plain_path(parameter.name)}`, which is {what}", ())
        count = 0 if is_absent and parameter.is_open else math.prod(shape_of(parameter, scalars))
        return filled(parameter, count) if parameter.sizes else filled(parameter, 1)[0]
    entries = _entries(parameter, member)
    shape = shape_of(parameter, {**scalars, parameter.name: entries})
    if parameter.is_open and math.prod(shape) != len(entries):
        message = f"`{plain_path(parameter.name)}` must be whole rows of {math.prod(shape[1:])} numbers"
        raise InputError(f"{message}, and {len(entries)} are given", member.keys)
    _check_count(parameter, member, len(entries), math.prod(shape))
    if len(shape) > 1 and len(entries.shape) == len(shape) and entries and entries.shape != shape:
        message = f"the rows of `{plain_path(parameter.name)}` must have the sizes {list(shape[1:])}"
        raise InputError(f"{message}, not {list(entries.shape[1:])}", member.keys)
    return entries if parameter.sizes else entries[0]


def _check_count(parameter: Parameter, member: Member, count: int, wanted: int) -> None:
    if count != wanted:
        what = "one number" if wanted == 1 else f"{wanted} numbers"
        raise InputError(f"`{plain_path(parameter.name)}` must be {what}, not {count}", member.keys)


def _entries(parameter: Parameter, member: Member) -> Entries:
    """Return the numbers of a value that is nested in any regular way."""
    value = first = member.value.tolist() if hasattr(member.value, "tolist") else member.value
    shape = []
    while isinstance(first, list | tuple) or getattr(first, "shape", None):
        shape.append(len(first))
        first = first[0] if len(first) else None
    path = plain_path(parameter.name)
    try:
        numbers = flatten(
            value, tuple(shape), parameter.written_as, (path,), "nested, so its rows must be alike"
        )
    except InputError as error:
        is_direct = len(member.keys) == len(path.split("."))
        raise InputError(
            error.message, member.keys + (error.keys[1:] if is_direct else ()), error.hint
        ) from None
    entries = Entries(map(parameter.held, numbers) if parameter.declared else numbers)
    entries.shape = tuple(shape)
    return entries
