"""Tells which values wait for a recurrence, and rewrites the operations that need not wait as long.

    c ? acc + x : acc    becomes    acc + (c ? x : 0)
    (x - acc) * k        becomes    x * k - acc * k

Either leaves one step on the recurrence where there were two, given a multiply-accumulate.
"""

from __future__ import annotations

from collections import defaultdict

from attrs import frozen

from lang.middle.algebra import NEUTRAL
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import Dependence, DependenceKind, dependences
from lang.middle.builder import Substitution
from lang.middle.ir import Const, Kernel, Load, Loop, Node, Op, Operand, Store, is_innermost, operands
from lang.middle.transforms.dead_code import use_counts
from lang.middle.transforms.simplify import Simplifier

_LONGEST_DISTANCE = 16  # a recurrence that spans more iterations is in no hurry


def shorten_recurrences(kernel: Kernel) -> Kernel:
    return _Shortener(kernel).run()


@frozen
class Readiness:
    """When each value of an innermost loop is ready, after some iterations with unlimited units."""

    times: dict[Operand, float]
    waiting: frozenset[Operand]  # those that a recurrence makes later with every iteration

    def __call__(self, operand: Operand) -> float:
        return self.times.get(operand, -1)


def readiness(loop: Loop, affine: AffineAnalysis) -> Readiness:
    feeds: defaultdict[Node, list[Dependence]] = defaultdict(list)
    for dependence in dependences(loop.body, affine, loop):
        if dependence.kind is DependenceKind.TRUE and dependence.distance <= _LONGEST_DISTANCE:
            feeds[dependence.sink].append(dependence)
    longest = max((each.distance for some in feeds.values() for each in some), default=0)
    rounds = 4 + 2 * longest + 2 * min(len(loop.carried), _LONGEST_DISTANCE)
    ready: dict[Operand, float] = {loop.index: 0}
    stored: dict[tuple[Node, int], float] = {}
    halfway = ready
    for iteration in range(rounds):
        halfway = dict(ready) if iteration == rounds // 2 else halfway
        # Of two values otherwise alike, the older is ready a little sooner.
        ready.update({carried.value: ready.get(carried.next, 0) - 0.01 for carried in loop.carried})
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
        if is_innermost(loop) and not loop.info.is_remainder:
            self.waiting = readiness(loop, self.affine).waiting
        super().visit_loop(loop, new)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Op) and (shorter := self._shorter(node, new)):
            new[node.result] = shorter
        else:
            super().visit(node, new)

    def _shorter(self, op: Op, new: Substitution) -> Operand | None:
        if op.opcode == "select" and op.args[0] not in self.waiting:
            return self._unconditional(op, new)
        if op.opcode == "mul":
            for total, factor in (op.args, op.args[::-1]):
                inner = self._half_waiting(total)
                if inner and inner.opcode in ("add", "sub") and factor not in self.waiting:
                    products = (self.op("mul", new(arg), new(factor)) for arg in inner.args)
                    return self.op(inner.opcode, *products, name=op.result.name)
        return None

    def _unconditional(self, select: Op, new: Substitution) -> Operand | None:
        condition, yes, no = select.args
        for changed, kept in ((yes, no), (no, yes)):
            inner = self._half_waiting(changed)
            if inner is None or kept not in self.waiting or kept not in inner.args:
                continue
            if inner.opcode in NEUTRAL or (inner.opcode == "sub" and inner.args[0] == kept):
                sides = [new(inner.args[inner.args[0] == kept]), Const(NEUTRAL.get(inner.opcode, 0))]
                change = self.op("select", new(condition), *(sides if changed == yes else sides[::-1]))
                return self.op(inner.opcode, new(kept), change, name=select.result.name)
        return None

    def _half_waiting(self, operand: Operand) -> Op | None:
        """Its operation, if that has no other reader and just one of its two operands waits."""
        op = None if isinstance(operand, Const) else self.affine.definitions.get(operand)
        waits = sorted(arg in self.waiting for arg in op.args) if op else []
        return op if op and waits == [False, True] and self.uses[op.result] == 1 else None
