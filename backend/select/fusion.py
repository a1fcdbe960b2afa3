"""Finds the two instructions that do what a fused accumulation does, for recurrence splitting to swap in."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from backend.mir import Operation, Temp
from backend.select.matching import Match, PatternMatcher
from lang.middle.ir import Op, Operand


def taken_apart(fused: Operation, root: Op, match: Match, matcher: PatternMatcher) -> Operation:
    """`fused` with `apart` filled in, if it absorbed one operation and the two need no other registers."""
    held = {operands[0]: fused.reads[name][0] for name, operands in match.registers.items()}
    absorbed = [op for arg in root.args if arg not in held and (op := matcher.inside(arg))]
    if len(absorbed) != 1 or root.opcode == "select":
        return fused
    (inner,), (result,) = absorbed, fused.defines
    held[inner.result] = between = Temp(result.register_class, inner.result.name)
    alone = PatternMatcher(matcher.patterns, matcher.ranges, lambda _: None, lambda _: None)
    first, second = _single(inner, between, held, alone), _single(root, result, held, alone)
    return evolve(fused, apart=(first, second)) if first and second else fused


def _single(op: Op, result: Temp, held: Mapping[Operand, Temp], matcher: PatternMatcher) -> Operation | None:
    found = sorted(matcher.computations(op.opcode, op.args), key=lambda pair: pair[0].form.cost)
    for pattern, match in found:
        reads = {
            name: (held[operands[0]],) for name, operands in match.registers.items() if operands[0] in held
        }
        fits = all(
            temp.register_class == match.form.slots[name].register_class for name, (temp,) in reads.items()
        )
        if fits and len(reads) == len(match.registers) and pattern.into == result.register_class:
            return Operation(
                match.form.instruction, reads, {pattern.target: (result,)}, match.immediates, op.span
            )
    return None
