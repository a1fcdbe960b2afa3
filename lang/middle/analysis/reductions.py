"""Finds the carried values whose work can be done in another order: reductions and linear recurrences."""

from __future__ import annotations

from attrs import frozen

from lang.middle.algebra import NEUTRAL
from lang.middle.ir import Carried, Const, Loop, Op, Value, operands, results, walk
from lang.middle.opcodes import OPCODES
from lang.middle.transforms.dead_code import use_counts
from lang.types import F32

_FAST_MATH = {"fadd": -0.0, "fmul": 1.0, "fmin": float("inf"), "fmax": float("-inf")}
SUBTRACTS = {"sub": "add", "fsub": "fadd"}


@frozen
class Reduction:
    """Each iteration takes the variable `v` to `opcode(v, x)`, and nothing else there reads it.

    With `linear` it goes to `gain * v + x` instead, as in Horner's rule, by way of those operations.
    """

    opcode: str
    linear: tuple[Op, ...] = ()

    @property
    def neutral(self) -> Const:
        if self.opcode in _FAST_MATH:
            return Const(_FAST_MATH[self.opcode], F32)
        return Const(NEUTRAL[self.opcode])


def associative(opcode: str, fast_math: bool) -> bool:
    return OPCODES[opcode].associative or (fast_math and opcode in _FAST_MATH)


def reductions(loop: Loop, fast_math: bool = False) -> dict[Carried, Reduction]:
    """Among the carried values of a loop of any depth, those that its own operations reduce."""
    uses = use_counts(loop.body, *operands(loop))
    inside = {loop.index, *(c.value for c in loop.carried), *(v for n in walk(loop.body) for v in results(n))}
    found = {}
    for carried in loop.carried:
        tainted, path = {carried.value}, []
        for op in (node for node in loop.body if isinstance(node, Op) and not tainted.isdisjoint(node.args)):
            tainted.add(op.result)
            path.append(op)
        reads = sum(arg in tainted for op in path for arg in op.args)
        if not path or path[-1].result != carried.next or sum(uses[value] for value in tainted) != reads + 1:
            continue
        if (
            reads == len(path)
            and (opcode := _common_opcode(path, tainted))
            and associative(opcode, fast_math)
        ):
            found[carried] = Reduction(opcode)
        elif all(_is_linear(op, tainted, inside) for op in path):
            found[carried] = Reduction("add", tuple(path))
    return found


def _common_opcode(path: list[Op], tainted: set[Value]) -> str | None:
    kinds = {SUBTRACTS.get(op.opcode, op.opcode) if op.args[0] in tainted else op.opcode for op in path}
    return kinds.pop() if len(kinds) == 1 else None


def _is_linear(op: Op, tainted: set[Value], inside: set[Value]) -> bool:
    if op.opcode == "mul":
        return not inside.issuperset(op.args)
    if op.opcode == "shl":
        return op.args[0] in tainted and op.args[1] not in inside
    return op.opcode in ("add", "sub", "neg")
