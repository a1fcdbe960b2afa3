"""Copies to registers that the program never names, for what the new loop code would otherwise lose.

That code tests the trip count, so it needs the count and it changes flags. A flag that enters or leaves an
iteration therefore travels in a whole register.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from asm.program import Bundle, Operation, Program, bind
from backend.handwritten.liveness import exposed, reads, writes
from backend.mir import Temp
from backend.select import InstrBuilder
from isa.model import Register, Value
from lang.diagnostics import Diagnostic, Span


@frozen
class Flagless:
    """A loop with no flag alive between its iterations, and the code that makes it so."""

    before: list[Bundle]
    body: list[Bundle]
    after: list[Bundle]
    live: set[Register]  # when the loop ends


class Spares:
    def __init__(self, program: Program, span: Span) -> None:
        self._machine, self._builder, self._span = program.machine, InstrBuilder(program.machine), span
        operations = [operation for bundle in program.bundles for operation in bundle.operations]
        convention = program.machine.convention
        self._taken = {*reads(*operations), *writes(*operations), *convention.preserved}
        self._taken.update(
            place for place in (convention.stack, program.result) if isinstance(place, Register)
        )

    def take(self, held: Register) -> Register:
        """A spare register that can hold what `held` does."""
        files = self._machine.registers
        file = files[held.file if files[held.file].bits > 1 else self._builder.data_class]
        for index in reversed(range(file.count)):
            if index not in file.reserved and (spare := Register(file.name, index)) not in self._taken:
                self._taken.add(spare)
                return spare
        raise Diagnostic(
            f"no register is free to hold `{self._machine.spell(held)}` for this loop", self._span
        )

    def copy(self, source: Register, target: Register) -> list[Bundle]:
        """Long enough for any instruction to read the copy."""
        (move, *more), _ = self._builder.move(Temp(source.file), target.file)
        if more:
            raise Diagnostic(
                f"no one instruction copies `{self._machine.spell(source)}` for this loop", self._span
            )
        values: dict[str, Value] = {**move.immediates, **dict.fromkeys(move.reads, source)}
        values.update(dict.fromkeys(move.writes, target))
        note = f"keeps {self._machine.spell(source)}"
        operation = Operation(move.instruction, bind(move.instruction, values), note=note, span=self._span)
        idle = move.instruction.latency - (self._machine.registers[target.file].bits > 1)
        return [Bundle((operation,)), *[Bundle()] * idle]

    def flagless(self, body: Sequence[Bundle], live: set[Register]) -> Flagless:
        entering = exposed(body)
        written = writes(*(operation for bundle in body for operation in bundle.operations))
        flags = sorted(r for r in entering | live if self._machine.registers[r.file].bits == 1)
        loop = Flagless([], list(body), [], live - set(flags))
        for flag in flags:
            spare = self.take(flag)
            loop.before.extend(self.copy(flag, spare))
            if flag in entering:
                loop.body[:0] = self.copy(spare, flag)
            if flag in written:
                loop.body.extend(self.copy(flag, spare))
            if flag in live:
                loop.after.extend(self.copy(spare, flag))
                loop.live.add(spare)
        return loop
