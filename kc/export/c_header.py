"""The header of a function that came from C, for a caller that has none of its own."""

from __future__ import annotations

from lang.typed import CFunction


def drop_in_header(name: str, function: CFunction, alignment: int, no_alias: bool) -> dict[str, str]:
    """Return the header's text by its file name. It states what the flags have promised."""
    promises = []
    if alignment > 1:
        promises.append(f"/* Arrays must start on {alignment}-byte boundaries. */")
    if no_alias:
        promises.append("/* An array that is written must not overlap any other. */")
    lines = [
        *("/* Written by kc. */", f"#ifndef KC_{name}_H", f"#define KC_{name}_H", ""),
        *("#ifdef __cplusplus", 'extern "C" {', "#endif", ""),
        *promises,
        function.prototype,
        *("", "#ifdef __cplusplus", "}", "#endif", "", "#endif", ""),
    ]
    return {f"{name}.h": "\n".join(lines)}
