"""Tells which values wait for a recurrence, and rewrites the operations that need not wait as long.

    c ? acc + x : acc    becomes    acc + (c ? x : 0)
    (x - acc) * k        becomes    x * k - acc * k

Either leaves one step on the recurrence where there were two, given a multiply-accumulate.
"""

from __future__ import annotations

from collections import defaultdict

from attrs import frozen

from lang.middle.algebra import NEUTRAL, identities
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import Dependence, DependenceKind, dependences
from lang.middle.analysis.uses import use_counts
from lang.middle.builder import Substitution
from lang.middle.ir import Const, Kernel, Load, Loop, Node, Op, Operand, Store, is_hot_innermost, operands
from lang.middle.transforms.simplify import Simplifier

_LONGEST_DISTANCE = 16  # a recurrence that spans more iterations is in no hurry
_WARM_UP = 2  # iterations after which a value that waits for nothing is ready at the same time in each
_AGE_BONUS = 0.01  # of two values otherwise alike, the older is ready this much sooner


def shorten_recurrences(kernel: Kernel) -> Kernel:
    """Return the kernel with conditions and products moved off its innermost loops' recurrences."""
    return _Shortener(kernel).run()


@frozen
class Readiness:
    """When each value of an innermost loop is ready, after some iterations with unlimited units."""

    times: dict[Operand, float]
    waiting: frozenset[Operand]  # those that a recurrence makes later with every iteration

    def __call__(self, operand: Operand) -> float:
        return self.times.get(operand, -1)  # an invariant is ready before anything else


def find_readiness(loop: Loop, affine: AffineAnalysis) -> Readiness:
    """Simulate a few iterations of an innermost loop, with every operation taking one cycle."""
    feeds: defaultdict[Node, list[Dependence]] = defaultdict(list)
    for dependence in dependences(loop.body, affine, loop):
        if dependence.kind is DependenceKind.TRUE and dependence.distance <= _LONGEST_DISTANCE:
            feeds[dependence.sink].append(dependence)
    longest = max((each.distance for some in feeds.values() for each in some), default=0)
    # Times settle within the first half of the run. Whatever grows in the second half is on a recurrence.
    settling = _WARM_UP + longest + min(len(loop.carried), _LONGEST_DISTANCE)
    ready: dict[Operand, float] = {loop.index: 0}
    stored: dict[tuple[Node, int], float] = {}
    halfway = ready
    for iteration in range(2 * settling):
        if iteration == settling:
            halfway = dict(ready)
        ready.update({carried.value: ready.get(carried.next, 0) - _AGE_BONUS for carried in loop.carried})
        for node in loop.body:
            waits = [ready.get(operand, 0) for operand in operands(node)]
            waits += [stored.get((each.source, iteration - each.distance), 0) for each in feeds.get(node, ())]
            if isinstance(node, Store):
                stored[node, iteration] = max(waits) + 1
            elif isinstance(node, Op | Load):
                ready[node.result] = max(waits) + 1
    return Readiness(ready, frozenset(value for value, time in ready.items() if time > halfway[value]))


class _Shortener(Simplifier):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.affine = AffineAnalysis(kernel)
        self.uses = use_counts(kernel.body, kernel.result)
        self.waiting: frozenset[Operand] = frozenset()

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if is_hot_innermost(loop):
            self.waiting = find_readiness(loop, self.affine).waiting
        super().visit_loop(loop, new)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Op) and (shorter := self._shorten(node, new)):
            new[node.result] = shorter
        else:
            super().visit(node, new)

    def _shorten(self, op: Op, new: Substitution) -> Operand | None:
        """Return the operation's result by a shorter way, if there is one."""
        if op.opcode == "select" and op.args[0] not in self.waiting:
            return self._sink_select(op, new)
        if op.opcode == "mul":
            for total, factor in (op.args, op.args[::-1]):
                inner = self._half_waiting_op(total)
                if inner and inner.opcode in ("add", "sub") and factor not in self.waiting:
                    products = (self.op("mul", new(arg), new(factor)) for arg in inner.args)
                    return self.op(inner.opcode, *products, name=op.result.name)
        return None

    def _sink_select(self, select: Op, new: Substitution) -> Operand | None:
        """Turn a choice of whether to update a value into a choice of what to update it by."""
        condition, yes, no = select.args
        for changed, kept in ((yes, no), (no, yes)):
            inner = self._half_waiting_op(changed)
            if inner is None or kept not in self.waiting or kept not in inner.args:
                continue
            if inner.opcode in NEUTRAL or (inner.opcode == "sub" and inner.args[0] == kept):
                amount = new(inner.args[1] if inner.args[0] == kept else inner.args[0])
                neutral = Const(identities(kept.type).get(inner.opcode, 0), kept.type)
                sides = (amount, neutral) if changed == yes else (neutral, amount)
                change = self.op("select", new(condition), *sides)
                return self.op(inner.opcode, new(kept), change, name=select.result.name)
        return None

    def _half_waiting_op(self, operand: Operand) -> Op | None:
        """Return the operand's operation, if it has no other reader and one of its two operands waits."""
        op = None if isinstance(operand, Const) else self.affine.definitions.get(operand)
        if op is None or len(op.args) != 2 or self.uses[op.result] != 1:
            return None
        left, right = op.args
        return op if (left in self.waiting) != (right in self.waiting) else None
