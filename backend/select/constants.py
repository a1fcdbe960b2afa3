"""Finds the immediates with which an instruction such as `d = k << 12` or `d = -k` comes near a constant."""

from __future__ import annotations

from collections.abc import Iterator

from backend.select.matching import Bindings, Match, bits, fill
from backend.select.patterns import ComputePattern
from isa import meaning
from isa.meaning import Apply, Expr, Literal, Ref
from lang.middle.ir import Const
from lang.middle.opcodes import OPCODES, evaluate, wrap


def approximations(pattern: ComputePattern, wanted: int) -> Iterator[tuple[Match, int]]:
    """Yield ways to run the instruction on an immediate alone, each with the word that it then writes."""
    operands = set(meaning.refs(pattern.tree))
    if len(operands) > 1 or not all(map(_is_integer, meaning.subexpressions(pattern.tree))):
        return
    for immediate in dict.fromkeys(_guesses(pattern.tree, wanted)):
        bound: Bindings = {(name, 0): Const(number) for name, number in pattern.presets}
        bound.update({(ref.name, ref.lane): Const(immediate) for ref in operands})
        match = fill(pattern.form, bound)
        if match and not match.registers:
            yield match, _evaluate(pattern.tree, immediate)


def _guesses(tree: Expr, wanted: int) -> Iterator[int]:
    yield from (wanted, wrap(-wanted), ~wanted, 0)
    for part in meaning.subexpressions(tree):
        if isinstance(part, Apply) and part.opcode == "shl" and isinstance(part.args[1], Literal):
            shift = int(part.args[1].value) & 31
            # Rounding to the nearest leaves a remainder that a signed immediate can add.
            for rounded in (wanted, wanted + (1 << shift >> 1)):
                yield wrap(rounded) >> shift
                yield wrap((rounded & 0xFFFFFFFF) >> shift)


def _is_integer(part: Expr) -> bool:
    if isinstance(part, Apply):
        opcode = OPCODES[part.opcode]
        return "f" not in opcode.takes + opcode.gives
    return isinstance(part, Ref | Literal)


def _evaluate(tree: Expr, immediate: int) -> int:
    if isinstance(tree, Apply):
        return bits(evaluate(tree.opcode, *(_evaluate(arg, immediate) for arg in tree.args)))
    return bits(tree.value) if isinstance(tree, Literal) else immediate
