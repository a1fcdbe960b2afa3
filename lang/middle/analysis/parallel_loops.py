"""Whether a loop's iterations may run at once, on several cores, and if not, what stops them.

They may when no dependence through memory crosses iterations, and each carried variable is an induction or a
reduction (Allen and Kennedy 2002, chapters 5 and 6). Everything that is not proven counts as a dependence.
"""

from __future__ import annotations

from attrs import frozen

from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import Dependence, MemoryAccess, carried_by
from lang.middle.analysis.reductions import SUBTRACTS, associative
from lang.middle.ir import Array, Body, Carried, Loop, Op, Operand, Store, Value, operands, walk
from lang.signature import Role


@frozen
class Division:
    reductions: dict[
        Carried, str
    ]  # the opcode that combines the cores' parts; other variables are inductions
    private: tuple[Array, ...]  # locals of one iteration, of which each core needs its own


def division(loop: Loop, affine: AffineAnalysis, fast_math: bool) -> Division | str:
    """How to divide the loop, or why it cannot be."""
    if loop.keep_going is not None:
        return "`break` makes each iteration depend on those before it"
    private = []
    for dependence in carried_by(loop, affine):
        if not _belongs_to(dependence.source.place.array, loop, affine):
            return _described(dependence)
        private.append(dependence.source.place.array)
    reductions = {}
    for carried in (carried for carried in loop.carried if affine.steps(carried) is None):
        name = f"`{carried.value.name}`" if carried.value.name else "a value"
        opcode = _reduction(carried, loop)
        if opcode is None:
            return f"each iteration needs {name} from the one before, and it is not a plain reduction"
        if not associative(opcode, fast_math):
            return f"{name} is an f32 reduction, whose order only --fast-math may change"
        reductions[carried] = opcode
    return Division(reductions, tuple(private))


def _belongs_to(array: Array, loop: Loop, affine: AffineAnalysis) -> bool:
    """A local is filled where it is declared, so one that only the loop touches is new in each iteration."""

    def accesses(body: Body) -> int:
        return sum(isinstance(node, MemoryAccess) and node.place.array is array for node in walk(body))

    return array.role is Role.LOCAL and accesses(loop.body) == accesses(affine.kernel.body)


def _described(dependence: Dependence) -> str:
    source, sink = dependence.source, dependence.sink
    first, second = ("writes" if isinstance(access, Store) else "reads" for access in (source, sink))
    what = f"an element of `{source.place.array.name}` that line {source.span.line} {first}"
    if not dependence.proven:
        how = f"in a later iteration line {sink.span.line} may {second[:-1]} {what}"
    else:
        later = "one iteration" if dependence.distance == 1 else f"{dependence.distance} iterations"
        how = f"{later} later, line {sink.span.line} {second} {what}"
    return f"{how} ({dependence.kind.value} dependence, {'proven' if dependence.proven else 'assumed'})"


def _reduction(carried: Carried, loop: Loop) -> str | None:
    """The one operation by which the loop folds things into the variable, if nothing else reads it."""
    totals: set[Operand] = {carried.value}  # running totals, each of which holds the variable exactly once
    opcodes: set[str] = set()
    if not _only_folds(loop.body, totals, opcodes) or carried.next not in totals or len(opcodes) != 1:
        return None
    if any(other.next in totals for other in loop.carried if other is not carried):
        return None
    return opcodes.pop()


def _only_folds(body: Body, totals: set[Operand], opcodes: set[str]) -> bool:
    for node in body:
        if isinstance(node, Loop):
            totals.update(v for c in node.carried if c.init in totals for v in (c.value, c.result))
            if (
                not _only_folds(node.body, totals, opcodes)
                or node.count in totals
                or node.keep_going in totals
            ):
                return False
            if any((c.init in totals) != (c.next in totals) for c in node.carried):
                return False
        elif any(isinstance(operand, Value) and operand in totals for operand in operands(node)):
            if not isinstance(node, Op) or not _folds(node, totals, opcodes):
                return False
            totals.add(node.result)
    return True


def _folds(op: Op, totals: set[Operand], opcodes: set[str]) -> bool:
    held = [arg in totals for arg in op.args]
    if op.opcode in ("select", "copy"):
        return held in ([False, True, True], [True])
    opcodes.add(SUBTRACTS.get(op.opcode, op.opcode))
    return (
        held == [True, False] if op.opcode in SUBTRACTS else associative(op.opcode, True) and sum(held) == 1
    )
