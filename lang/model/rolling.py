"""Finds the runs of calls that repeat, so that layers of one shape become a loop and share their code.

Two calls are alike if they differ only in their tables and settings, which the loop then looks up.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lang.model.calls import Argument, Call, Setting, Stretch, Table
from lang.model.graph import Tensor
from lang.model.memory import MemoryPlan

_LONGEST_PERIOD = 64  # calls; a bound on the search


class Run(NamedTuple):
    """Calls that are written once, and made `repeats` times."""

    columns: list[Sequence[Call]]  # for each call that is written, those that it stands for
    repeats: int


def roll(calls: Sequence[Call], memory: MemoryPlan) -> list[Run]:
    """Return the calls as runs, taking first the repetition that saves most calls."""
    numbers: dict[Hashable, int] = {}
    shapes = [numbers.setdefault(_shape(call, memory), len(numbers)) for call in calls]
    return _roll(calls, shapes)


def _roll(calls: Sequence[Call], shapes: Sequence[int]) -> list[Run]:
    start, period, count = _best_repetition(shapes)
    if count == 1:
        return [Run([[call]], 1) for call in calls]
    end = start + period * count
    loop = Run([calls[first:end:period] for first in range(start, start + period)], count)
    return [*_roll(calls[:start], shapes[:start]), loop, *_roll(calls[end:], shapes[end:])]


def _best_repetition(shapes: Sequence[int]) -> tuple[int, int, int]:
    """Return the start, the period and the count of the repetition that saves most."""
    best, most_saved = (0, 0, 1), 0
    for period in range(1, min(len(shapes) // 2, _LONGEST_PERIOD) + 1):
        matched = 0  # how many in a row have been like the one a period before
        for position in range(period, len(shapes)):
            matched = matched + 1 if shapes[position] == shapes[position - period] else 0
            if matched % period == 0 and matched > most_saved:
                best, most_saved = (position + 1 - matched - period, period, 1 + matched // period), matched
    return best


def _shape(call: Call, memory: MemoryPlan) -> Hashable:
    """Return what decides a call's code."""
    return call.helper, call.counts, tuple(_argument_shape(each, memory) for each in call.arguments.values())


def _argument_shape(argument: Argument, memory: MemoryPlan) -> Hashable:
    match argument:
        case Setting():
            return None
        case Table(data):
            return data.shape
        case Stretch(tensor, start, steps):
            home = memory.homes[tensor]
            return home.size if isinstance(home, Tensor) else home, start, steps
    return argument
