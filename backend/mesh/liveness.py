"""Which values are still needed after each block and loop of selected code."""

from __future__ import annotations

from collections.abc import Set

from backend.mir import Block, Body, Loop, Temp


class LiveSets:
    def __init__(self) -> None:
        self._invariants: dict[Loop, frozenset[Temp]] = {}

    def invariants(self, loop: Loop) -> frozenset[Temp]:
        """What its body reads from outside the loop."""
        if loop not in self._invariants:
            live = self.around(loop.body, {variable.next for variable in loop.carried})[0]
            self._invariants[loop] = frozenset(live - {variable.value for variable in loop.carried})
        return self._invariants[loop]

    def around(self, body: Body, after: Set[Temp]) -> list[Set[Temp]]:
        """The values alive before each part of a body, and then those after it."""
        lives = [after]
        for part in reversed(body):
            live = set(lives[-1])
            if isinstance(part, Block):
                for operation in reversed(part.operations):
                    live.difference_update(operation.defines)
                    live.update(operation.uses)
            else:
                live.difference_update(variable.result for variable in part.carried)
                live.update(self.invariants(part), (variable.init for variable in part.carried))
                live.update([part.count] if isinstance(part.count, Temp) else [])
            lives.append(live)
        return lives[::-1]
