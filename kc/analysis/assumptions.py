"""Proposes the `assume`s that might speed up a loop, and adds them to a kernel so that they can be tried."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from attrs import evolve, frozen

from backend.result import LoopReport
from lang import typed
from lang.check.promises import find_promises
from lang.middle import ir
from lang.middle.analysis.uses import arithmetic_behind
from lang.types import I32, Number

# A count of this much fills most pipelines, and a dependence over this many iterations holds none back.
PLENTY = 16
_MULTIPLES = (8, 4, 2)  # the usual factors of unrolling


@frozen
class Assumption:
    """That a scalar parameter is at least `least`, and a multiple of `factor`."""

    name: str
    least: int
    factor: int = 1

    def __str__(self) -> str:
        bound = f"{self.name} >= {self.least}"
        return f"{bound} && {self.name} % {self.factor} == 0" if self.factor > 1 else bound


def assume_sizes(kernel: ir.Kernel, loop: LoopReport, scalars: Mapping[str, Number]) -> list[Assumption]:
    """Return what would spare a loop and those around it their guards and leftovers, true of `scalars`."""
    counts = []
    for outer in ir.loops(kernel.body):
        holds_loop = any(inner.info.id == loop.loop.info.id for inner in ir.loops((outer,)))
        if holds_loop and outer.count is not None:
            counts.append(outer.count)
    assumptions = []
    for name in _parameters_behind(kernel, counts):
        value = int(scalars[name])
        if value > 0:
            factor = next((factor for factor in _MULTIPLES if value % factor == 0), 1)
            assumptions.append(Assumption(name, min(value, PLENTY), factor))
    return assumptions


def assume_apart(kernel: ir.Kernel, loop: LoopReport, array: str) -> list[Assumption]:
    """Return bounds on the parameters that may set a loop's loads and stores of an array apart."""
    reached = []
    for original in ir.loops(kernel.body):
        if original.info.id == loop.loop.info.id:
            for node in ir.walk(original.body):
                if isinstance(node, ir.Load | ir.Store) and node.place.array.name == array:
                    reached.append(_parameters_behind(kernel, node.place.subscripts))
    # A parameter that moves every access alike sets none apart.
    names = [name for name in kernel.scalars if 0 < sum(name in each for each in reached) < len(reached)]
    return [Assumption(name, PLENTY) for name in names]


def _parameters_behind(kernel: ir.Kernel, operands: Iterable[ir.Operand]) -> list[str]:
    """Return the `i32` parameters from which arithmetic alone leads to any of the operands."""
    reached = arithmetic_behind(kernel.body, operands)
    return [name for name, value in kernel.scalars.items() if value in reached and value.type is I32]


def with_assumptions(kernel: typed.Kernel, assumptions: Iterable[Assumption]) -> typed.Kernel:
    """Return the kernel as if its first statement were an `assume` of all these."""
    function = kernel.function
    span, word = function.span, typed.ValueType(I32)
    variables = {each.name: each for each in function.parameters if isinstance(each, typed.Variable)}

    def apply(operator: str, left: typed.Expression, right: int) -> typed.Expression:
        return typed.Apply(operator, (left, typed.Constant(right, word, span)), word, span)

    conditions = []
    for assumption in assumptions:
        value = typed.Read(variables[assumption.name], span)
        conditions.append(apply(">=", value, assumption.least))
        if assumption.factor > 1:
            conditions.append(apply("==", apply("%", value, assumption.factor), 0))
    function = evolve(function, body=(*(typed.Assume(each, span) for each in conditions), *function.body))
    promises, checked_on_entry = find_promises(function)
    signature = evolve(kernel.signature, promises=promises)
    return evolve(kernel, function=function, signature=signature, checked_on_entry=checked_on_entry)
