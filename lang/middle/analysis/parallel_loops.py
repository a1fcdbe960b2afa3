"""Decides whether a loop's iterations may run at once, on several cores, and if not, what stops them.

They may when no dependence through memory crosses iterations, and each carried variable is an induction or a
reduction (Allen and Kennedy 2002, chapters 5 and 6). Everything that is not proven counts as a dependence.
"""

from __future__ import annotations

from attrs import frozen

from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import Dependence, MemoryAccess, carried_by
from lang.middle.analysis.reductions import SUBTRACTS, is_associative
from lang.middle.ir import Array, Body, Carried, Loop, Op, Operand, Store, all_operands, walk
from lang.signature import Role


@frozen
class ParallelLoop:
    """What dividing a loop among cores takes."""

    reductions: dict[Carried, str]  # the opcode that combines the cores' parts; the rest are inductions
    private: tuple[Array, ...]  # locals of one iteration, of which each core needs its own


def analyse_parallelism(loop: Loop, affine: AffineAnalysis, fast_math: bool) -> ParallelLoop | str:
    """Return how to divide the loop, or the reason why it cannot be divided."""
    if loop.keep_going is not None:
        return "`break` makes each iteration depend on those before it"
    private = []
    for dependence in carried_by(loop, affine):
        if not _is_privatisable(dependence.source.place.array, loop, affine):
            return _describe(dependence)
        private.append(dependence.source.place.array)
    reductions = {}
    for carried in loop.carried:
        if affine.steps(carried) is not None:  # it is an induction
            continue
        name = f"`{carried.value.name}`" if carried.value.name else "a value"
        opcode = _reduction_opcode(carried, loop)
        if opcode is None:
            return f"each iteration needs {name} from the one before, and it is not a plain reduction"
        if not is_associative(opcode, fast_math):
            return f"{name} is an f32 reduction, whose order only --fast-math may change"
        reductions[carried] = opcode
    return ParallelLoop(reductions, tuple(private))


def _is_privatisable(array: Array, loop: Loop, affine: AffineAnalysis) -> bool:
    """Return whether the array is new in each iteration.

    A local is filled where it is declared, so that is true of one which only this loop touches.
    """

    def count_accesses(body: Body) -> int:
        return sum(1 for node in walk(body) if isinstance(node, MemoryAccess) and node.place.array is array)

    return array.role is Role.LOCAL and count_accesses(loop.body) == count_accesses(affine.kernel.body)


def _describe(dependence: Dependence) -> str:
    source, sink = dependence.source, dependence.sink
    first, second = ("write" if isinstance(access, Store) else "read" for access in (source, sink))
    what = f"an element of `{source.place.array.name}` that line {source.span.line} {first}s"
    if not dependence.proven:
        how = f"in a later iteration line {sink.span.line} may {second} {what}"
    else:
        later = "one iteration" if dependence.distance == 1 else f"{dependence.distance} iterations"
        how = f"{later} later, line {sink.span.line} {second}s {what}"
    return f"{how} ({dependence.kind.value} dependence, {'proven' if dependence.proven else 'assumed'})"


def _reduction_opcode(carried: Carried, loop: Loop) -> str | None:
    """Return the one operation by which the loop folds things into the variable, if nothing else reads it."""
    totals: set[Operand] = {carried.value}  # running totals, each of which holds the variable exactly once
    opcodes: set[str] = set()
    if not _only_folds(loop.body, totals, opcodes) or carried.next not in totals or len(opcodes) != 1:
        return None
    if any(other.next in totals for other in loop.carried if other is not carried):
        return None
    return opcodes.pop()


def _only_folds(body: Body, totals: set[Operand], opcodes: set[str]) -> bool:
    """Return whether the body reads totals only to fold more into them. Both sets grow as it is walked."""
    for node in body:
        if isinstance(node, Loop):
            for carried in node.carried:
                if carried.init in totals:
                    totals.update((carried.value, carried.result))
            if not _only_folds(node.body, totals, opcodes):
                return False
            if node.count in totals or node.keep_going in totals:
                return False
            if any((carried.init in totals) != (carried.next in totals) for carried in node.carried):
                return False
        elif not totals.isdisjoint(all_operands((node,))):
            if not isinstance(node, Op) or not _folds(node, totals, opcodes):
                return False
            totals.add(node.result)
    return True


def _folds(op: Op, totals: set[Operand], opcodes: set[str]) -> bool:
    """Return whether the result is a running total too, and note the opcode that makes it."""
    is_total = [arg in totals for arg in op.args]
    if op.opcode in ("select", "copy"):
        return is_total in ([False, True, True], [True])
    opcodes.add(SUBTRACTS.get(op.opcode, op.opcode))
    if op.opcode in SUBTRACTS:
        return is_total == [True, False]
    return is_associative(op.opcode, fast_math=True) and is_total.count(True) == 1
