"""Copies the code that follows a join into the unlikely path, so that the likely one runs on without a label.

An epilog is then packed together with whatever comes next: the sum of its accumulators, the test before a
remainder, or the next loop's prolog. This is how superblocks are formed (Hwu and others, 1993).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from backend.vliw.frame import Frame
from backend.vliw.lir import AllocatedInstr, LabelDef, Line, LoopEnd, Move, Precoloured, SectionStart
from isa.meaning import Branch

LONGEST_TAIL = 24  # instructions; a longer tail would add more code than the few cycles are worth


def duplicate_tails(lines: Sequence[Line], frame: Frame) -> list[Line]:
    """Move each join that only one jump leads to, from further on, to the end of its block."""
    lines = list(lines)
    named = Counter(line.instr.label for line in lines if isinstance(line, AllocatedInstr))
    jumps = [line for line in lines if isinstance(line, AllocatedInstr) and line.always]
    if jumps and len(frame.jump("")) > 1:  # a jump that needs a flag is only safe where allocation put it
        return lines
    for jump in jumps:
        labels = {line.name: at for at, line in enumerate(lines) if isinstance(line, LabelDef)}
        name = jump.instr.label or ""
        join, source = labels[name], lines.index(jump)
        end = _end_of_tail(lines, join + 1)
        if named[name] > 1 or end is None or source < end:
            continue
        tail: list[Line] = [line for line in lines[join + 1 : end] if _runs(line)]
        last = lines[end - 1]
        named.update(line.instr.label for line in tail if isinstance(line, AllocatedInstr))
        if isinstance(last, AllocatedInstr) and last.operation.instruction.halts:
            lines[source : source + 1] = tail
        else:
            lines[source:source] = tail
            lines.insert(end, LabelDef(name))
        del lines[join]
    return lines


def _end_of_tail(lines: Sequence[Line], start: int) -> int | None:
    """Return where the block from `start` ends, unless it is too long or ends a hardware loop."""
    length = 0
    for at, line in enumerate(lines[start:], start):
        if isinstance(line, LoopEnd) or length > LONGEST_TAIL:
            return None
        if (isinstance(line, LabelDef) and line.target) or (isinstance(line, Precoloured) and line.kernel):
            return at
        if isinstance(line, Move):
            length += len(line.code)
        elif isinstance(line, AllocatedInstr):
            if line.operation.instruction.opens_loop:  # nothing may come between it and its loop
                return at if length else None
            length += 1
            if any(isinstance(e, Branch) and e.leaves_loop for e in line.operation.instruction.effects):
                return None  # a copy of it would stand outside its loop
            if line.operation.instruction.branches or line.operation.instruction.halts:
                return None if line.always else at + 1
    return None


def _runs(line: Line) -> bool:
    """Return whether a line belongs in a copy, as a label does not."""
    return isinstance(line, AllocatedInstr | Move | Precoloured | SectionStart)
