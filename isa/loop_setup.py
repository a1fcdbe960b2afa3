"""Works out what the labels of a `set_count` stand for, which depends on the marks that a machine has."""

from __future__ import annotations

from attrs import evolve

from isa.meaning import Effect, SetCount
from isa.model import HardwareLoops, Instruction
from lang.diagnostics import Diagnostic, Span


def resolve_loop_labels(effects: tuple[Effect, ...], loops: HardwareLoops, does: Span) -> tuple[Effect, ...]:
    """Return the effects with a lone label taken as the loop's end, if no mark gives that."""
    return tuple(_resolve(each, loops, does) if isinstance(each, SetCount) else each for each in effects)


def _resolve(setup: SetCount, loops: HardwareLoops, does: Span) -> SetCount:
    if loops.end:
        if setup.end:
            raise Diagnostic("a mark ends each loop, so no label does", does, 'set `loops.end = ""`')
        return setup
    if setup.end:
        return setup
    if not setup.label:
        hint = "write `set_count(level, count, end)`, or `set_count(level, count, start, end)`"
        raise Diagnostic("`loops.end` is empty, so this must name the loop's end", does, hint)
    return evolve(setup, label=None, end=setup.label, starts_next=not loops.start)


def check_loop_opener(instruction: Instruction) -> None:
    """Check that an instruction after which a loop starts at once leaves nothing to wait for."""
    holds_units = any(use.cycle for uses in instruction.reservations for use in uses)
    starts_next = any(isinstance(effect, SetCount) and effect.starts_next for effect in instruction.effects)
    if starts_next and (instruction.latency > 1 or holds_units):
        message = "the loop starts in the next bundle, so this must take one"
        raise Diagnostic(message, instruction.span, "give it a `duration` if it stalls the core")
