"""Mistakes in a machine that loads: encodings that collide, and PEs cut off from memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from isa.encoding import constant_bits
from isa.model import PE, Instruction, Machine
from lang.diagnostics import Diagnostic, Note


def overlapping_encodings(machine: Machine) -> Iterator[Diagnostic]:
    """One instruction may be a special case of another, which it shows by fixing more of its fields."""
    by_opcode: dict[int | str, list[Instruction]] = {}
    for instruction in machine.instructions if machine.word_bits else ():
        by_opcode.setdefault(instruction.encoding[0].content, []).append(instruction)
    for first, second in (pair for group in by_opcode.values() for pair in combinations(group, 2)):
        (one_mask, one), (other_mask, other) = constant_bits(first), constant_bits(second)
        both = one_mask & other_mask
        special = one_mask != other_mask and both in (one_mask, other_mask)
        if not (one ^ other) & both and not special:
            message = f"the encoding of `{second.text}` overlaps that of `{first.text}`"
            hint = "give them different opcodes, or tell them apart with `fixed`"
            yield Diagnostic(message, second.span, hint, [Note("the other", first.span)])


def unselectable_forms(machine: Machine) -> Iterator[Diagnostic]:
    """Report the forms that only hand-written code can use. They are no mistake, but may be a surprise."""
    for instruction in machine.instructions:
        if any(operand.forwarded for operand in instruction.operands):
            message = f"the compiler never chooses `{instruction.text}`, since it has a `forwarded` operand"
            yield Diagnostic(message, instruction.span)


def unreachable_pes(machine: Machine) -> Iterator[Diagnostic]:
    grid = machine.grid
    if grid is None:
        return
    ported = {pe for bank in machine.memory.banks for pe in bank.pes}
    if not ported:
        yield Diagnostic(
            "no PE reaches memory", machine.rules.get("memory.columns") or machine.rules["memory"]
        )
        return
    reads = [(writer, reader) for reader in grid.pes for writer in grid.visible(reader).values()]
    useful = _reached(ported, reads) & _reached(ported, [(reader, writer) for writer, reader in reads])
    if cut := [pe for pe in grid.pes if pe not in useful]:
        shown = ", ".join(f"({row},{column})" for row, column in cut[:8]) + ", ..." * (len(cut) > 8)
        message = f"unreachable PEs: no links lead from memory and back through {shown}"
        yield Diagnostic(message, machine.rules.get("grid.links") or machine.rules["grid"])


def _reached(start: set[PE], edges: list[tuple[PE, PE]]) -> set[PE]:
    seen = set(start)
    while further := {sink for source, sink in edges if source in seen} - seen:
        seen |= further
    return seen
