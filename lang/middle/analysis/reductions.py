"""Finds the carried values whose work can be done in another order: reductions and linear recurrences."""

from __future__ import annotations

from attrs import frozen

from lang.middle.algebra import identities
from lang.middle.analysis.uses import use_counts
from lang.middle.ir import Carried, Const, Loop, Op, Value, block_arguments, operands, results, walk
from lang.middle.opcodes import OPCODES
from lang.types import F32, Type

# The float operations that fast math treats as associative, each with its neutral element.
_FAST_MATH = {"fadd": -0.0, "fmul": 1.0, "fmin": float("inf"), "fmax": float("-inf")}
SUBTRACTS = {"sub": "add", "fsub": "fadd"}  # each subtraction, and the addition whose sums it may be part of


@frozen
class Reduction:
    """Each iteration takes the variable `v` to `opcode(v, x)`, and nothing else there reads it.

    With `linear` it goes to `gain * v + x` instead, as in Horner's rule, by way of those operations.
    """

    opcode: str
    linear: tuple[Op, ...] = ()

    def neutral(self, kind: Type) -> Const:
        """Return the value from which a partial result of this type starts."""
        if self.opcode in _FAST_MATH:
            return Const(_FAST_MATH[self.opcode], F32)
        return Const(identities(kind)[self.opcode], kind)


def is_associative(opcode: str, fast_math: bool) -> bool:
    """Return whether operations of this kind may be regrouped."""
    return OPCODES[opcode].associative or (fast_math and opcode in _FAST_MATH)


def reductions(loop: Loop, fast_math: bool = False) -> dict[Carried, Reduction]:
    """Return those carried values of a loop of any depth that its own operations reduce."""
    uses = use_counts(loop.body, *operands(loop))
    inside = set(block_arguments(loop))
    for node in walk(loop.body):
        inside.update(results(node))
    found = {}
    for carried in loop.carried:
        derived = {carried.value}  # the values that depend on the variable
        path = []  # and the operations that make them
        for node in loop.body:
            if isinstance(node, Op) and not derived.isdisjoint(node.args):
                derived.add(node.result)
                path.append(node)
        if not path or path[-1].result != carried.next:
            continue
        reads = sum(len([arg for arg in op.args if arg in derived]) for op in path)
        if sum(uses[value] for value in derived) != reads + 1:  # the one is the loop's own use of `next`
            continue
        is_chain = reads == len(path)
        opcode = _common_opcode(path, derived)
        if is_chain and opcode and is_associative(opcode, fast_math):
            found[carried] = Reduction(opcode)
        elif all(_is_linear(op, derived, inside) for op in path):
            found[carried] = Reduction("add", tuple(path))
    return found


def _common_opcode(path: list[Op], derived: set[Value]) -> str | None:
    """Return the one opcode of the path, if it has one. Subtracting from the variable counts as adding."""
    kinds = {SUBTRACTS.get(op.opcode, op.opcode) if op.args[0] in derived else op.opcode for op in path}
    return kinds.pop() if len(kinds) == 1 else None


def _is_linear(op: Op, derived: set[Value], inside: set[Value]) -> bool:
    """Return whether the operation adds to the variable, or scales it by an invariant."""
    if op.opcode == "mul":
        return not inside.issuperset(op.args)
    if op.opcode == "shl":
        return op.args[0] in derived and op.args[1] not in inside
    return op.opcode in ("add", "sub", "neg")
