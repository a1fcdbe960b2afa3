"""Finds the instructions that divide as the language does, except that a zero divisor gives something else.

The language wants 0 there. Such an instruction still serves, with its result masked unless the divisor is
known not to be zero.
"""

from __future__ import annotations

from collections.abc import Iterable

from attrs import frozen

from backend.select.patterns import ComputePattern, InstrDesc
from isa.meaning import Apply, Expr, Literal, Ref

_DIVISIONS = ("div", "rem", "udiv", "urem")
MASK_COST = 1  # in issue slots; the mask itself is mostly made outside the loop


@frozen(eq=False)
class Divider:
    """An instruction that is right for every divisor but zero, with the names of its operands."""

    desc: InstrDesc
    dividend: str
    divisor: str


def find_dividers(patterns: Iterable[ComputePattern], file: str) -> dict[str, Divider]:
    """Return, by opcode, the cheapest such instruction that works within a register class."""
    dividers: dict[str, Divider] = {}
    for pattern in sorted(patterns, key=lambda pattern: pattern.desc.cost):
        slots = pattern.desc.slots
        if pattern.result_class != file or [slot.register_class for slot in slots.values()] != [file, file]:
            continue
        match _unless_zero(pattern.tree):
            case tested, Apply(opcode, (Ref(dividend), Ref(divisor))) if opcode in _DIVISIONS:
                if tested == Ref(divisor) and dividend != divisor:
                    dividers.setdefault(opcode, Divider(pattern.desc, dividend, divisor))
    return dividers


def _unless_zero(tree: Expr) -> tuple[Expr, Expr] | None:
    """Return what a choice tests against zero, and its value when that is not zero."""
    match tree:
        case Apply("select", (Apply("eq", (tested, Literal(0))), _, value)):
            return tested, value
        case Apply("select", (Apply("ne", (tested, Literal(0))) | tested, value, _)):
            return tested, value
    return None
