"""Finds the immediates with which an instruction such as `d = k << 12` or `d = -k` comes near a constant."""

from __future__ import annotations

from collections.abc import Iterator

from backend.select.matching import SIGN_BIT, WORD_MASK, Match, bind_presets, fill_operands
from backend.select.patterns import ComputePattern
from isa import meaning
from isa.meaning import Apply, Expr, Literal
from lang.middle.ir import Const
from lang.middle.opcodes import wrap


def approximations(pattern: ComputePattern, wanted: int) -> Iterator[tuple[Match, int]]:
    """Yield ways to run the instruction on an immediate alone, each with the word that it then writes."""
    operands = set(meaning.refs(pattern.tree))
    if len(operands) > 1 or not meaning.is_word_arithmetic(pattern.tree):
        return
    for immediate in dict.fromkeys(_candidate_immediates(pattern.tree, wanted)):
        bound = bind_presets(pattern.presets)
        bound.update({(ref.name, ref.lane): Const(immediate) for ref in operands})
        match = fill_operands(pattern.desc, bound)
        if match and not match.registers:
            yield match, meaning.evaluate_at(pattern.tree, immediate)


def _candidate_immediates(tree: Expr, wanted: int) -> Iterator[int]:
    """Yield the immediates that are worth trying: those that undo a negation, a complement or a shift."""
    yield from (wanted, wrap(-wanted), ~wanted, 0)
    for part in meaning.subexpressions(tree):
        if isinstance(part, Apply) and part.opcode == "shl" and isinstance(part.args[1], Literal):
            shift = int(part.args[1].value) & SIGN_BIT
            # Rounding to the nearest leaves a remainder that a signed immediate can add.
            for rounded in (wanted, wanted + (1 << shift >> 1)):
                yield wrap(rounded) >> shift
                yield wrap((rounded & WORD_MASK) >> shift)
