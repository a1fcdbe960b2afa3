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
    """Return whether a temporary lives in a one-bit register."""
    return machine.registers[temp.register_class].bits == 1


def rematerialise_flags(body: mir.Body, machine: Machine, builder: InstrBuilder) -> mir.Body:
    """Return the body with each flag made, or made again, just before its readers."""
    flags = _FlagRematerialiser(machine, builder)
    result = flags.rewrite(body)
    # A flag turns out to need a copy only at a later reader, so a second pass puts the copies in.
    return flags.rewrite(body) if flags.copies else result


class _FlagRematerialiser:
    def __init__(self, machine: Machine, builder: InstrBuilder) -> None:
        self._machine = machine
        self._builder = builder
        self._comparisons: dict[Temp, Operation] = {}  # by flag, the operation that can make it again
        self.copies: dict[Temp, Temp] = {}  # bits that are needed after they are lost, each with its copy

    def rewrite(self, body: mir.Body) -> mir.Body:
        parts: list[mir.Part] = []
        for part in body:
            match part:
                case Block():
                    parts.append(self._rewrite_block(part))
                case mir.Loop():
                    parts.append(self._rewrite_loop(part))
                case mir.If():
                    parts.append(
                        evolve(part, test=self._rewrite_block(part.test), body=self.rewrite(part.body))
                    )
        return tuple(parts)

    def _rewrite_loop(self, loop: mir.Loop) -> mir.Loop:
        if loop.exit is None:
            return evolve(loop, body=self.rewrite(loop.body))
        *earlier, last = loop.body
        assert isinstance(last, Block)
        parts = self.rewrite(tuple(earlier))
        rest = (operation for operation in last.operations if operation is not loop.exit)
        last = self._rewrite_block(evolve(last, operations=(*rest, loop.exit)))
        return evolve(loop, body=(*parts, last), exit=last.operations[-1])

    def _rewrite_block(self, block: Block) -> Block:
        held: dict[Temp, Temp] = {}  # the bits now in registers, each with its latest name
        placed: list[Operation] = []
        for position, operation in enumerate(block.operations):
            wanted, made = self._flags_among(operation.uses), self._flags_among(operation.defines)
            if made and not wanted and operation.is_pure and not operation.access:
                self._comparisons.update(dict.fromkeys(made, operation))
                if all(temp in made or temp.name == mir.UNUSED for temp in operation.defines):
                    continue
            for flag in wanted:
                if flag not in held:
                    placed += self._rematerialise(flag, held, block.operations[position:])
            placed.append(substitute(operation, held) if wanted else operation)
            for flag in made:
                self._make_room(flag, held, block.operations[position + 1 :])
                held[flag] = flag
                if flag in self.copies:
                    placed += self._move(flag, self.copies[flag])
        return evolve(block, operations=tuple(placed))

    def _flags_among(self, temps: Sequence[Temp]) -> list[Temp]:
        return [temp for temp in temps if is_flag(temp, self._machine)]

    def _rematerialise(
        self, flag: Temp, held: dict[Temp, Temp], ahead: Sequence[Operation]
    ) -> list[Operation]:
        """Return operations that bring back a lost flag, by comparing again or from its copy.

        They may set other flags as well, and `held` gains them all.
        """
        names = {}
        if flag in self._comparisons:
            operations = [self._comparisons[flag]]
            names = {temp: fresh(temp) for temp in operations[0].defines}
        else:
            copy = self.copies.setdefault(flag, Temp(self._builder.data_class, flag.name))
            operations = self._move(copy, flag)
        for operation in operations:
            for made in self._flags_among(operation.defines):
                held.pop(made, None)
                self._make_room(made, held, ahead)
                held[made] = names[made] = fresh(made)
        return [substitute(operation, names) for operation in operations]

    def _move(self, source: Temp, target: Temp) -> list[Operation]:
        operations, result = self._builder.move(source, target.register_class)
        return [substitute(operation, {result: target}) for operation in operations]

    def _make_room(self, flag: Temp, held: dict[Temp, Temp], ahead: Sequence[Operation]) -> None:
        """Forget the flag whose next reader is farthest away, if every register is taken."""
        file = self._machine.registers[flag.register_class]
        rivals = [other for other in held if other.register_class == file.name]
        if len(rivals) < file.count - len(file.reserved):
            return
        for operation in ahead:
            if len(rivals) == 1:
                break
            rivals = [other for other in rivals if other not in operation.uses] or rivals[:1]
        del held[rivals[0]]
