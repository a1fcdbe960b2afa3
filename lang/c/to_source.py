"""Writes a recovered function as kernel source, for people to read and edit."""

from __future__ import annotations

import math
import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from lang.arithmetic import meanings
from lang.c import tree
from lang.c.interface import Slot
from lang.c.recovered import Recovered
from lang.c.spelling import spell, spell_constant
from lang.c.to_typed import leading_test
from lang.c.tree import Array, Block, Const, Expr, Load, Op, Var
from lang.c_inputs import NULL_MARK, filled
from lang.signature import Role
from lang.sizes import formula_name
from lang.typed import bracketed
from lang.types import F32, I32, Number

_WIDTH = 100
_INDENT = "  "
_UPDATES = ("+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", ">>>")
_RESERVED = {name for own in (I32, F32) for name, _ in meanings(own)} | {"assume", "while", "continue"}


def kernel_source(recovered: Recovered) -> tuple[str, str]:
    """Return the kernel's name and the text of its file."""
    name = formula_name(recovered.signature.name)
    return name, "\n".join(_Writer(recovered).file(name)) + "\n"


class _Writer:
    def __init__(self, recovered: Recovered) -> None:
        self._recovered = recovered
        self._names: dict[Var | Array, str] = {}
        self._in_scope: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self._assignments = Counter(
            each.variable for each in tree.walk(recovered.body) if isinstance(each, tree.Set)
        )

    def file(self, name: str) -> Iterator[str]:
        recovered, span = self._recovered, self._recovered.function.span
        origin = os.path.basename(span.source.name).encode("unicode_escape").decode()
        yield f"# `{recovered.function.name}`, imported from line {span.line} of {origin}."
        self._in_scope.append(name)
        slots = [slot for slot in recovered.slots if not _is_table(slot)]
        for slot in sorted(slots, key=lambda slot: bool(slot.parameter.sizes)):  # sizes name the scalars
            self._declare(slot.inside, slot.parameter.name.replace(NULL_MARK, "_is_null"))
        tables = list(self._tables())
        yield from ["", *tables, ""] if tables else ()
        self._body()
        yield from self._header(name, slots)
        yield from self._lines
        yield "}"

    def _declare(self, entity: Var | Array, wanted: str) -> str:
        stem = name = formula_name(wanted or "t")
        copies = 1
        while name in self._in_scope or name in _RESERVED:
            copies += 1
            name = f"{stem}_{copies}"
        self._in_scope.append(name)
        self._names[entity] = name
        return name

    def _declare_index(self, index: Var) -> str:
        free = (name for name in (index.name, *"ijklm") if name not in self._in_scope)
        return self._declare(index, next(free, index.name))

    def _spell(self, value: Expr) -> str:
        return spell(value, self._names.__getitem__)

    def _type(self, array: Array) -> str:
        return array.element.value + "".join(f"[{self._spell(size)}]" for size in array.sizes if size)

    def _tables(self) -> Iterator[str]:
        tables = {array: array.data for array in tree.loaded(self._recovered.body) if array.data is not None}
        for slot in filter(_is_table, self._recovered.slots):
            if isinstance(array := slot.inside, Array):
                tables[array] = tuple(filled(slot.parameter, math.prod(_shape(array))))
            else:
                (value,) = slot.parameter.default or ()
                yield f"const {self._declare(array, array.name)} = {spell_constant(Const(value, array.type))}"
        for array, data in tables.items():
            entries = _nested(data, _shape(array), array)
            text = f"const {self._declare(array, array.name)}: {self._type(array)} = {entries}"
            yield from textwrap.wrap(text, _WIDTH, subsequent_indent=_INDENT, break_on_hyphens=False)

    def _header(self, name: str, slots: list[Slot]) -> Iterator[str]:
        scalars = [slot for slot in slots if isinstance(slot.inside, Var)]
        parameters = [f"{self._names[slot.inside]}: {slot.parameter.element.value}" for slot in scalars]
        arrays = []
        renamed = {formula_name(slot.parameter.name): self._names[slot.inside] for slot in scalars}
        for parameter, inside, _, is_guess in slots:
            if isinstance(inside, Array):
                sizes = [
                    re.sub(r"\w+(?![\w(])", lambda word: renamed.get(word[0], word[0]), s)
                    for s in parameter.sizes
                ]
                if is_guess:
                    sizes[0] = self._declare(Var("", I32, inside.span), f"{self._names[inside]}_length")
                    parameters.append(f"{sizes[0]}: i32")
                if len(inside.sizes) < len(sizes):
                    sizes = [" * ".join(size if size.isalnum() else f"({size})" for size in sizes)]
                role = "" if parameter.role is Role.IN else f"{parameter.role.value} "
                arrays.append(f"{role}{self._names[inside]}: {inside.element.value}{bracketed(sizes)}")
        returns = self._recovered.signature.returns
        ending = f") -> {returns.value} {{" if returns else ") {"
        line = f"kernel {name}({', '.join(parameters + arrays)}{ending}"
        if len(line) <= _WIDTH:
            yield line
        else:
            yield from (f"kernel {name}(", *(f"{_INDENT}{each}," for each in parameters + arrays), ending)

    def _body(self) -> None:
        body, result = self._recovered.body, self._recovered.result
        for array in tree.stored(body) | tree.loaded(body):
            if array.role is Role.LOCAL:
                self._write(f"var {self._declare(array, array.name)}: {self._type(array)}")
        last = body[-1] if body else None
        if result and isinstance(last, tree.Set) and last.variable is result:
            self._statements(body[:-1])
            self._write(f"return {self._spell(last.value)}")
        else:
            self._statements(body)
            if result:
                self._write(f"return {self._spell(result)}")

    def _write(self, line: str) -> None:
        self._lines.append(_INDENT * self._depth + line)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer = len(self._in_scope)
        yield
        del self._in_scope[outer:]

    def _block(self, opening: str, block: Block) -> None:
        self._write(f"{opening} {{")
        self._depth += 1
        with self._scope():
            self._statements(block)
        self._depth -= 1

    def _statements(self, block: Block) -> None:
        for each in block:
            match each:
                case tree.Set(variable) if variable not in self._names or not variable.mutable:
                    value, keyword = self._spell(each.value), "var" if self._is_assigned(variable) else "let"
                    self._write(f"{keyword} {self._declare(variable, variable.name)} = {value}")
                case tree.Set():
                    self._assignment(each.variable, each.value)
                case tree.Store():
                    self._assignment(Load(each.array, each.subscripts, each.span), each.value)
                case tree.Break():
                    self._write("break")
                case _:
                    self._compound(each)

    def _is_assigned(self, variable: Var) -> bool:
        return variable.mutable and self._assignments[variable] > 1

    def _assignment(self, target: Expr, value: Expr) -> None:
        if isinstance(value, Op) and value.name in _UPDATES and value.args[:-1] == (target,):
            self._write(f"{self._spell(target)} {value.name}= {self._spell(value.args[1])}")
        else:
            self._write(f"{self._spell(target)} = {self._spell(value)}")

    def _compound(self, statement: tree.Statement) -> None:
        if isinstance(statement, tree.If):
            self._branch("if", statement)
        elif isinstance(statement, tree.Loop):
            goes_on, rest = leading_test(statement)
            self._block(f"while {self._spell(goes_on)}", rest)
        elif isinstance(statement, tree.For):
            bounds = f"{self._spell(statement.low)}..{self._spell(statement.high)}"
            with self._scope():
                self._block(f"for {self._declare_index(statement.index)} in {bounds}", statement.body)
        self._write("}")

    def _branch(self, opening: str, branch: tree.If) -> None:
        self._block(f"{opening} {self._spell(branch.condition)}", branch.then)
        match branch.otherwise:
            case (tree.If() as only,):
                self._branch("} else if", only)
            case (_, *_):
                self._block("} else", branch.otherwise)


def _is_table(slot: Slot) -> bool:
    """Return whether a parameter is a global with contents that the kernel only reads."""
    return (
        bool(slot.parameter.default)
        and slot.parameter.role is Role.IN
        and NULL_MARK not in slot.parameter.name
    )


def _shape(array: Array) -> list[int]:
    return [int(size.value) for size in array.sizes if isinstance(size, Const)]


def _nested(data: tuple[Number, ...], shape: list[int], array: Array) -> str:
    if len(shape) == 1:
        own = array.element.promoted
        is_plain = own is I32
        return f"[{', '.join(str(each) if is_plain else spell_constant(Const(each, own)) for each in data)}]"
    stride = len(data) // shape[0]
    rows = (_nested(data[start : start + stride], shape[1:], array) for start in range(0, len(data), stride))
    return f"[{', '.join(rows)}]"
