"""Pairs each instruction with the form of it that takes one operand from its own bundle, if there is one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import lru_cache

from attrs import evolve

from isa.model import Instruction, Machine


@lru_cache(maxsize=16)
def forwarding_forms(machine: Machine) -> Mapping[Instruction, Instruction]:
    """Return the pairs. The two forms have the same meaning, units and operands, but for one `forwarded`."""
    if machine.grid:  # there, what a PE can take from another depends on the mapping
        return {}
    alike: defaultdict[Hashable, list[Instruction]] = defaultdict(list)
    for instruction in machine.instructions:
        operands = frozenset(evolve(operand, forwarded=False) for operand in instruction.operands)
        alike[instruction.effects, instruction.reservations, operands].append(instruction)
    pairs = {}
    for forms in alike.values():
        forwarding = next((form for form in forms if _count_forwarded(form) == 1), None)
        for form in forms:
            if forwarding and not _count_forwarded(form):
                pairs[form] = forwarding
    return pairs


def _count_forwarded(instruction: Instruction) -> int:
    return sum(operand.forwarded for operand in instruction.operands)
