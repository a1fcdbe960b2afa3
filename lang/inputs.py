"""A kernel's inputs, from `.json`, `.jsonl` or `.npz` files or from Python, checked against its signature.

Whatever comes out has every parameter, each array as a flat list of the right length, and each number within
its type. Anything else is refused with its place, the parameter, and what was expected.
"""

from __future__ import annotations

import io
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import frozen

from lang import c_inputs
from lang.diagnostics import Diagnostic, Source, Span, suggestion
from lang.entries import InputError, describe, flatten
from lang.files import decode, read_bytes
from lang.json_positions import Keys, locate, parse_json
from lang.limits import MAX_DATA_BYTES
from lang.outputs import output_shapes
from lang.signature import Role, Signature, Values
from lang.sizes import shape_of
from lang.types import Number


@frozen
class Case:
    """The inputs of one run, with its place in its file."""

    inputs: Values
    expected: Values | None = None  # those outputs that the file gives
    span: Span | None = None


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
    except InputError as error:
        raise Diagnostic(error.message, hint=error.hint) from None


def _read_case(document: Any, source: Source, offset: int, signature: Signature) -> Case:
    """Check one JSON document: inputs by name, or an object with `input` and perhaps `outputs`."""
    section: Keys = ()
    try:
        if not isinstance(document, dict):
            raise InputError(f"expected an object of inputs by name, found {describe(document)}", ())
        if not _is_case(document, signature):
            return Case(_check_inputs(signature, document), None, source.span_at(offset))
        for key in document:
            if key != "outputs" and (hint := suggestion(key, ["outputs"])):
                raise InputError(f"a case has no `{key}`", (key,), hint)
        section = ("input",)
        inputs = _check_inputs(signature, document["input"])
        section = ("outputs",)
        expected = _check_outputs(signature, inputs, document["outputs"]) if "outputs" in document else None
        return Case(inputs, expected, source.span_at(offset))
    except InputError as error:
        raise Diagnostic(error.message, locate(source, offset, section + error.keys), error.hint) from None


def _is_case(document: dict[str, Any], signature: Signature) -> bool:
    """Return whether a document's `input` holds the inputs, rather than being a struct of that name."""
    inner = document.get("input")
    if not isinstance(inner, dict):
        return False
    has_such_struct = any(re.match(r"input\W", parameter.name) for parameter in signature.parameters)
    return "input" in inner or not has_such_struct


def _check_inputs(signature: Signature, given: Mapping[str, Any]) -> Values:
    if signature.takes_c_data:
        return c_inputs.check_inputs(signature, given)
    names = [parameter.name for parameter in signature.parameters]
    for name in given:
        if name not in names:
            hint = suggestion(name, names) or f"it takes {', '.join(names) or 'nothing'}"
            raise InputError(f"`{signature.name}` has no parameter `{name}`", (name,), hint)
    inputs: Values = {}
    scalars: dict[str, Number] = {}
    for parameter in signature.parameters:
        name, element = parameter.name, parameter.element
        try:
            shape = shape_of(parameter, scalars)
        except Diagnostic as problem:
            cause = [scalar for scalar in scalars if scalar in "".join(parameter.sizes)]
            raise InputError(problem.message, tuple(cause[-1:]), problem.hint) from None
        declared = element.value + "".join(f"[{size}]" for size in parameter.sizes)
        if name in given and parameter.role is Role.SCRATCH:
            raise InputError(f"`{name}` is scratch space, not an input", (name,), "leave it out")
        if name in given:
            entries = flatten(given[name], shape, element.storage, (name,), declared)
        elif parameter.role in (Role.OUT, Role.SCRATCH):
            entries = [element.promoted.number(0)] * math.prod(shape)
        else:
            raise InputError(f"the input lacks `{name}`, which is {declared}", ())
        if shape:
            inputs[name] = entries
        else:
            inputs[name] = scalars[name] = entries[0]
    return inputs


def _check_outputs(signature: Signature, inputs: Values, given: Any) -> Values:
    if not isinstance(given, dict):
        raise InputError(f"expected an object of outputs by name, found {describe(given)}", ())
    if signature.takes_c_data:
        return c_inputs.check_outputs(signature, inputs, given)
    shapes = output_shapes(signature, inputs)
    expected: Values = {}
    for name, value in given.items():
        if name not in shapes:
            raise InputError(f"`{signature.name}` has no output `{name}`", (name,), suggestion(name, shapes))
        element, shape = shapes[name]
        entries = flatten(
            value, shape, element.storage, (name,), element.value + "".join(f"[{n}]" for n in shape)
        )
        expected[name] = entries if shape else entries[0]
    return expected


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
