"""Finds the values that are live between the blocks and loops of selected code.

The code is structured and in SSA form, so one backward walk is exact and nothing iterates to a fixed point.
"""

from __future__ import annotations

from collections.abc import Set
from typing import assert_never

from backend.mir import Block, Body, If, Loop, Temp


class Liveness:
    """Computes live sets, and remembers each loop's invariants."""

    def __init__(self) -> None:
        self._invariants: dict[Loop, frozenset[Temp]] = {}

    def invariants(self, loop: Loop) -> frozenset[Temp]:
        """Return the values from outside a loop that its body reads."""
        if loop not in self._invariants:
            live_in = self.live_sets(loop.body, {variable.next for variable in loop.carried})[0]
            self._invariants[loop] = frozenset(live_in - {variable.value for variable in loop.carried})
        return self._invariants[loop]

    def live_sets(self, body: Body, live_out: Set[Temp]) -> list[Set[Temp]]:
        """Return the values that are live before each part of a body, and then `live_out`."""
        sets = [live_out]
        for part in reversed(body):
            live = set(sets[-1])
            match part:
                case Block():
                    for operation in reversed(part.operations):
                        live.difference_update(operation.defines)
                        live.update(operation.uses)
                case Loop():
                    live.difference_update(variable.result for variable in part.carried)
                    live.update(self.invariants(part), (variable.init for variable in part.carried))
                    if isinstance(part.count, Temp):
                        live.add(part.count)
                case If():
                    live.difference_update(merged.result for merged in part.merged)
                    inside = self.live_sets(
                        (part.test, *part.body), {merged.inside for merged in part.merged}
                    )
                    live.update(inside[0], (merged.before for merged in part.merged))
                case _:
                    assert_never(part)
            sets.append(live)
        return sets[::-1]
