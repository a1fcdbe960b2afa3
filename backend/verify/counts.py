"""Gives a program the trip counts of a scenario.

A count stays symbolic wherever the kernel uses it as data, and two loops that share one may be given
different numbers. It turns into a number only in the operations that are marked as counting a loop. What each
of those really read is noted, and must in the end be that loop's count, for every time that it was entered.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import groupby

from backend.verify.decode import Decoded
from backend.verify.error import VerificationError
from backend.verify.scenarios import Scenario
from backend.verify.terms import Value, describe, number_of
from lang.middle import ir


class TripCounts:
    def __init__(self, scenario: Scenario, expected: Mapping[ir.LoopInfo, list[Value]]) -> None:
        self._trips, self._expected = scenario.trips, expected
        self._read: dict[tuple[Decoded, int, ir.LoopInfo], list[Value]] = {}

    def substitute(self, decoded: Decoded, loop: ir.LoopInfo, operands: list[Value]) -> None:
        """Put the scenario's number in place of a run-time count among an operation's operands."""
        if loop not in self._expected:
            return
        for position in decoded.register_positions:
            if not isinstance(operands[position], int):
                self._read.setdefault((decoded, position, loop), []).append(operands[position])
                operands[position] = self._trips[loop].count

    def counter(self, value: Value, loop: ir.LoopInfo, operands: list[Value], in_passes: bool) -> int:
        """Return a counting operation's result as a number, cut short if it is a loop's constant count."""
        number = known(value)
        if loop not in self._trips or any(isinstance(operand, int) for operand in operands):
            return number  # it steps a counter that was cut when it was set
        trips = self._trips[loop]
        return number - (trips.cut_passes if in_passes else trips.cut_iterations)

    def misread(self) -> tuple[Decoded, str] | None:
        """Return an operation that took something else for its loop's count, and what it took."""
        for (decoded, _, loop), found in self._read.items():
            read, wanted = _changes(found), _changes(self._expected[loop])
            if read != wanted:
                counts = f"{', '.join(map(describe, read))}, not by {', '.join(map(describe, wanted))}"
                return decoded, f"it counts the loop at line {loop.span.line} by {counts}"
        return None


def known(value: Value) -> int:
    """Return the number that a branch or a loop counter needs."""
    number = number_of(value)
    if number is None:
        raise VerificationError(f"it depends on {describe(value)}, where only a trip count may matter")
    return number


def _changes(values: Iterable[Value]) -> list[Value]:
    """Return the values without repeats, since a count that stays the same need be read only once."""
    return [value for value, _ in groupby(values)]
