"""Turns clang's types into ours."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clang.cindex import Cursor, Type

from lang.c import ctype, syntax
from lang.c.ctype import CType, Field, Record, Unsupported
from lang.c.read.libclang import expanded_text, kind_name

_SIGNED = ("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG", "WCHAR")
_UNSIGNED = ("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG", "CHAR16", "CHAR32")
_ARRAYS = ("CONSTANTARRAY", "INCOMPLETEARRAY", "VARIABLEARRAY")

DOUBLE = Unsupported("`double`", "pass --double-as-float, or write `float` and constants such as `0.5f`", 8)
FUNCTION = Unsupported("a function pointer", "call the function by name, choosing with `if` or `switch`")
_BIT_FIELD = Unsupported("a bit-field", "use a whole integer, with shifts and masks")
_REFERENCE = Unsupported("a C++ reference", "pass a pointer", 4)
_OTHERS = {
    "FUNCTIONPROTO": FUNCTION,
    "FUNCTIONNOPROTO": FUNCTION,
    "LVALUEREFERENCE": _REFERENCE,
    "RVALUEREFERENCE": _REFERENCE,
    "COMPLEX": Unsupported("`_Complex`", "keep the real and imaginary parts in two numbers", 8),
}
_PLAIN_TYPES = "use integers of up to 64 bits, `float`, and arrays and structs of those"


class TypeReader:
    """Reads types. A struct is one object in all the files that declare it."""

    def __init__(self, double_as_float: bool) -> None:
        self._double_as_float = double_as_float
        self.has_long = False  # whether any type so far is one that a 64-bit host makes wider
        self._records: dict[tuple[str, int, int], Record] = {}

    def read(self, written: Type, lengths: Iterator[int | syntax.Expression] | None = None) -> CType:
        """Return a type. `lengths` gives those that its declarator has, from the innermost out."""
        own = written.get_canonical()
        kind = _kind_of(own)
        if kind in _SIGNED or kind in _UNSIGNED:
            self.has_long |= kind in ("LONG", "ULONG")
            return ctype.integer(own.get_size(), signed=kind in _SIGNED)
        if kind in _ARRAYS:
            element = self.read(own.element_type, lengths)
            if kind != "VARIABLEARRAY":
                return ctype.Array(element, own.element_count if kind == "CONSTANTARRAY" else None)
            # To clang, any array of rows of variable length is variable too, as is `a[3][n]`.
            may_be_constant = _kind_of(own.element_type) == "VARIABLEARRAY"
            length = next(
                (each for each in lengths or () if may_be_constant or not isinstance(each, int)), None
            )
            if length is None:
                return Unsupported(
                    "this variable-length array type", "index a flat array, as in `a[i * n + j]`"
                )
            return ctype.Array(element, length)
        match kind:
            case "BOOL":
                return ctype.BOOL
            case "FLOAT":
                return ctype.FLOAT
            case "DOUBLE" | "LONGDOUBLE":
                return ctype.FLOAT if self._double_as_float else DOUBLE
            case "VOID":
                return ctype.Void()
            case "NULLPTR":
                return ctype.Pointer(ctype.Void())
            case "POINTER":
                return ctype.Pointer(self.read(own.get_pointee(), lengths))
            case "ENUM":
                return self.read(own.get_declaration().enum_type)
            case "RECORD":
                return self._record(own)
        return _OTHERS.get(kind) or Unsupported(f"the type `{own.spelling}`", _PLAIN_TYPES)

    def _record(self, own: Type) -> CType:
        declaration = own.get_declaration()
        name = own.spelling.removeprefix("const ").removeprefix("volatile ")
        if own.get_size() < 0:
            return Unsupported(
                f"`{name}`, whose fields are not in sight,", "include the header that defines it"
            )
        kinds = {kind_name(child) for child in declaration.get_children()}
        if not own.is_pod() or "CXX_BASE_SPECIFIER" in kinds:
            return Unsupported(f"the C++ class `{name}`", "use a plain struct, or arrays")
        key = (declaration.get_usr(), declaration.location.line, declaration.location.column)
        if key not in self._records:
            is_union = kind_name(declaration) == "UNION_DECL"
            record = self._records[key] = Record(name, own.get_size(), own.get_align(), is_union)
            record.fields += [self._field(each) for each in own.get_fields()]
        return self._records[key]

    def _field(self, declaration: Cursor) -> Field:
        name = declaration.spelling if declaration.spelling.isidentifier() else ""
        own = _BIT_FIELD if declaration.is_bitfield() else self.read(declaration.type)
        return Field(name, own, declaration.get_field_offsetof() // 8)


def _kind_of(own: Type) -> str:
    try:
        return str(own.kind.name)
    except ValueError:  # the binding has no name for the newest kinds
        return "UNKNOWN"


def is_const(written: Type) -> bool:
    """Return whether an object of this type cannot be changed."""
    own = written.get_canonical()
    return bool(own.is_const_qualified()) or (_kind_of(own) in _ARRAYS and is_const(own.element_type))


def is_restrict(parameter: Cursor) -> bool:
    """Return whether a parameter is `restrict`, as an array may say in its brackets."""
    own = parameter.type.get_canonical()
    if _kind_of(own) in _ARRAYS:
        written = " ".join(token.spelling for token in parameter.get_tokens())  # clang prints no `[restrict]`
        return any(
            re.search(r"^[^]]*\[[^]]*\b_*restrict_*\b", text) for text in (written, expanded_text(parameter))
        )
    return bool(own.is_restrict_qualified())


def is_volatile(written: Type) -> bool:
    """Return whether the type is, holds or points to something `volatile`, other than in a struct."""
    return "volatile" in written.get_canonical().spelling.replace("*", " ").split()
