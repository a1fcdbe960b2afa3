"""Checks the entries of a constant table, which are written in the source or held in a NumPy file."""

from __future__ import annotations

import io
from typing import Any

from lang import syntax, typed, unsupported
from lang.check.expressions import ExpressionChecker
from lang.check.imports import FileReader
from lang.check.operators import require_constant, require_type
from lang.diagnostics import Diagnostic
from lang.limits import MAX_DATA_BYTES
from lang.signature import Element
from lang.types import I32, I64, Number

_NPY_MAGIC = b"\x93NUMPY"
_HOW_TO_SAVE = 'save one array of numbers with numpy.save("w.npy", w)'
_EXACT_FLOATS = 2**53  # from here on, a double does not hold every integer


def written_entries(
    node: syntax.Expression | syntax.Entries,
    shape: typed.Shape,
    table: typed.Array,
    checker: ExpressionChecker,
) -> list[Number]:
    """Return a table's entries in row-major order, checked against its shape and its element."""
    what = f"an entry of `{table.name}`"
    if isinstance(node, syntax.Entries):
        if not shape or len(node.entries) != shape[0]:
            wanted = f"{shape[0]} entries" if shape else "a number"
            message = f"`{table.name}` needs {wanted} here, not a list of {len(node.entries)}"
            raise Diagnostic(message, node.span)
        entries = []
        for row in node.entries:
            entries += written_entries(row, shape[1:], table, checker)
        return entries
    if shape:
        hint = unsupported.NAMES.get(node.name) if isinstance(node, syntax.Call) else None
        raise Diagnostic(f"`{table.name}` needs a list of {shape[0]} entries here", node.span, hint)
    checker.scope.inlined.size = 0  # entries are data, and add nothing to the code
    entry = checker.value(node)
    is_wide = entry.type.scalar is I64 and table.element is not Element.F32  # its range is checked below
    entry_type = typed.ValueType(I64 if is_wide else table.element.promoted)
    constant = require_constant(require_type(entry, entry_type, what), what)
    value = constant.value
    if table.element is Element.U32 and not is_wide:
        # A literal counts as it was written, and any other `i32` by its bits.
        value = int(value) & I32.mask if constant.literal is None else constant.literal
    least, greatest = table.element.limits
    if not entry_type.is_float and not least <= value <= greatest:
        message = f"{value} is outside {table.element.value}, which holds {least} to {greatest}"
        raise Diagnostic(message, node.span)
    return [value]


def file_entries(
    written: syntax.Path, shape: typed.Shape, table: typed.Array, reader: FileReader
) -> list[Number]:
    """Return the entries in a `.npy` file in row-major order, checked against the shape and the element."""
    import numpy as np  # here, because it is slow to import

    path, file = reader.read(written, MAX_DATA_BYTES)
    if not file.data.startswith(_NPY_MAGIC):
        what = "a zip archive, as a .npz file is" if file.data.startswith(b"PK") else "not a .npy file"
        raise Diagnostic(f"{path} is {what}", written.span, _HOW_TO_SAVE)
    try:
        array = np.load(io.BytesIO(file.data), allow_pickle=False)
    except Exception as problem:  # a damaged header can fail in the tokenizer or in NumPy, in several ways
        message = f"{path} is not a readable .npy file: {problem}"
        raise Diagnostic(message, written.span, _HOW_TO_SAVE) from None
    if array.dtype.kind not in "biuf":
        raise Diagnostic(f"{path} holds {array.dtype}, not real numbers", written.span, _HOW_TO_SAVE)
    if array.shape != shape:
        found = f"shape {typed.bracketed(array.shape)}" if array.shape else "one number"
        message = f"`{table.name}` has shape {typed.bracketed(shape)}, but {path} holds {found}"
        raise Diagnostic(message, written.span)
    with np.errstate(all="ignore"):  # an entry that the conversion spoils is refused below
        converted = array.astype(f"{table.element.storage.kind.value}{table.element.size}")
        misfits = _misfits(array, converted, table.element)
    if misfits.any():
        place = np.unravel_index(misfits.argmax(), shape)
        least, greatest = table.element.limits
        wanted = f"a whole number from {least} to {greatest}"
        if table.element is Element.F32:
            wanted = "a number no larger than 3.4e38"
        entry = f"`{table.name}{typed.bracketed(place)}` is {array[place]} in {path}"
        raise Diagnostic(f"{entry}, but must be {table.element.value}: {wanted}", written.span)
    entries: list[Number] = converted.ravel().tolist()
    return entries


def _misfits(array: Any, converted: Any, element: Element) -> Any:
    """Return a mask of the entries that the element cannot hold."""
    import numpy as np

    if element is Element.F32:
        return np.isinf(converted) & ~np.isinf(array)
    if array.dtype.kind == "f":
        return (converted != array) | (np.abs(array.astype("f8")) >= _EXACT_FLOATS)
    # Between 64-bit types the comparison may round, but a wrap always changes the sign.
    return (converted != array) | ((converted < 0) != (array < 0))
