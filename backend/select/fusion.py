"""Finds the two instructions that do what a fused accumulation does, for recurrence splitting to swap in."""

from __future__ import annotations

from collections.abc import Mapping

from backend.mir import Operation, Temp
from backend.select.matching import Match, PatternMatcher
from isa.meaning import Apply, Expr, subexpressions
from lang.middle.ir import Op, Operand


def unfuse(
    fused: Operation, root: Op, tree: Expr, match: Match, matcher: PatternMatcher
) -> tuple[Operation, ...]:
    """Return two operations that do the work of `fused`, which covers `root` with the pattern `tree`.

    There are none unless it absorbed exactly one operation, and the two need no other registers.
    """
    if not match.desc.is_simple:
        return ()
    temps = {operands[0]: fused.reads[name][0] for name, operands in match.registers.items()}
    absorbed = list(filter(None, (matcher.absorbable(arg) for arg in root.args if arg not in temps)))
    if len(absorbed) != 1 or root.opcode == "select":
        return ()
    (inner,) = absorbed
    (result,) = fused.defines
    temps[inner.result] = Temp(result.register_class, inner.result.name)
    shallow = PatternMatcher.seeing(matcher.patterns, matcher.ranges)
    first = _select_alone(inner, temps[inner.result], temps, shallow, tree)
    second = first and _select_alone(root, result, temps, shallow, tree)
    return (first, second) if first and second else ()


def _select_alone(
    op: Op, result: Temp, temps: Mapping[Operand, Temp], matcher: PatternMatcher, fused: Expr
) -> Operation | None:
    """Return the cheapest instruction that computes `op` from these temporaries, with no move."""
    found = matcher.match_computation(op.opcode, op.args)
    # Of equals, take the one that is spelt as in the fused instruction, so that the verifier sees one value.
    spellings = [_opcodes(part) for part in subexpressions(fused)]
    for pattern, match in sorted(
        found, key=lambda pair: (pair[0].desc.cost, _opcodes(pair[0].tree) not in spellings)
    ):
        if not match.desc.is_simple:
            continue
        reads = {}
        for name, operands in match.registers.items():
            temp = temps.get(operands[0])
            if temp and temp.register_class == match.class_of(name):
                reads[name] = (temp,)
        if len(reads) == len(match.registers) and pattern.result_class == result.register_class:
            writes = {pattern.target: (result,)}
            return Operation(match.desc.instruction, reads, writes, match.immediates, op.span)
    return None


def _opcodes(tree: Expr) -> list[str]:
    return [part.opcode for part in subexpressions(tree) if isinstance(part, Apply)]
