"""Finds the carried values whose work can be done in another order: reductions and linear recurrences."""

from __future__ import annotations

from attrs import frozen

from lang.middle.algebra import NEUTRAL
from lang.middle.dead import use_counts
from lang.middle.ir import Carried, Const, Loop, Op, Operand, Value, operands, results, walk
from lang.middle.opcodes import OPCODES

_FAST_MATH = {"fadd": -0.0, "fmul": 1.0, "fmin": float("inf"), "fmax": float("-inf")}
SUBTRACTS = {"sub": "add", "fsub": "fadd"}


@frozen
class Reduction:
    """Each iteration takes the variable `v` to `opcode(v * factors, x)`, and nothing else there reads it.

    The factors are invariant, and only a sum has any: it is then a linear recurrence, as in Horner's rule.
    """

    opcode: str
    factors: tuple[Operand, ...] = ()

    @property
    def neutral(self) -> Const:
        return Const({**NEUTRAL, **_FAST_MATH}[self.opcode])


def associative(opcode: str, fast_math: bool) -> bool:
    return OPCODES[opcode].associative or (fast_math and opcode in _FAST_MATH)


def reductions(loop: Loop, fast_math: bool = False) -> dict[Carried, Reduction]:
    """Among the carried values of a loop of any depth, those that its own operations reduce."""
    uses = use_counts(loop.body, *operands(loop))
    readers = {arg: node for node in loop.body if isinstance(node, Op) for arg in node.args}
    inside = {loop.index, *(c.value for c in loop.carried), *(v for n in walk(loop.body) for v in results(n))}
    found = {}
    for carried in loop.carried:
        path: list[tuple[Op, Operand]] = []
        at = carried.value
        while at != carried.next and uses[at] == 1 and at in readers:
            path.append((readers[at], at))
            at = readers[at].result
        if at == carried.next and uses[at] == 1 and (reduction := _classified(path, inside, fast_math)):
            found[carried] = reduction
    return found


def _classified(path: list[tuple[Op, Operand]], inside: set[Value], fast_math: bool) -> Reduction | None:
    if any(len(op.args) != 2 or (op.opcode in SUBTRACTS and op.args[0] != at) for op, at in path):
        return None
    kinds = {SUBTRACTS.get(op.opcode, op.opcode) for op, _ in path}
    if kinds == {"add", "mul"}:
        factors = tuple(op.args[op.args[0] == at] for op, at in path if op.opcode == "mul")
        return Reduction("add", factors) if inside.isdisjoint(factors) else None
    return Reduction(*kinds) if len(kinds) == 1 and associative(min(kinds), fast_math) else None
