"""A builder that emits only operations which the machine has an instruction for.

Any other operation is strength-reduced if a constant or a range allows it, and is otherwise replaced by its
cheapest helper from `prelude.k`. A helper's own operations are legalised in turn.
"""

from __future__ import annotations

import math

from attrs import evolve

from backend.select import strength_reduction
from backend.select.dividers import Divider
from backend.select.instr_info import InstrInfo
from backend.select.matching import SIGN_BIT, Args, bits
from backend.select.prelude import Helper, cheapest_helper, mirror_greater
from lang.diagnostics import Diagnostic, Span
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.ranges import Ranges
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Const, If, Loop, LoopInfo, MachineOp, Node, Op, Operand, Value
from lang.middle.opcodes import OPCODES
from lang.types import F32, I32

# About what `strength_reduction.divide` and `strength_reduction.compare` cost, in issue slots.
DIVISION_BY_PRODUCT_COST = 5
COMPARISON_BY_SIGN_COST = 3


class Legaliser(IRBuilder):
    """Builds legal IR. With `compact`, it prefers short expansions to fast ones."""

    def __init__(
        self, span: Span, instr_info: InstrInfo, facts: Ranges | None = None, compact: bool = False
    ) -> None:
        super().__init__(span, facts)
        self.instr_info = instr_info
        self._compact = compact
        self._expanding: list[tuple[str, Span]] = []  # the opcodes being replaced, outermost first
        self._name = ""  # of the user's value, which all the parts of its expansion go by

    def op(self, opcode: str, *args: Operand, name: str = "") -> Operand:
        if not self._expanding:
            self._name = name
        return super().op(opcode, *args, name=name)

    def simplified(self, opcode: str, args: Args) -> Operand | None:
        if simpler := super().simplified(opcode, args):
            return simpler
        known = self.ranges.of_op(opcode, args)
        if known.low == known.high:
            return None  # `op` makes a constant of it
        found = self._expand(opcode, args)
        # An expansion may hide a range that the operation itself shows.
        if isinstance(found, Value) and known.within(self.ranges(found).low, self.ranges(found).high):
            self.ranges.known[found] = known
        return found

    def as_condition(self, operand: Operand) -> Operand:
        """Return the same truth in a form that can reach a flag, even where only comparisons set one."""
        instr_info = self.instr_info
        if all(instr_info.route(instr_info.data_class, flag) for flag in instr_info.comparable_flags):
            return operand
        return self.verbatim("eq", self.verbatim("eq", operand, ZERO), ZERO)

    def as_branch_test(self, operand: Operand, negated: bool) -> Operand:
        """Return the same truth in a form on which the machine can branch, or if `negated` on its failing."""
        instr_info = self.instr_info
        has_plain_branch = any(pattern.guard and not pattern.leaves_loop for pattern in instr_info.branches)
        if instr_info.can_branch(negated) or not has_plain_branch:
            return self.as_condition(operand)
        if instr_info.can_branch(not negated):  # the branch absorbs the second negation, and tests the first
            return self.verbatim("eq", self.as_condition(self.op("eq", operand, ZERO)), ZERO)
        return self.verbatim("gt", self.op("ne", operand, ZERO), ZERO)  # its branches only order

    def verbatim(self, opcode: str, *args: Operand) -> Value:
        """Emit an integer operation just as it is given, so that it is neither simplified nor legalised."""
        result = Value()
        self.emit(Op(result, opcode, args, self.span))
        return result

    def visit(self, node: Node, new: Substitution) -> None:
        if self._expanding:  # a helper's code belongs to the user's line
            opcode, self.span = self._expanding[0]
            if isinstance(node, Loop):
                note = f"does `{OPCODES[opcode].spelling}`, for which the machine has no instruction"
                node = evolve(node, info=LoopInfo(self.span, max_trips=node.info.max_trips, notes=(note,)))
        super().visit(node, new)

    def visit_if(self, region: If, condition: Operand, new: Substitution) -> None:
        test = self.definition(condition)
        if test and OPCODES[test.opcode].is_comparison and test.args[0].type.bits == condition.type.bits:
            condition = self.verbatim(test.opcode, *test.args)  # beside the branch, which can then absorb it
        if isinstance(condition, Value):
            condition = self.as_condition(condition)
        super().visit_if(region, condition, new)

    def raw(self, opcode: str, *args: Operand, name: str = "") -> Value:
        if opcode == "select":
            args = (self.as_condition(args[0]), *args[1:])
        elif opcode in ("shl", "sar", "shr") and not self.instr_info.machine.masks_shifts:
            args = (args[0], self.op("and", args[1], Const(SIGN_BIT)))
        return super().raw(opcode, *args, name=self._name if self._expanding else name)

    def _expand(self, opcode: str, args: Args) -> Operand | None:
        """Build an operation from others, or return None if it is best left as it is."""
        if opcode == "low":  # of an accumulator, which any operand on words reads for nothing
            return None
        native_cost = self.instr_info.cost(opcode, args, self.ranges)
        constant = constant_int(args[-1])
        if opcode in ("div", "rem") and constant:
            reduced = self._divide_by_constant(opcode, args[0], constant, native_cost)
            if reduced:
                return reduced
        if opcode in self.instr_info.dividers and not any(self.instr_info.matches(opcode, args, self.ranges)):
            return self._divide_with(self.instr_info.dividers[opcode], *args)
        if native_cost < math.inf:
            return None

        missing, args = mirror_greater(opcode, args)
        helper_cost, helper = cheapest_helper(self.instr_info, missing, self._compact)
        if (
            opcode == "mul"
            and constant is not None
            and strength_reduction.multiply_cost(constant) < helper_cost
        ):
            return strength_reduction.multiply(self, args[0], constant)
        if missing in ("lt", "le") and helper_cost > COMPARISON_BY_SIGN_COST:
            reduced = strength_reduction.compare(self, missing, *args)
            if reduced:
                return reduced
        if opcode in ("eq", "ne") and self._selects_on_words():
            sides = (ZERO, ONE) if opcode == "eq" else (ONE, ZERO)
            return self.raw("select", self.op("xor", *args), *sides)

        under_way = [name for name, _ in self._expanding]
        if helper is not None and missing not in under_way:
            return self._inline(missing, helper, args)
        if any(self.instr_info.matches(missing, args, self.ranges)):
            return None  # its result cannot be moved, but a guard or a branch may read it where it is
        raise self._missing_operation(under_way[0] if under_way else opcode)

    def _selects_on_words(self) -> bool:
        """Return whether a choice can test a whole register, so that it needs no comparison first."""
        instr_info = self.instr_info
        for pattern, _ in instr_info.matches("select", (Value(), ONE, ZERO)):
            files = {pattern.result_class, *(slot.register_class for slot in pattern.desc.slots.values())}
            if files <= {instr_info.data_class, None}:
                return True
        return False

    def _divide_by_constant(
        self, opcode: str, x: Operand, divisor: int, native_cost: float
    ) -> Operand | None:
        if divisor > 0 and divisor.bit_count() == 1 and self.ranges(x).low >= 0:
            shift, mask = Const(divisor.bit_length() - 1), Const(divisor - 1)
            return self.op("sar", x, shift) if opcode == "div" else self.op("and", x, mask)
        if native_cost <= DIVISION_BY_PRODUCT_COST:
            return None
        quotient = strength_reduction.divide(self, x, divisor)
        return quotient if opcode == "div" else self.op("sub", x, self.op("mul", quotient, Const(divisor)))

    def _divide_with(self, divider: Divider, x: Operand, divisor: Operand) -> Operand:
        """Divide by an instruction that does not give 0 for a zero divisor."""
        desc, result = divider.desc, Value(name=self._name)
        reads = (divider.dividend, (x,)), (divider.divisor, (divisor,))
        self.emit_machine_op(
            MachineOp(desc.position, desc.instruction.mnemonic, (result,), reads, (), False, self.span)
        )
        return self.op("and", result, self.op("neg", self.op("ne", divisor, ZERO)))

    def _inline(self, opcode: str, helper: Helper, args: Args) -> Operand:
        if opcode == "select":  # its helper is on integers, and moves a float as its bits
            args = tuple(Const(bits(arg.value)) if isinstance(arg, Const) else arg for arg in args)
        kernel, span = helper.kernel, self.span
        on_bits = (
            opcode != "select" and args[0].type.is_float and kernel.scalars[min(kernel.scalars)].type is I32
        )
        if on_bits:
            args = tuple(
                Const(bits(arg.value)) if isinstance(arg, Const) else self.verbatim("copy", arg)
                for arg in args
            )
        assert kernel.result is not None
        new = Substitution(zip(kernel.scalars.values(), args, strict=True))
        self.ranges.known.update(helper.ranges.known)
        self._expanding.append((opcode, span))
        self.copy(kernel.body, new)
        self._expanding.pop()
        self.span = span
        if on_bits and OPCODES[opcode].gives == "f":
            self.emit(Op(result := Value(F32), "copy", (new(kernel.result),), span))
            return result
        return new(kernel.result)

    def _missing_operation(self, opcode: str) -> Diagnostic:
        name, spelling = self.instr_info.machine.name, OPCODES[opcode].spelling
        message = f"`{name}` has no instruction for `{spelling}`, nor any to build it from"
        return Diagnostic(message, self.span, "add one to the ISA file")
