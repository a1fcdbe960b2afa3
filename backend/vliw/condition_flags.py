"""Keeps condition bits within their registers, so that allocation never has to spill one.

Each comparison sinks to its first reader and is repeated wherever its bit has been lost since
(rematerialisation, Briggs et al. 1992). A bit made from other bits is kept in an ordinary register instead.
Afterwards no bit lives across a loop's boundary, a block in its given order never has more of them alive than
the machine holds, and a loop's `exit` is its very last operation.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from backend import mir
from backend.mir import Block, Operation, Temp
from backend.select import InstrBuilder
from backend.vliw.lir import fresh, substitute
from isa.model import Machine


def is_flag(temp: Temp, machine: Machine) -> bool:
    return machine.registers[temp.register_class].bits == 1


def rematerialise_flags(body: mir.Body, machine: Machine, builder: InstrBuilder) -> mir.Body:
    flags = _Flags(machine, builder)
    result = flags.body(body)
    return flags.body(body) if flags.kept else result  # only now is it known which bits to keep


class _Flags:
    def __init__(self, machine: Machine, builder: InstrBuilder) -> None:
        self._machine, self._builder = machine, builder
        self._comparisons: dict[Temp, Operation] = {}
        self.kept: dict[Temp, Temp] = {}  # bits that are needed after they are lost, each with its copy

    def body(self, body: mir.Body) -> mir.Body:
        return tuple(self._block(part) if isinstance(part, Block) else self._loop(part) for part in body)

    def _loop(self, loop: mir.Loop) -> mir.Loop:
        if loop.exit is None:
            return evolve(loop, body=self.body(loop.body))
        *earlier, last = loop.body
        assert isinstance(last, Block)
        parts = self.body(tuple(earlier))
        rest = (operation for operation in last.operations if operation is not loop.exit)
        last = self._block(evolve(last, operations=(*rest, loop.exit)))
        return evolve(loop, body=(*parts, last), exit=last.operations[-1])

    def _block(self, block: Block) -> Block:
        held: dict[Temp, Temp] = {}  # the bits now in registers, each with its latest name
        placed: list[Operation] = []
        for position, operation in enumerate(block.operations):
            wanted, made = self._among(operation.uses), self._among(operation.defines)
            alone = made and operation.defines == made[:1] and not operation.access
            if alone and not wanted and operation.is_pure:
                self._comparisons[made[0]] = operation
                continue
            for flag in (flag for flag in wanted if flag not in held):
                self._make_room(flag, held, block.operations[position:])
                held[flag] = fresh(flag)
                placed += self._again(flag, held[flag])
            placed.append(substitute(operation, held) if wanted else operation)
            for flag in made:
                self._make_room(flag, held, block.operations[position + 1 :])
                held[flag] = flag
                placed += self._moved(flag, self.kept[flag]) if flag in self.kept else []
        return evolve(block, operations=tuple(placed))

    def _among(self, temps: Sequence[Temp]) -> list[Temp]:
        return [temp for temp in temps if is_flag(temp, self._machine)]

    def _again(self, flag: Temp, name: Temp) -> list[Operation]:
        if flag in self._comparisons:
            return [substitute(self._comparisons[flag], {flag: name})]
        return self._moved(self.kept.setdefault(flag, Temp(self._builder.data_class, flag.name)), name)

    def _moved(self, source: Temp, target: Temp) -> list[Operation]:
        operations, result = self._builder.move(source, target.register_class)
        return [substitute(operation, {result: target}) for operation in operations]

    def _make_room(self, flag: Temp, held: dict[Temp, Temp], ahead: Sequence[Operation]) -> None:
        """Forgets the bit whose next reader is farthest away, if every register is taken."""
        file = self._machine.registers[flag.register_class]
        rivals = [other for other in held if other.register_class == file.name]
        if len(rivals) < file.count - len(file.reserved):
            return
        for operation in ahead:
            if len(rivals) == 1:
                break
            rivals = [other for other in rivals if other not in operation.uses] or rivals[:1]
        del held[rivals[0]]
