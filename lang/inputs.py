"""A kernel's inputs, from `.json`, `.jsonl` or `.npz` files or from Python, checked against its signature.

Whatever comes out has every parameter, each array as a flat list of the right length, and each number within
its type. Anything else is refused with its place, the parameter, and what was expected.
"""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import frozen

from lang.arithmetic import single
from lang.diagnostics import Diagnostic, Source, Span, suggestion
from lang.files import decode, read_bytes
from lang.json_positions import Keys, locate, parse_json
from lang.limits import MAX_DATA_BYTES
from lang.outputs import output_shapes
from lang.signature import Element, Role, Signature, Values
from lang.sizes import shape_of
from lang.types import Number

_BEYOND_F32 = 1e39  # a greater integer might be too large even to convert to a Python float
_EXACT_FLOATS = 2**53  # from here on, a double does not hold every integer
_MAX_PRINTED = 1e40  # a greater integer is too long to quote in a message


@frozen
class Case:
    """The inputs of one run, with its place in its file."""

    inputs: Values
    expected: Values | None = None  # those outputs that the file gives
    span: Span | None = None


class _InputError(Exception):
    """A wrong value, with the keys that lead to it, from which a reader works out its place."""

    def __init__(self, message: str, keys: Keys, hint: str | None = None) -> None:
        self.message = message
        self.keys = keys
        self.hint = hint


def read_cases(path: str | Path, signature: Signature) -> list[Case]:
    """Return every case in the file, checked against the signature."""
    data = read_bytes(path, MAX_DATA_BYTES)
    suffix = Path(path).suffix.lower()
    if data.startswith(b"\x93NUMPY"):
        message = f"{path} is a .npy file: one array, with no name to say which parameter it is"
        raise Diagnostic(message, hint=_savez_hint(signature))
    if data.startswith(b"PK") or suffix == ".npz":
        arrays = _read_npz(str(path), data)
        if "arr_0" in arrays and all(parameter.name != "arr_0" for parameter in signature.parameters):
            raise Diagnostic(f"the arrays in {path} were saved without names", hint=_savez_hint(signature))
        try:
            return [Case(checked_inputs(signature, arrays))]
        except Diagnostic as problem:
            raise Diagnostic(f"{path}: {problem.message}", hint=problem.hint) from None
    source = _json_source(str(path), data, suffix)
    cases = [_read_case(document, source, offset, signature) for offset, document in parse_json(source)]
    if not cases:
        message = "the file holds no input"
        raise Diagnostic(message, Span(source, 1), 'write an object, as in {"n": 2, "x": [5, 7]}')
    return cases


def _json_source(name: str, data: bytes, suffix: str) -> Source:
    """Return the file's text, unless neither its name nor its content suggests JSON."""
    if suffix in (".json", ".jsonl"):
        return decode(name, data)
    with suppress(Diagnostic):
        source = decode(name, data)
        if source.text.lstrip()[:1] in ("{", ""):
            return source
    hint = 'write the inputs by name in a .json file, as in {"n": 2, "x": [5, 7]}, or use numpy.savez'
    raise Diagnostic(f"{name} is not a .json, .jsonl or .npz file, which are the forms of input", hint=hint)


def _savez_hint(signature: Signature) -> str:
    needed = [p.name for p in signature.parameters if p.role not in (Role.OUT, Role.SCRATCH)]
    arguments = "".join(f", {name}={name}" for name in needed)
    return f'save every input under its name: numpy.savez("inputs.npz"{arguments})'


def checked_inputs(signature: Signature, given: Mapping[str, Any]) -> Values:
    """Return inputs that were given as numbers, nested lists or NumPy arrays, checked and flattened."""
    try:
        return _check_inputs(signature, given)
    except _InputError as error:
        raise Diagnostic(error.message, hint=error.hint) from None


def _read_case(document: Any, source: Source, offset: int, signature: Signature) -> Case:
    """Check one JSON document: inputs by name, or an object with `input` and perhaps `outputs`."""
    section: Keys = ()
    try:
        if not isinstance(document, dict):
            raise _InputError(f"expected an object of inputs by name, found {_describe(document)}", ())
        if not isinstance(document.get("input"), dict):
            return Case(_check_inputs(signature, document), None, source.span_at(offset))
        for key in document:
            if key != "outputs" and (hint := suggestion(key, ["outputs"])):
                raise _InputError(f"a case has no `{key}`", (key,), hint)
        section = ("input",)
        inputs = _check_inputs(signature, document["input"])
        section = ("outputs",)
        expected = _check_outputs(signature, inputs, document["outputs"]) if "outputs" in document else None
        return Case(inputs, expected, source.span_at(offset))
    except _InputError as error:
        raise Diagnostic(error.message, locate(source, offset, section + error.keys), error.hint) from None


def _check_inputs(signature: Signature, given: Mapping[str, Any]) -> Values:
    names = [parameter.name for parameter in signature.parameters]
    for name in given:
        if name not in names:
            hint = suggestion(name, names) or f"it takes {', '.join(names) or 'nothing'}"
            raise _InputError(f"`{signature.name}` has no parameter `{name}`", (name,), hint)
    inputs: Values = {}
    scalars: dict[str, Number] = {}
    for parameter in signature.parameters:
        name, element = parameter.name, parameter.element
        try:
            shape = shape_of(parameter, scalars)
        except Diagnostic as problem:
            cause = [scalar for scalar in scalars if scalar in "".join(parameter.sizes)]
            raise _InputError(problem.message, tuple(cause[-1:]), problem.hint) from None
        declared = element.value + "".join(f"[{size}]" for size in parameter.sizes)
        if name in given and parameter.role is Role.SCRATCH:
            raise _InputError(f"`{name}` is scratch space, not an input", (name,), "leave it out")
        if name in given:
            entries = _flatten(given[name], shape, element, (name,), declared)
        elif parameter.role in (Role.OUT, Role.SCRATCH):
            entries = [element.promoted.number(0)] * math.prod(shape)
        else:
            raise _InputError(f"the input lacks `{name}`, which is {declared}", ())
        if shape:
            inputs[name] = entries
        else:
            inputs[name] = scalars[name] = entries[0]
    return inputs


def _check_outputs(signature: Signature, inputs: Values, given: Any) -> Values:
    if not isinstance(given, dict):
        raise _InputError(f"expected an object of outputs by name, found {_describe(given)}", ())
    shapes = output_shapes(signature, inputs)
    expected: Values = {}
    for name, value in given.items():
        if name not in shapes:
            raise _InputError(f"`{signature.name}` has no output `{name}`", (name,), suggestion(name, shapes))
        element, shape = shapes[name]
        entries = _flatten(value, shape, element, (name,), element.value + "".join(f"[{n}]" for n in shape))
        expected[name] = entries if shape else entries[0]
    return expected


def _flatten(value: Any, shape: tuple[int, ...], element: Element, keys: Keys, declared: str) -> list[Number]:
    """Return the entries in row-major order, checked against the shape and the element."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if not shape:
        return [_check_number(value, element, keys)]
    if not isinstance(value, list | tuple) or len(value) != shape[0]:
        wanted = f"`{_format_keys(keys)}` must be a list of {shape[0]}"
        raise _InputError(f"{wanted}, not {_describe(value)}", keys, f"`{keys[0]}` is {declared}")
    least, greatest = element.limits
    # A row of integers in range, which is most data, needs no look at each entry's place.
    integer_row = len(shape) == 1 and not element.storage.is_float
    if integer_row and all(type(entry) is int and least <= entry <= greatest for entry in value):
        return list(value)
    entries = []
    for index, row in enumerate(value):
        entries += _flatten(row, shape[1:], element, (*keys, index), declared)
    return entries


def _check_number(value: Any, element: Element, keys: Keys) -> Number:
    numeric = isinstance(value, int | float) and not isinstance(value, bool)
    least, greatest = element.limits
    if element is Element.F32:
        wanted = "an f32: a number no larger than 3.4e38"
        if numeric and (not abs(value) > _BEYOND_F32 or abs(value) == math.inf):
            rounded = single(value)
            if math.isinf(rounded) == math.isinf(value):
                return rounded
    else:
        wanted = f"{element.value}: a whole number from {least} to {greatest}"
        if numeric and least <= value <= greatest and value == int(value):
            if isinstance(value, float) and abs(value) >= _EXACT_FLOATS:
                message = (
                    f"`{_format_keys(keys)}` is the floating-point number {value}, which may have lost digits"
                )
                raise _InputError(
                    message, keys, "give an integer, with no point or exponent, or an int64 array"
                )
            return int(value)
    raise _InputError(f"`{_format_keys(keys)}` must be {wanted}, not {_describe(value)}", keys)


def _format_keys(keys: Keys) -> str:
    return f"{keys[0]}" + "".join(f"[{key}]" for key in keys[1:])


def _describe(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"a list of {len(value)}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return "a huge number" if isinstance(value, int) and abs(value) > _MAX_PRINTED else repr(value)
    return f"the text {value[:20]!r}" if isinstance(value, str) else "an object"


def _read_npz(name: str, data: bytes) -> dict[str, Any]:
    # These are slow to import, and most inputs are JSON.
    import zipfile

    import numpy as np

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            for member in archive.namelist():
                if not member.endswith(".npy"):  # a spreadsheet is a zip archive too
                    raise ValueError(f"it is a zip archive that holds `{member}`, which is no array")
        if unpacked <= MAX_DATA_BYTES:
            with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
                return dict(arrays)
    except Exception as problem:  # a damaged archive can fail in zipfile, zlib or NumPy, in a dozen ways
        hint = "save plain numeric arrays with numpy.savez"
        raise Diagnostic(f"{name} is not a readable .npz file: {problem}", hint=hint) from None
    raise Diagnostic(f"{name} unpacks to more than the limit of {MAX_DATA_BYTES >> 20} MiB")
