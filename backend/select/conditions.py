"""Finds the conditions under which each value of a body is needed.

A value is needed only under a condition if every use of it is an access with that guard, that side of a
`select`, the body of a loop that otherwise has a count of zero, or arithmetic which is itself needed only
under it. This is the information that LLVM's `SelectOptimize` has for one `select`, found for a whole body.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.ranges import Ranges
from lang.middle.ir import Body, Kernel, Load, Loop, Node, Op, Operand, Store, Value

_OPPOSITES = {"ne": "eq", "ge": "lt", "le": "gt"}


class Literal(NamedTuple):
    """A test and the way that it comes out. Different spellings of one condition have the same literal."""

    test: Hashable
    holds: bool


class Condition(NamedTuple):
    """A value that is either not zero or, unless it `holds`, zero."""

    value: Operand
    holds: bool = True


Literals = frozenset[Literal]  # all of them are true
ALWAYS: Literals = frozenset()


class Conditions:
    """Answers questions about the guards and choices of one kernel."""

    def __init__(self, kernel: Kernel, ranges: Ranges) -> None:
        self._ranges = ranges
        self._definitions: dict[Operand, Op] = {
            node.result: node for node in ir.walk(kernel.body) if isinstance(node, Op)
        }
        self._implied: dict[Condition, dict[Literal, Condition]] = {}
        # That a loop has not yet met its `break` is nearly always true, so it is not worth testing.
        self._usual: set[Literal] = set()
        for loop in ir.loops(kernel.body):
            if loop.keep_going is not None:
                self._usual.update(self.implied(Condition(loop.keep_going)))

    def literal(self, condition: Condition) -> Literal:
        """Return the literal that is true exactly when the condition is."""
        value, holds = self._without_negations(condition)
        op = self._definitions.get(value)
        if op and op.opcode in _OPPOSITES:
            return Literal((_OPPOSITES[op.opcode], op.args), not holds)
        if op and op.opcode in _OPPOSITES.values():
            return Literal((op.opcode, op.args), holds)
        return Literal(value, holds)

    def implied(self, condition: Condition) -> dict[Literal, Condition]:
        """Return the condition itself, and then each that it is a conjunction of."""
        if condition not in self._implied:
            found: dict[Literal, Condition] = {}
            pending = [condition]
            while pending:
                part = pending.pop()
                literal = self.literal(part)
                if literal in found or not isinstance(part.value, Value):
                    continue
                found[literal] = part
                value, holds = self._without_negations(part)
                op = self._definitions.get(value)
                if op and op.opcode == ("and" if holds else "or"):
                    pending += (Condition(arg, holds) for arg in op.args)
            self._implied[condition] = found
        return self._implied[condition]

    def worth_testing(self, condition: Condition) -> dict[Literal, Condition]:
        """Return what the condition implies, apart from what is nearly always true."""
        return {
            literal: part for literal, part in self.implied(condition).items() if literal not in self._usual
        }

    def uses(self, node: Node) -> Iterator[tuple[Operand, Condition | None]]:
        """Yield all that a node reads at any depth, each with the condition without which it is ignored."""
        condition = None
        conditional: Iterable[Operand] = ()
        unconditional: Iterable[Operand] = ir.all_operands((node,))
        if isinstance(node, Op) and node.opcode == "select":
            test, chosen, otherwise = node.args
            yield chosen, Condition(test)
            condition, conditional, unconditional = Condition(test, holds=False), [otherwise], [test]
        elif isinstance(node, Load | Store) and node.guard is not None:
            condition, unconditional = Condition(node.guard), [node.guard]
            conditional = (
                [*node.place.operands, node.value] if isinstance(node, Store) else node.place.operands
            )
        elif isinstance(node, Loop) and (condition := self.entry_condition(node)):
            conditional, unconditional = ir.all_operands(node.body), ir.operands(node)
        yield from ((operand, condition) for operand in conditional)
        yield from ((operand, None) for operand in unconditional)

    def entry_condition(self, loop: Loop) -> Condition | None:
        """Return the condition without which the loop's count is zero, if it has one."""
        op = self._definitions.get(loop.count) if loop.count else None
        if op and op.opcode == "select" and ZERO in op.args[1:]:
            return Condition(op.args[0], holds=op.args[2] == ZERO)
        return None

    def needs(self, body: Body, outputs: Iterable[Operand | None]) -> dict[Operand | None, Literals]:
        """Return, for each value that the body reads, the literals that are true whenever it is needed.

        Only arithmetic passes its own literals on to its operands. A load or a loop that is not moved must
        have its real operands, or it might fault or never end.
        """
        needs: dict[Operand | None, Literals] = dict.fromkeys(outputs, ALWAYS)
        for node in reversed(body):
            for operand, literals in self.needs_of_uses(node, needs):
                needs[operand] = needs.get(operand, literals) & literals
        return needs

    def needs_of_uses(
        self, node: Node, needs: dict[Operand | None, Literals]
    ) -> Iterator[tuple[Operand, Literals]]:
        """Yield each value that a node reads, with the literals that are true whenever that use matters."""
        own = needs.get(node.result, ALWAYS) if isinstance(node, Op) else ALWAYS
        for operand, condition in self.uses(node):
            if isinstance(operand, Value):
                yield operand, own.union(self.worth_testing(condition)) if condition else own

    def is_equality(self, condition: Condition) -> bool:
        """Return whether the condition is that two integers are equal, which is seldom so."""
        for test, holds in self.implied(condition):
            if isinstance(test, tuple) and test[0] == "eq" and holds:
                return True
        return False

    def _without_negations(self, condition: Condition) -> Condition:
        value, holds = condition
        while op := self._definitions.get(value):
            if op.opcode in ("eq", "ne") and op.args[1] == ZERO:
                value, holds = op.args[0], holds == (op.opcode == "ne")
            elif op.opcode == "xor" and op.args[1] == ONE and self._ranges(op.args[0]).boolean:
                value, holds = op.args[0], not holds
            else:
                break
        return Condition(value, holds)
