"""JSON whose mistakes can be pointed at. A value's place is looked for only when it is wrong."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from lang.diagnostics import Diagnostic, Source, Span, syntax_error

Keys = tuple[str | int, ...]  # the way down to a value

_SPACE = re.compile(r"\s*")
_PUNCTUATION = re.compile(r"[\s,:]*")


def parse_json(source: Source) -> Iterator[tuple[int, Any]]:
    """Yield each document of the text, after the offset at which it starts."""
    text = source.text
    offset = 0

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if key in seen:
                raise Diagnostic(f"`{key}` is given twice in this object", source.span_at(offset))
            seen[key] = value
        return seen

    decoder = json.JSONDecoder(object_pairs_hook=unique)
    while (offset := _skip(_SPACE, text, offset)) < len(text):
        try:
            document, end = decoder.raw_decode(text, offset)
        except json.JSONDecodeError as problem:
            cause = problem.msg.removesuffix(" at").removesuffix(" starting")
            span, hint = source.span_at(problem.pos), _hint(text, problem.pos)
            raise syntax_error("this is not JSON", cause, span, hint) from None
        except RecursionError:
            raise Diagnostic("these lists nest too deep for any array", source.span_at(offset)) from None
        except ValueError:
            raise Diagnostic("a number in here has thousands of digits", source.span_at(offset)) from None
        yield offset, document
        offset = end


def locate(source: Source, offset: int, keys: Keys) -> Span:
    """Return where the value at `keys` stands, in the well-formed document that starts at `offset`."""
    text = source.text
    decode = json.JSONDecoder().raw_decode
    for key in keys:
        offset = _skip(_SPACE, text, offset + 1)  # past the opening bracket
        position = 0
        while True:
            name: str | int = position
            if isinstance(key, str):
                name, end = decode(text, offset)
                offset = _skip(_PUNCTUATION, text, end)
            if name == key:
                break
            _, end = decode(text, offset)
            offset = _skip(_PUNCTUATION, text, end)
            position += 1
    return source.span_at(offset, decode(text, offset)[1] - offset if keys else 1)


def _skip(pattern: re.Pattern[str], text: str, offset: int) -> int:
    found = pattern.match(text, offset)
    return found.end() if found else offset


def _hint(text: str, offset: int) -> str | None:
    found = text[offset : offset + 1]
    if found in ("]", "}") and text[:offset].rstrip().endswith(","):
        return "JSON allows no comma after the last item"
    if found and found in "'\u2018\u201c":
        return 'JSON names take straight double quotes, as in "n"'
    return "JSON has no comments" if found in ("#", "/") else None
