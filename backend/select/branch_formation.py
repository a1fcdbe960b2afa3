"""Puts costly work that is needed only under a condition into an `If`, so that it is not speculated.

This is reverse if-conversion. At each guarded access or `select`, the work that only it and others under the
same condition need sinks down to it. If that is costly on this machine, it becomes the body of an `If`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain

from attrs import evolve, frozen

from backend.select.conditions import ALWAYS, Condition, Conditions, Literal
from backend.select.instr_info import InstrInfo
from backend.select.prelude import expansion_cost, expansion_loops
from lang.middle import ir
from lang.middle.algebra import constant_int
from lang.middle.analysis.ranges import value_ranges
from lang.middle.builder import IRBuilder, zero
from lang.middle.ir import Body, Fence, If, Kernel, Load, Loop, Merged, Node, Op, Operand, Store, Value
from lang.middle.transforms.dead_code import eliminate_dead_code


@frozen
class Heuristics:
    """When a branch pays. Cycles are counted as if the work could fill every issue slot."""

    # Shorter work takes no longer than the branches and the broken schedule around it.
    least_cycles: float = 16
    # A branch stops an innermost loop from being pipelined, so the work must outweigh the rest by this much.
    share_in_pipeline: float = 4
    # How often a condition is taken to hold. Programs test for equality to find a special case.
    likelihood: float = 1 / 2
    likelihood_of_equality: float = 1 / 64


HEURISTICS = Heuristics()


def form_branches(kernel: Kernel, instr_info: InstrInfo) -> Kernel:
    """Return the kernel with an `If` around each piece of costly, conditional work."""
    if not any(map(_tests_a_condition, ir.walk(kernel.body))):
        return kernel
    former = _BranchFormer(kernel, instr_info)
    if not former.is_costly(kernel.body) or not instr_info.can_branch(
        negated=not instr_info.branches_into_ifs
    ):
        return kernel
    body = former.rewrite(kernel.body, kernel.outputs, None)
    if not any(isinstance(node, If) for node in ir.walk(body)):
        return kernel
    # So far, a value has one name inside its `If` and after it. Copying the code gives it two.
    return eliminate_dead_code(IRBuilder(kernel.span).rewrite(evolve(kernel, body=body)))


def _tests_a_condition(node: Node) -> bool:
    if isinstance(node, Load | Store):
        return node.guard is not None
    return isinstance(node, Op) and node.opcode == "select"


class _BranchFormer:
    def __init__(self, kernel: Kernel, instr_info: InstrInfo) -> None:
        self.instr_info = instr_info
        self.ranges = value_ranges(kernel)
        self.conditions = Conditions(kernel, self.ranges)
        self._cycles: dict[Node, float] = {}

    def rewrite(self, body: Body, outputs: Sequence[Operand | None], loop: Loop | None) -> Body:
        """Return a loop's body, or the kernel's, with its `If` regions. `outputs` are read after it."""
        nodes = []
        for node in body:
            if isinstance(node, Loop):
                node = evolve(node, body=self.rewrite(node.body, ir.operands(node), node))
            nodes.append(node)
        if not self.is_costly(nodes):
            return tuple(nodes)
        total = sum(map(self.cycles, nodes))
        least = HEURISTICS.least_cycles
        if loop and total < math.inf:
            least = max(least, total * HEURISTICS.share_in_pipeline / (HEURISTICS.share_in_pipeline + 1))
        return _Sinker(self, tuple(nodes), outputs, least).run()

    def is_costly(self, nodes: Iterable[Node], least: float = HEURISTICS.least_cycles) -> bool:
        return sum(map(self.cycles, nodes)) >= least

    def cycles(self, node: Node) -> float:
        """Return the least time that a node takes. A loop counts as endless, being always worth avoiding."""
        if node not in self._cycles:
            self._cycles[node] = self._slots(node) / self.instr_info.issue_width
        return self._cycles[node]

    def _slots(self, node: Node) -> float:
        if not isinstance(node, Op):
            return math.inf if isinstance(node, Loop | If) else 1
        if node.opcode in ("mul", "div", "rem") and constant_int(node.args[-1]) is not None:
            return 1  # it will be strength-reduced
        if expansion_loops(self.instr_info, node.opcode, node.args, self.ranges):
            return math.inf
        cost = expansion_cost(self.instr_info, node.opcode, node.args, self.ranges)
        return cost if cost < math.inf else 1  # it is part of a larger instruction, or will be refused


class _Sinker:
    """Walks one body forwards, and gathers conditional work at the first node that tests its condition."""

    def __init__(self, former: _BranchFormer, body: Body, outputs: Sequence[Operand | None], least: float):
        self._former, self._conditions = former, former.conditions
        self._outputs, self._least = outputs, least
        self._needs = self._conditions.needs(body, outputs)
        self._done: list[Node] = []
        self._ahead = list(reversed(body))  # the next node is the last

    def run(self) -> Body:
        while self._ahead:
            if not self._branch_before(self._ahead[-1]):
                self._done.append(self._ahead.pop())
        return tuple(self._done)

    def _branch_before(self, node: Node) -> bool:
        """Form one `If` for a condition that the node tests, and return whether any was worth it."""
        tested = dict.fromkeys(condition for _, condition in self._conditions.uses(node) if condition)
        costly: dict[Literal, list[Node]] = {}
        for literal in chain.from_iterable(map(self._conditions.worth_testing, tested)):
            work = self._conditional_work(literal)
            # What is under an `If` of its own is skipped already.
            if self._former.is_costly((each for each in work if not isinstance(each, If)), self._least):
                costly[literal] = work
        if not costly:
            return False
        literal, work = next(iter(costly.items()))
        # A `select` that is costly on its other side too must stay, to have that side branched around.
        is_two_sided = len(tested) > 1 and len(costly) > 1
        self._form(literal, work, absorb=not is_two_sided)
        return True

    def _conditional_work(self, literal: Literal) -> list[Node]:
        """Return the nodes so far that can sink to this point, and are needed only if the literal is true."""
        if not self._former.is_costly(self._done, self._least):
            return []
        pinned = {*literal.args, *self._outputs}
        for node in self._ahead:
            uses = self._conditions.needs_of_uses(node, self._needs)
            pinned.update(operand for operand, literals in uses if literal not in literals)
        written: set[ir.Array] = set()
        work = []
        for node in reversed(self._done):
            inside = list(ir.walk((node,)))
            if any(isinstance(each, Fence) for each in inside):
                break
            stores = [each.place.array for each in inside if isinstance(each, Store)]
            loads = [each.place.array for each in inside if isinstance(each, Load)]
            is_empty = isinstance(node, Loop) and self._conditions.is_empty_unless(node, literal)
            can_sink = not stores and written.isdisjoint(loads)
            if can_sink and not is_empty and pinned.isdisjoint(ir.results(node)):
                work.append(node)
            else:
                written.update(stores)
                pinned.update(ir.all_operands((node,)))
        return work[::-1]

    def _form(self, literal: Literal, work: list[Node], absorb: bool) -> None:
        """Replace the work by an `If` at this point."""
        moved = set(work)
        self._done = [node for node in self._done if node not in moved]
        span = max(work, key=self._former.cycles).span
        merged = self._absorb_following(literal, work) if absorb else []
        for node in work:  # where the condition fails, these are not needed, and any value will do
            merged += (Merged(value, zero(value.type), value) for value in ir.results(node))
        # The test is made again, since the value that spelt it may have sunk into an earlier `If`.
        test = Value()
        self._done.append(Op(test, literal.test, literal.args, span))
        is_rare = literal.test == "eq" and not self._former.ranges(literal.args[0]).boolean
        likelihood = HEURISTICS.likelihood_of_equality if is_rare else HEURISTICS.likelihood
        self._done.append(If(test, tuple(work), tuple(merged), likelihood, span))

    def _absorb_following(self, literal: Literal, work: list[Node]) -> list[Merged]:
        """Add the next nodes to the work while they have its condition. Each `select` becomes a merge."""
        merged: list[Merged] = []
        while self._ahead:
            node = self._ahead[-1]
            if any(each.result in ir.operands(node) for each in merged):
                break
            if (
                isinstance(node, Store)
                and node.guard
                and self._conditions.literal(Condition(node.guard)) == literal
            ):
                work.append(evolve(node, guard=None))
            elif isinstance(node, Op) and literal in self._needs.get(node.result, ALWAYS):
                work.append(node)
            elif merge := self._as_merge(node, literal, work):
                merged.append(merge)
            else:
                break
            self._ahead.pop()
        return merged

    def _as_merge(self, node: Node, literal: Literal, work: Sequence[Node]) -> Merged | None:
        if not isinstance(node, Op) or node.opcode != "select":
            return None
        test, inside, before = node.args
        if self._conditions.literal(Condition(test, holds=False)) == literal:
            inside, before = before, inside
        elif self._conditions.literal(Condition(test)) != literal:
            return None
        if any(before in ir.results(each) for each in work):
            return None
        return Merged(node.result, before, inside)
