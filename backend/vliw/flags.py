"""Keeps condition bits within their registers, which can be neither copied nor spilled.

Each comparison sinks to its first reader and is repeated wherever its bit has been lost since
(rematerialisation, Briggs et al. 1992). Afterwards no bit lives across a loop's boundary, and a block in its
given order never has more of them alive than the machine holds.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from backend import code
from backend.code import Block, Operation, Temp
from backend.vliw.form import fresh, substituted
from isa.model import Machine


def is_flag(temp: Temp, machine: Machine) -> bool:
    return machine.registers[temp.register_class].bits == 1


class Flags:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._comparisons: dict[Temp, Operation] = {}

    def localised(self, body: code.Body) -> code.Body:
        return tuple(self._block(part) if isinstance(part, Block) else self.loop(part) for part in body)

    def loop(self, loop: code.Loop) -> code.Loop:
        """The loop with its `exit`, if any, as the very last operation."""
        if loop.exit is None:
            return evolve(loop, body=self.localised(loop.body))
        *earlier, last = loop.body
        assert isinstance(last, Block)
        parts = self.localised(tuple(earlier))
        rest = (operation for operation in last.operations if operation is not loop.exit)
        last = self._block(evolve(last, operations=(*rest, loop.exit)))
        return evolve(loop, body=(*parts, last), exit=last.operations[-1])

    def _block(self, block: Block) -> Block:
        held: dict[Temp, Temp] = {}  # the bits now in registers, each with its latest name
        placed: list[Operation] = []
        for position, operation in enumerate(block.operations):
            if len(operation.defines) == 1 and is_flag(operation.defines[0], self._machine):
                self._comparisons[operation.defines[0]] = operation
                continue
            wanted = [temp for temp in operation.uses if temp in self._comparisons]
            for flag in wanted:
                if flag not in held:
                    self._make_room(flag.register_class, held, block.operations[position:])
                    held[flag] = fresh(flag)
                    placed.append(substituted(self._comparisons[flag], held))
            placed.append(substituted(operation, held) if wanted else operation)
        return evolve(block, operations=tuple(placed))

    def _make_room(self, name: str, held: dict[Temp, Temp], ahead: Sequence[Operation]) -> None:
        """Forgets the bit whose next reader is farthest away, if every register is taken."""
        file = self._machine.registers[name]
        rivals = [flag for flag in held if flag.register_class == name]
        if len(rivals) < file.count - len(file.reserved):
            return
        for operation in ahead:
            if len(rivals) == 1:
                break
            rivals = [flag for flag in rivals if flag not in operation.uses] or rivals[:1]
        del held[rivals[0]]
