"""Finds the conditions under which each value of a body is needed.

A value is needed only under a condition if every use of it is an access with that guard, that side of a
`select`, the right of an `&&`, the body of a loop that otherwise has a count of zero, or arithmetic which is
itself needed only under it. LLVM's `SelectOptimize` finds the same for one `select` at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.ranges import Ranges
from lang.middle.builder import zero
from lang.middle.ir import Body, Kernel, Load, Loop, MachineOp, Node, Op, Operand, Store, Value

_OPPOSITES = {"ne": "eq", "ge": "lt", "le": "gt"}
_SCALINGS = ("add", "sub", "sar", "shr", "and", "max")
_SHORT_LOOP = 65  # iterations, which is enough for any loop over the bits of an integer


class Literal(NamedTuple):
    """A comparison and the way that it comes out. All spellings of one condition have the same literal."""

    opcode: str  # never a key of `_OPPOSITES`
    args: tuple[Operand, ...]
    holds: bool

    @property
    def test(self) -> str:
        """Return the comparison of `args` that gives 1 just when the literal is true."""
        opposite = next(name for name, other in _OPPOSITES.items() if other == self.opcode)
        return self.opcode if self.holds else opposite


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
        self._implied: dict[Condition, list[Literal]] = {}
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
            return Literal(_OPPOSITES[op.opcode], op.args, not holds)
        if op and op.opcode in _OPPOSITES.values():
            return Literal(op.opcode, op.args, holds)
        return Literal("eq", (value, zero(value.type)), not holds)

    def implied(self, condition: Condition) -> list[Literal]:
        """Return the condition's own literal, and then each that it is a conjunction of."""
        if condition not in self._implied:
            found: dict[Literal, None] = {}
            pending = [condition]
            while pending:
                part = pending.pop()
                literal = self.literal(part)
                if literal in found or not isinstance(part.value, Value):
                    continue
                found[literal] = None
                value, holds = self._without_negations(part)
                op = self._definitions.get(value)
                if op and op.opcode == ("and" if holds else "or"):
                    pending += (Condition(arg, holds) for arg in op.args)
            self._implied[condition] = list(found)
        return self._implied[condition]

    def worth_testing(self, condition: Condition) -> list[Literal]:
        """Return what the condition implies, apart from what is nearly always true."""
        return [literal for literal in self.implied(condition) if literal not in self._usual]

    def uses(self, node: Node) -> Iterator[tuple[Operand, Condition | None]]:
        """Yield all that a node reads at any depth, each with the condition without which it is ignored."""
        condition = None
        conditional: Iterable[Operand] = ()
        unconditional: Iterable[Operand] = ir.all_operands((node,))
        if isinstance(node, Op) and node.opcode == "select":
            test, chosen, otherwise = node.args
            yield chosen, Condition(test)
            condition, conditional, unconditional = Condition(test, holds=False), [otherwise], [test]
        elif isinstance(node, Op) and self._is_logical(node):
            # As in `&&` and `||`, the later operand matters only if the earlier leaves the answer open.
            first, second = sorted(node.args, key=lambda arg: arg.serial if isinstance(arg, Value) else 0)
            condition = Condition(first, holds=node.opcode == "and")
            conditional, unconditional = [second], [first]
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

    def is_empty_unless(self, loop: Loop, literal: Literal) -> bool:
        """Return whether the literal only asks if the loop has work to do, as `n > 0` does of a count `n`."""
        entry = self.entry_condition(loop)
        if entry and literal in self.implied(entry):
            return True
        size: Operand | None = loop.count
        while size is not None:
            positive = Literal("gt", (size, ZERO), True), Literal("lt", (size, ONE), False)
            if literal in (*positive, Literal("eq", (size, ZERO), False)):
                return True
            op = self._definitions.get(size)  # unrolling divides a count, and leaves a remainder
            size = op.args[0] if op and op.opcode in _SCALINGS else None
        return False

    def needs(self, body: Body, outputs: Iterable[Operand | None]) -> dict[Operand | None, Literals]:
        """Return, for each value that the body reads, the literals that are true whenever it is needed.

        Only arithmetic passes its own literals on to its operands. A load or a long loop that stays must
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
        of_results = [needs[result] for result in ir.results(node) if result in needs]
        own = frozenset.intersection(*of_results) if of_results and self._is_arithmetic(node) else ALWAYS
        for operand, condition in self.uses(node):
            if isinstance(operand, Value):
                yield operand, own.union(self.worth_testing(condition)) if condition else own

    def _is_arithmetic(self, node: Node) -> bool:
        """Return whether a node is harmless whatever its operands, as the loop of a division is."""
        if isinstance(node, Loop):
            is_short = node.count is not None and self._ranges(node.count).high <= _SHORT_LOOP
            return is_short and all(isinstance(inner, Op | MachineOp) for inner in node.body)
        return isinstance(node, Op | MachineOp)

    def _is_logical(self, op: Op) -> bool:
        return op.opcode in ("and", "or") and all(self._ranges(arg).boolean for arg in op.args)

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
