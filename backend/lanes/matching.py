"""Matches a pattern's template against what one lane computes.

Matching carries the number of low bits that are *demanded*. A sum that ends up in 16 bits may be added in 16
bits, but a value that is compared must fit its lane, which its range has to show. That is what makes lanes as
narrow as they can be.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from backend.lanes.patterns import LanePattern, Operation, Slot, Template
from backend.lanes.spellings import Speller
from backend.lanes.steps import StepGraph
from backend.select.matching import Spelling
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.ranges import CONVERSIONS
from lang.middle.ir import Operand, Value
from lang.middle.opcodes import OPCODES
from lang.types import I32, Kind, Type

Bindings = Mapping[int, Operand]  # by slot

# The low bits of what these give depend on no higher bits of their operands.
MODULAR = ("add", "sub", "mul", "and", "or", "xor", "neg", "not")
# The operations that keep so many low bits as they are.
KEEPS = {name: element.storage for name, element in CONVERSIONS.items()}
KEEPS |= {"sext": I32, "low": I32, "zext": Type(Kind.UNSIGNED, I32.bits)}


class LaneMatcher:
    """`kind_of` tells apart the values that cannot share a register, which prunes the orders of operands."""

    def __init__(
        self, graph: StepGraph, speller: Speller, kind_of: Callable[[Operand], Hashable], zeros: set[Value]
    ) -> None:
        """`zeros` are the variables that are known to be zero, so that adding one is nothing."""
        self._graph, self._ranges, self._speller = graph, graph.ranges, speller
        self._kind_of, self._zeros = kind_of, zeros
        self._pattern: LanePattern | None = None
        self._sums = False

    def matches(self, pattern: LanePattern, value: Value) -> list[Bindings]:
        """Return every way in which a pattern's lanes compute as much of a value as they hold."""
        self._pattern, self._sums = pattern, pattern.terms > 1
        if pattern.element.kind is Kind.BOOLEAN and not self._ranges(value).boolean:
            return []
        is_mask = pattern.element.kind is Kind.BOOLEAN
        demanded = value.type.bits if is_mask else min(pattern.element.bits, value.type.bits)
        found = self._match(pattern.template, value, demanded, {})
        distinct = {tuple(sorted(bound.items())): bound for bound in found}.values()
        return [
            bound for bound in distinct if isinstance(pattern.template, Slot) or value not in bound.values()
        ]

    def spellings(self, operand: Operand) -> Sequence[Spelling]:
        op = self._graph.definition(operand)
        return self._speller(op) if op else ()

    def _match(self, template: Template, operand: Operand, demanded: int, bound: Bindings) -> list[Bindings]:
        if isinstance(template, int):
            constant = constant_int(operand)
            return [bound] if constant is not None and (constant - template) % (1 << demanded) == 0 else []
        if isinstance(template, Slot):
            return self._bind(template, operand, demanded, bound)
        if kept := _kept_by(template):
            # Either the bits that it changes are not demanded, or the value has none that it would change.
            if demanded <= kept.bits or self._ranges(operand).within(kept.min, kept.max):
                return self._match(template.args[0], operand, min(demanded, kept.bits), bound)
            return []
        found: list[Bindings] = []
        for opcode, args in self.spellings(operand):
            if opcode == template.opcode:
                found += self._match_arguments(template, args, demanded, bound)
            elif opcode == "copy" or (opcode in KEEPS and demanded <= KEEPS[opcode].bits):
                found += self._match(template, args[0], demanded, bound)
            if opcode == "add" and args[0] in self._zeros:
                found += self._match(template, args[1], demanded, bound)
        if self._sums and not found:
            found = self._match_with_neutral(template, operand, demanded, bound)
        return found

    def _match_with_neutral(
        self, template: Operation, operand: Operand, demanded: int, bound: Bindings
    ) -> list[Bindings]:
        """Match a term of a dot product as a product by one, or its first term as added to zero."""
        if template.opcode == "mul":
            return self._match_each(template.args, (operand, ONE), (demanded, demanded), bound)
        if template.opcode == "add" and isinstance(template.args[0], Slot):
            return self._match_each(
                template.args, (ZERO, operand), (min(demanded, I32.bits), demanded), bound
            )
        return []

    def _match_arguments(
        self, template: Operation, args: Sequence[Operand], demanded: int, bound: Bindings
    ) -> list[Bindings]:
        opcode, bits = template.opcode, args[-1 if template.opcode == "select" else 0].type.bits
        count = constant_int(args[-1])
        if args[0].type.is_float or (bits != template.bits and demanded > min(bits, template.bits)):
            return []
        if opcode in MODULAR:
            demands = [demanded] * len(args)
        elif opcode == "select":
            demands = [I32.bits, demanded, demanded]
        elif opcode == "shl" and (bits == template.bits or 0 <= (count or -1) < I32.bits):
            demands = [max(1, demanded - (count or 0)), I32.bits]
        elif bits != template.bits:
            return []
        elif opcode in ("sar", "shr") and count is not None:
            demands = [min(bits, demanded + count), I32.bits]
        else:
            demands = [kind.bits for kind in OPCODES[opcode].operand_types(args[0].type)]
        return self._match_each(template.args, args, demands, bound)

    def _match_each(
        self, templates: Sequence[Template], args: Sequence[Operand], demands: Sequence[int], bound: Bindings
    ) -> list[Bindings]:
        found = [bound]
        # The last operand goes first: in a long sum it is a single term, and fails soonest.
        for template, arg, demanded in reversed(list(zip(templates, args, demands, strict=True))):
            found = [longer for partial in found for longer in self._match(template, arg, demanded, partial)]
        return found

    def _bind(self, slot: Slot, operand: Operand, demanded: int, bound: Bindings) -> list[Bindings]:
        element, known = slot.element, self._ranges(operand)
        if element.kind is Kind.BOOLEAN:
            fits = known.boolean
        else:
            fits = demanded <= element.bits or known.within(element.min, element.max)
        if not fits or operand.type.is_float:
            return []
        while (op := self._graph.definition(operand)) and element.kind is not Kind.BOOLEAN:
            if op.opcode not in KEEPS or KEEPS[op.opcode].bits < element.bits:
                break
            operand = op.args[0]  # the lane has no room for the bits in which the two differ
        if slot.number in bound:
            return [bound] if bound[slot.number] == operand else []
        assert self._pattern
        reads = self._pattern.outputs[0].reads
        for other, value in bound.items():
            shares_operand = reads[other][0].operand == reads[slot.number][0].operand
            if shares_operand and self._kind_of(value) != self._kind_of(operand):
                return []
        return [{**bound, slot.number: operand}]


def _kept_by(template: Operation) -> Type | None:
    """Return the type whose values a conversion or a mask of low bits leaves as they are."""
    if (
        template.opcode == "and"
        and isinstance(mask := template.args[1], int)
        and mask > 0 == mask & (mask + 1)
    ):
        return Type(Kind.UNSIGNED, mask.bit_length())
    return KEEPS.get(template.opcode)
