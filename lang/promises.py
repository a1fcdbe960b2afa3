"""Holds a call's scalars against the promises in a signature, and makes up scalars that keep them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise

from lang import syntax
from lang.arithmetic import ArithmeticFault, single
from lang.diagnostics import Diagnostic
from lang.signature import Element, Parameter, Promise, Signature
from lang.sizes import evaluate, parse_formula
from lang.types import Number

_REACH = 70  # how far from a wanted value the search looks at every integer
_LARGEST_POWER = 20  # of two, among the values that it tries beyond that
_MAX_TRIALS = 50_000  # values tried for one group of scalars


class BrokenPromise(Diagnostic):
    """The condition of an `assume` is false."""


def check_promises(signature: Signature, inputs: Mapping[str, object]) -> None:
    """Refuse inputs whose scalars break a promise."""
    scalars = {name: value for name, value in inputs.items() if isinstance(value, int | float)}
    for promise in signature.promises:
        if not _holds(promise.condition, scalars):
            used = {name: scalars[name] for name in names_in(promise.condition) if name in scalars}
            raise BrokenPromise(f"{_describe(promise)} is broken{describe_scalars(used)}", promise.span)


def describe_scalars(scalars: Mapping[str, Number]) -> str:
    """Return the end of a message that gives the values on which a promise was tested."""
    values = ", ".join(f"{name} = {value}" for name, value in scalars.items())
    return f", with {values}" if values else ""


def names_in(formula: str) -> list[str]:
    """Return the scalars that a size or a promise reads."""
    return list(dict.fromkeys(leaf.name for leaf in _leaves(formula) if isinstance(leaf, syntax.Name)))


def keep_promises(
    signature: Signature, wanted: Mapping[str, Number], fixed: Collection[str] = ()
) -> dict[str, Number]:
    """Return scalars near the wanted ones that keep every promise. Those that are `fixed` do not move."""
    scalars = dict(wanted)
    conditions = [promise.condition for promise in signature.promises]
    conditions += [f"({size}) >= 0" for parameter in signature.parameters for size in parameter.sizes]
    for promise in signature.promises:
        if _holds(promise.condition, scalars):
            continue
        free = _linked_scalars(promise.condition, conditions, fixed)
        if not free:
            check_promises(Signature(signature.name, (), promises=(promise,)), scalars)
        parameters = [parameter for parameter in signature.parameters if parameter.name in free]
        if not _Search(parameters, conditions, scalars).run():
            names = ", ".join(f"`{parameter.name}`" for parameter in parameters)
            message = f"cannot make up a value for {names} that keeps {_describe(promise)} and all the others"
            raise Diagnostic(message, promise.span, "give real data with --input, or scalars with --set")
    return scalars


def _describe(promise: Promise) -> str:
    return f"the promise `{promise.condition}`" + (f" of {promise.origin}" if promise.origin else "")


def _holds(condition: str, scalars: Mapping[str, Number]) -> bool:
    try:
        return evaluate(condition, scalars) != 0
    except (ArithmeticFault, RecursionError):
        return False


def _leaves(formula: str) -> Iterator[syntax.Expression]:
    pending = [parse_formula(formula)]
    while pending:
        node = pending.pop()
        if isinstance(node, syntax.Operator | syntax.Call):
            pending += reversed(node.args)
        else:
            yield node


def _linked_scalars(start: str, conditions: list[str], fixed: Collection[str]) -> set[str]:
    """Return the free scalars of one condition, and all that other conditions tie to those."""
    groups = [set(names_in(condition)).difference(fixed) for condition in conditions]
    linked = set(names_in(start)).difference(fixed)
    while more := [group for group in groups if group & linked and not group <= linked]:
        linked = linked.union(*more)
    return linked


class _Search:
    """Backtracks over the values of a few scalars, testing each condition once its scalars are chosen."""

    def __init__(self, free: list[Parameter], conditions: list[str], scalars: dict[str, Number]) -> None:
        self._names = [parameter.name for parameter in free]
        self._scalars = scalars
        self._due: list[list[str]] = [[] for _ in free]  # for each scalar, the conditions that it completes
        literals: list[Number] = []
        for condition in conditions:
            if positions := [self._names.index(name) for name in names_in(condition) if name in self._names]:
                self._due[max(positions)].append(condition)
                literals += [leaf.value for leaf in _leaves(condition) if isinstance(leaf, syntax.Number)]
        self._candidates = [_candidates(p.element, scalars[p.name], literals) for p in free]
        self._trials = 0

    def run(self, position: int = 0) -> bool:
        """Choose the scalars from this one on, in place, and return whether that succeeded."""
        if position == len(self._names):
            return True
        for value in self._candidates[position]:
            self._trials += 1
            if self._trials > _MAX_TRIALS:
                return False
            self._scalars[self._names[position]] = value
            kept = all(_holds(condition, self._scalars) for condition in self._due[position])
            if kept and self.run(position + 1):
                return True
        return False


def _candidates(element: Element, wanted: Number, literals: list[Number]) -> list[Number]:
    """Return the values to try for a scalar: positive ones before others, and the nearest first."""
    marks = sorted({0, *literals, *(-literal for literal in literals)})
    values: set[Number] = {wanted}
    values.update(mark + offset for mark in marks for offset in (-1, 0, 1))
    if element is Element.F32:
        values.update((low + high) / 2 for low, high in pairwise(marks))
        values = {single(value) for value in values}
    else:
        values.update(range(int(wanted) - _REACH, int(wanted) + _REACH + 1))
        values.update(1 << power for power in range(_LARGEST_POWER + 1))
        least, greatest = element.limits
        values = {int(value) for value in values if least <= value <= greatest}
    return sorted(values, key=lambda value: (value <= 0, abs(value - wanted), value))
