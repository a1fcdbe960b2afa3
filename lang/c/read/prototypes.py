"""Spells a function's prototype so that it needs none of its own file's declarations."""

from __future__ import annotations

import re

from clang.cindex import Cursor, Type


def prototype(function: Cursor) -> str:
    """Return the declarations that a caller needs. A struct without a tag is pointed to as `void`."""
    tags: dict[str, None] = {}
    parameters = []
    for parameter in function.get_arguments():
        parameters.append(_declaration(parameter.type, parameter.spelling, tags))
    opening = f"{_declaration(function.result_type, function.spelling, tags)}("
    listed = f",\n{' ' * len(opening)}".join(parameters) or "void"
    return "".join(f"{tag};\n" for tag in tags) + f"{opening}{listed});"


def _declaration(written: Type, name: str, tags: dict[str, None]) -> str:
    own = written.get_canonical()
    kind = own.kind.name
    if kind == "POINTER" or kind.endswith("ARRAY"):
        target = own.get_pointee() if kind == "POINTER" else own.element_type
        is_const = own.spelling.startswith("const ")
        rows = ""
        while target.kind.name.endswith("ARRAY"):
            rows += f"[{target.element_count}]" if target.kind.name == "CONSTANTARRAY" else "[*]"
            target = target.element_type
        declared = _declaration(target, f"(*{name}){rows}" if rows else f"*{name}", tags)
        return f"const {declared}" if is_const and not declared.startswith("const ") else declared
    if kind == "ENUM":
        return _declaration(own.get_declaration().enum_type, name, tags)
    spelling = re.sub(r"^(const |volatile )+", "", own.spelling)
    if re.fullmatch(r"(struct|union) \w+", spelling):
        tags[spelling] = None
    elif kind == "RECORD" or kind.startswith("FUNCTION"):
        spelling = "void"
    return f"{spelling} {name}".rstrip()
