"""Works out which part of an object each entry of an initialiser is for (C17, 6.7.9).

libclang shows the list as it was written, so designators and omitted braces are still to be resolved.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from attrs import define
from clang.cindex import Cursor

from lang.c import ctype, syntax
from lang.c.ctype import Array, CType, Record, refusal
from lang.c.read.libclang import evaluate, kind_name
from lang.c.syntax import Initial

ReadExpression = Callable[[Cursor, CType], syntax.Expression]  # given the type that is wanted


@define
class _Level:
    """An array or a struct that is being filled, and the part of it whose turn it is."""

    whole: Array | Record
    offset: int
    position: int = 0

    @property
    def is_full(self) -> bool:
        if isinstance(self.whole, Array):
            return isinstance(self.whole.length, int) and self.position >= self.whole.length
        return self.position >= len(self.whole.fields)

    @property
    def part(self) -> tuple[CType, int]:
        """Return the type and the offset of the current part."""
        if isinstance(self.whole, Array):
            size = ctype.constant_size(self.whole.element) or 0
            return self.whole.element, self.offset + self.position * size
        field = self.whole.fields[self.position]
        return field.type, self.offset + field.offset

    def advance(self) -> None:
        self.position += 1
        if isinstance(self.whole, Record) and self.whole.is_union:
            self.position = len(self.whole.fields)


def read_initialiser(cursor: Cursor, own: CType, read: ReadExpression, offset: int = 0) -> Iterator[Initial]:
    """Yield the parts that an initialiser gives to an object of this type."""
    if kind_name(cursor) != "INIT_LIST_EXPR":
        yield from _whole(read(cursor, own), own, offset)
    elif isinstance(own, Array | Record):
        yield from _entries(cursor, _Level(own, offset), read)
    else:
        for entry in list(cursor.get_children())[:1]:
            yield from read_initialiser(entry, own, read, offset)


def _whole(value: syntax.Expression, own: CType, offset: int) -> Iterator[Initial]:
    if isinstance(own, Array) and isinstance(value, syntax.Name):  # a string
        size = ctype.constant_size(own) or 0
        for character in (value.variable.initialiser or ())[:size]:
            yield Initial(offset + character.offset, own.element, character.value)
    else:
        yield Initial(offset, own, value)


def _entries(cursor: Cursor, outermost: _Level, read: ReadExpression) -> Iterator[Initial]:
    levels = [outermost]
    for entry in cursor.get_children():
        if kind_name(entry) == "UNEXPOSED_EXPR" and entry.type.kind.name == "VOID":
            *designators, entry = entry.get_children()
            levels = _designate(outermost, designators, partial(read, entry, ctype.Void()))
        while len(levels) > 1 and levels[-1].is_full:
            levels.pop()
            levels[-1].advance()
        if levels[-1].is_full:
            return  # clang drops what is left over, too
        own, offset = levels[-1].part
        if kind_name(entry) == "INIT_LIST_EXPR":
            yield from read_initialiser(entry, own, read, offset)
        else:
            value = read(entry, own)
            while isinstance(own, Array | Record) and not _fills(value, own):  # its braces were left out
                levels.append(_Level(own, offset))
                own, offset = levels[-1].part
            yield from _whole(value, own, offset)
        levels[-1].advance()


def _fills(value: syntax.Expression, own: Array | Record) -> bool:
    if isinstance(own, Record):
        return value.type is own or not own.fields
    return isinstance(value.type, Array) and isinstance(own.element, ctype.Arithmetic)


def _designate(
    outermost: _Level, designators: list[Cursor], value: Callable[[], syntax.Expression]
) -> list[_Level]:
    """Return the levels that lead to the part that `.field` and `[index]` name."""
    levels = [outermost]
    for number, designator in enumerate(designators):
        if number:
            own, offset = levels[-1].part
            if not isinstance(own, Array | Record):
                raise refusal("a range of elements in an initialiser", value().span, "list each element")
            levels.append(_Level(own, offset))
        whole = levels[-1].whole
        if isinstance(whole, Record):
            names = [field.name for field in whole.fields]
            name = designator.spelling if designator.spelling.isidentifier() else ""
            if names.count(name) != 1:
                raise refusal("this designator", value().span, "list the fields in order")
            levels[-1].position = names.index(name)
        else:
            levels[-1].position = int(evaluate(designator) or 0)
    return levels
