"""Reads `--extent NAME=SIZE` and `--extent NAME=FIRST..END`, whose formulas name the kernel's scalars."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from lang import syntax
from lang.arithmetic import meaning
from lang.c import ctype
from lang.c.folding import integer_of
from lang.c.translate.kernel import Translation
from lang.c.translate.regions import Pointer, Region
from lang.c.tree import ZERO, Const, Expr, Var
from lang.diagnostics import Diagnostic, suggestion
from lang.sizes import formula_name, parse_formula, spelt_for_formula
from lang.types import I32


class Extent(NamedTuple):
    """The subscripts that a pointer may be given, from `first` to just before `end`."""

    first: Expr
    end: Expr


class Extents:
    def __init__(self, given: Iterable[tuple[str, str]]) -> None:
        self._given = dict(given)
        self._local_arrays: dict[str, None] = {}  # those of variable length, so far

    def of(self, translation: Translation, region: Region) -> Extent | None:
        """Return what the user says of the array that a pointer leads to."""
        return self._named(translation, region.name)

    def room(self, translation: Translation, name: str) -> Expr | None:
        """Return the most elements that the user says a local array of variable length has."""
        self._local_arrays[name] = None
        extent = self._named(translation, name)
        if extent is None:
            return None
        if extent.first != ZERO or (integer_of(extent.end) or 0) <= 0:
            message = f"--extent {name}={self._given[name]}: a local array needs a positive constant"
            raise Diagnostic(message, translation.translator.build.span)
        return extent.end

    def _named(self, translation: Translation, name: str) -> Extent | None:
        text = self._given.get(name)
        if text is None:
            return None
        first, _, end = text.rpartition("..")
        try:
            ends = [_formula(translation, spelt_for_formula(part)) if part else ZERO for part in (first, end)]
        except Diagnostic as problem:
            raise Diagnostic(f"--extent {name}={text}: {problem.message}", hint=problem.hint) from None
        return Extent(*ends)

    def first_subscript(self, translation: Translation, region: Region) -> Expr:
        """Return where the host's array starts. A linked function is given the pointer itself."""
        extent = None if translation.is_linked else self.of(translation, region)
        return extent.first if extent else ZERO

    def check_names(self, translation: Translation) -> None:
        outside = [root.variable for root in translation.knowledge.roots.values() if root.variable]
        pointers = [
            name
            for each in (*translation.parameters, *outside)
            for name in _pointers(each.name, each.type, ())
        ]
        pointers += self._local_arrays
        for name in self._given:
            if name not in pointers:
                message = f"--extent {name}: `{translation.function.name}` has no such pointer"
                raise Diagnostic(
                    message, hint=suggestion(name, pointers) or f"it has {', '.join(pointers) or 'none'}"
                )


def _pointers(name: str, own: ctype.CType, outer: tuple[ctype.Record, ...]) -> Iterator[str]:
    """Yield the names of the pointers that a value is, or leads to."""
    if isinstance(own, ctype.Pointer):
        yield name
        own = own.target
    if isinstance(own, ctype.Record) and own not in outer:
        for field in own.fields:
            yield from _pointers(f"{name}.{field.name}", field.type, (*outer, own))


def _formula(translation: Translation, text: str) -> Expr:
    build, scalars = translation.translator.build, _scalars(translation)

    def convert(node: syntax.Expression) -> Expr:
        match node:
            case syntax.Number(int(value)) if value <= I32.max:
                return Const(value)
            case syntax.Name(name):
                if name not in scalars:
                    raise Diagnostic(
                        f"there is no integer parameter `{name}`", hint=suggestion(name, scalars)
                    )
                return scalars[name]()
            case syntax.Operator(name, args) | syntax.Call(name, args) if meaning(name, len(args), I32):
                with build.into([]) as faulting:
                    result = build.op(name, *map(convert, args))
                if not faulting and result.type is I32:
                    return result
        hint = "use integers, scalar parameters, `+`, `-`, `*`, `min`, `max`, and `/` or shifts by constants"
        raise Diagnostic(f"`{node.span.text}` cannot be part of an extent", hint=hint)

    return convert(parse_formula(text))


def _scalars(translation: Translation) -> dict[str, Callable[[], Expr]]:
    """Return how to get each integer parameter, and each integer member of a struct that one points to."""
    memory = translation.translator.memory
    found: dict[str, Callable[[], Expr]] = {}

    def member(whole: Region, record: ctype.Record, field: ctype.Field) -> Expr:
        return memory.storage.input_of(memory.member(Pointer.to(whole), record, field).regions[0])

    for given in translation.parameters.values():
        if isinstance(given, Var):
            if given.type is I32:
                found[formula_name(given.name)] = partial(translation.translator.build.let, given)
        elif isinstance(record := given.type, ctype.Record) and not given.shape:
            for field in record.fields:
                if isinstance(field.type, ctype.Arithmetic) and field.type.held_as is I32:
                    found[formula_name(f"{given.name}.{field.name}")] = partial(member, given, record, field)
    return found
