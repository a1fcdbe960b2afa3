"""C's structs in input and output files, where they are objects, and in a signature, where they are paths.

The member `n` of the struct `S` is the parameter `S.n`. That of an array of structs is the array `S[].n`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lang.json_positions import Keys


class Member(NamedTuple):
    """What a file gives for one path, and the keys that lead to it or to the list of structs around it."""

    value: Any
    keys: Keys


def plain_path(name: str) -> str:
    """Return a path without its brackets."""
    return name.replace("[]", "")


def members(given: Mapping[str, Any]) -> dict[str, Member]:
    """Return everything that is not an object, by its plain path. A list of objects gives a list for each."""
    return {path: member for name, value in given.items() for path, member in _members(name, value, (name,))}


def _members(path: str, value: Any, keys: Keys) -> Iterator[tuple[str, Member]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _members(f"{path}.{name}", inner, (*keys, name))
    elif _holds_objects(value):
        rows = [dict(_members(path, each, keys)) for each in value]
        for name in dict.fromkeys(name for row in rows for name in row):
            yield name, Member([row[name].value if name in row else None for row in rows], keys)
    else:
        yield path, Member(value, keys)


def _holds_objects(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, Mapping)


def gathered(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return outputs by path as objects, and lists of objects."""
    whole: dict[str, Any] = {}
    for path, value in outputs.items():
        _place(whole, path.split("."), value)
    return whole


def _place(record: dict[str, Any], path: list[str], value: Any) -> None:
    first, *rest = path
    name = plain_path(first)
    record[name] = _filled(record.get(name), first.count("[]"), rest, value) if rest else value


def _filled(earlier: Any, rank: int, path: list[str], value: Any) -> Any:
    """Return an object, or lists of them, with one more member."""
    if rank and hasattr(value, "__len__"):
        rows = earlier if isinstance(earlier, list) and len(earlier) == len(value) else [None] * len(value)
        return [_filled(row, rank - 1, path, each) for row, each in zip(rows, value, strict=True)]
    record = earlier if isinstance(earlier, dict) else {}
    _place(record, path, value)
    return record
