"""A builder that emits only operations which the machine has an instruction for."""

from __future__ import annotations

import math

from attrs import evolve

from backend.select import strength_reduction
from backend.select.instr_info import InstrInfo
from backend.select.matching import Args, bits
from backend.select.multiple_results import explain_missing_operation
from backend.select.prelude import Helper, expansion, upright
from lang.diagnostics import Diagnostic, Span
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.ranges import Ranges
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Const, Loop, LoopInfo, Node, Op, Operand, Value
from lang.middle.opcodes import OPCODES

# About what `strength.quotient` and `strength.ordering` cost, in issue slots.
DIVISION_BY_PRODUCT = 5
COMPARISON_BY_SIGN = 3


class Legaliser(IRBuilder):
    def __init__(self, span: Span, instr_info: InstrInfo, facts: Ranges | None = None) -> None:
        super().__init__(span, facts)
        self.instr_info = instr_info
        self._expanding: list[tuple[str, Span]] = []
        self._name = ""  # of the user's value, which all the parts of its expansion go by

    def op(self, opcode: str, *args: Operand, name: str = "") -> Operand:
        if not self._expanding:
            self._name = name
        return super().op(opcode, *args, name=name)

    def simplified(self, opcode: str, args: Args) -> Operand | None:
        if simpler := super().simplified(opcode, args):
            return simpler
        known = self.ranges.of_op(opcode, args)
        found = None if known.low == known.high else self._replacement(opcode, args)
        if isinstance(found, Value) and known.within(self.ranges(found).low, self.ranges(found).high):
            self.ranges.known[found] = known
        return found

    def condition(self, operand: Operand) -> Operand:
        """The same truth, in a form that can reach a flag even where only comparisons can set one."""
        instr_info = self.instr_info
        movable = any(instr_info.route(instr_info.data_class, flag) for flag in instr_info.flags)
        if movable or not instr_info.comparable_flags:
            return operand
        for _ in range(2):
            self.emit(op := Op(Value(), "eq", (operand, ZERO), self.span))
            operand = op.result
        return operand

    def visit(self, node: Node, new: Substitution) -> None:
        if self._expanding:
            opcode, self.span = self._expanding[0]
            if isinstance(node, Loop):
                note = f"does `{OPCODES[opcode].spelling}`, for which the machine has no instruction"
                node = evolve(node, info=LoopInfo(self.span, max_trips=node.info.max_trips, notes=(note,)))
        super().visit(node, new)

    def raw(self, opcode: str, *args: Operand, name: str = "") -> Value:
        if opcode == "select":
            args = (self.condition(args[0]), *args[1:])
        elif opcode in ("shl", "sar", "shr") and not self.instr_info.machine.masks_shifts:
            args = (args[0], self.op("and", args[1], Const(31)))
        return super().raw(opcode, *args, name=self._name if self._expanding else name)

    def _replacement(self, opcode: str, args: Args) -> Operand | None:
        native = self.instr_info.cost(opcode, args, self.ranges)
        x, constant = args[0], constant_int(args[-1])
        if opcode in ("div", "rem") and constant and (found := self._divided(opcode, x, constant, native)):
            return found
        if native < math.inf:
            return None
        lacking, args = upright(opcode, args)
        cost, helper = expansion(self.instr_info, lacking)
        under_way = [name for name, _ in self._expanding]
        if opcode == "mul" and constant is not None and (constant ^ constant << 1).bit_count() < cost:
            return strength_reduction.product(self, x, constant)
        if (
            lacking in ("lt", "le")
            and cost > COMPARISON_BY_SIGN
            and (found := strength_reduction.ordering(self, lacking, *args))
        ):
            return found
        if opcode in ("eq", "ne") and self._selects_on_words():
            return self.raw(
                "select", self.op("xor", *args), *((ZERO, ONE) if opcode == "eq" else (ONE, ZERO))
            )
        if helper is None or lacking in under_way:
            if any(self.instr_info.alone(self.ranges).computations(lacking, args)):
                return None  # its result cannot be moved, but a guard or a branch may read it where it is
            raise self._refusal(under_way[0] if under_way else opcode)
        return self._inlined(lacking, helper, args)

    def _selects_on_words(self) -> bool:
        """Return whether a choice can test a whole register, so that it needs no comparison first."""
        instr_info = self.instr_info
        for pattern, _ in instr_info.alone().computations("select", (Value(), ONE, ZERO)):
            files = {pattern.into, *(slot.register_class for slot in pattern.form.slots.values())}
            if files <= {instr_info.data_class, None}:
                return True
        return False

    def _divided(self, opcode: str, x: Operand, divisor: int, native: float) -> Operand | None:
        if divisor > 0 and divisor.bit_count() == 1 and self.ranges(x).low >= 0:
            shift, mask = Const(divisor.bit_length() - 1), Const(divisor - 1)
            return self.op("sar", x, shift) if opcode == "div" else self.op("and", x, mask)
        if native <= DIVISION_BY_PRODUCT:
            return None
        whole = strength_reduction.quotient(self, x, divisor)
        return whole if opcode == "div" else self.op("sub", x, self.op("mul", whole, Const(divisor)))

    def _inlined(self, opcode: str, helper: Helper, args: Args) -> Operand:
        if opcode == "select":  # its helper is on integers, and moves a float as its bits
            args = tuple(Const(bits(arg.value)) if isinstance(arg, Const) else arg for arg in args)
        kernel, span = helper.kernel, self.span
        assert kernel.result is not None
        new = Substitution(zip(kernel.scalars.values(), args, strict=True))
        self.ranges.known.update(helper.ranges.known)
        self._expanding.append((opcode, span))
        self.copy(kernel.body, new)
        self._expanding.pop()
        self.span = span
        return new(kernel.result)

    def _refusal(self, opcode: str) -> Diagnostic:
        if explained := explain_missing_operation(self.instr_info.machine, opcode, self.span):
            return explained
        name, spelling = self.instr_info.machine.name, OPCODES[opcode].spelling
        message = f"`{name}` has no instruction for `{spelling}`, nor any to build it from"
        return Diagnostic(message, self.span, "add one to the ISA file")
