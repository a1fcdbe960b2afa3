"""An innermost loop's body, as the pipeliner edits it: operations in SSA form, and who reads what.

A carried variable is only a name for an earlier iteration's result, so every read resolves to a temporary
and a distance.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from attrs import evolve, field, frozen

from asm.program import Origin
from backend.mir import Carried, MemoryEdge, Operation, Temp
from backend.select import InstrBuilder
from backend.vliw.lir import fresh, substitute, ties
from isa.model import Register


@frozen
class TempUse:
    node: int
    operand: str
    lane: int
    name: Temp  # as the operation has it
    temp: Temp  # as its writer has it
    distance: int
    tied: bool


@frozen(eq=False)
class LoopBody:
    operations: tuple[Operation, ...]
    carried: tuple[Carried, ...]  # a `next` may be another variable's `value`
    memory: tuple[MemoryEdge, ...]
    homes: Mapping[Temp, Register] = field(factory=dict)  # temporaries that must keep a given register
    duplicates: Mapping[Temp, Temp] = field(
        factory=dict
    )  # invariants that are another one, in a second register
    counted: bool = False  # the last operation is the branch that repeats the loop

    @cached_property
    def writer(self) -> dict[Temp, int]:
        return {temp: node for node, operation in enumerate(self.operations) for temp in operation.defines}

    @cached_property
    def variables(self) -> dict[Temp, Carried]:
        return {carried.value: carried for carried in self.carried}

    @cached_property
    def reads(self) -> list[TempUse]:
        return [
            TempUse(node, operand, lane, name, *self.source(name), operand in operation.writes)
            for node, operation in enumerate(self.operations)
            for operand, names in operation.reads.items()
            for lane, name in enumerate(names)
        ]

    @cached_property
    def readers(self) -> dict[Temp, list[TempUse]]:
        readers: dict[Temp, list[TempUse]] = {temp: [] for temp in self.writer}
        for read in self.reads:
            readers.setdefault(read.temp, []).append(read)
        return readers

    @cached_property
    def invariants(self) -> list[Temp]:
        return [temp for temp in self.readers if temp not in self.writer]

    @cached_property
    def results(self) -> dict[Temp, int]:
        """What is read after the loop, each with its distance from the iteration that never starts."""
        sources = (self.source(carried.value) for carried in self.carried if carried.result)
        return dict(sorted(sources, key=lambda source: source[1]))

    @cached_property
    def exit(self) -> int | None:
        """The branch of a `break`."""
        operations = self.operations[: -1 if self.counted else None]
        return next((node for node, op in enumerate(operations) if op.instruction.branches), None)

    def source(self, temp: Temp) -> tuple[Temp, int]:
        distance = 0
        while temp in self.variables:
            temp, distance = self.variables[temp].next, distance + 1
        return temp, distance

    def overwriter(self, read: TempUse) -> Temp:
        return self.operations[read.node].writes[read.operand][read.lane]

    def release_home(self, temp: Temp) -> LoopBody:
        """The body in which `temp`, and what overwrites it in place, may take any register."""
        homes = dict(self.homes)
        while homes.pop(temp, None):
            temp = next((self.overwriter(read) for read in self.readers[temp] if read.tied), temp)
        return evolve(self, homes=homes)


def redirect_uses(
    body: LoopBody, changes: Iterable[tuple[Sequence[TempUse], Sequence[Operation], Temp]]
) -> LoopBody:
    """For each change, its reads take the new temporary, whose operations go before the first of them."""
    operations = list(body.operations)
    added: dict[int, list[Operation]] = {}
    result = body
    for reads, new, temp in changes:
        added.setdefault(min(read.node for read in reads), []).extend(new)
        for read in reads:
            operations[read.node] = _reading(operations[read.node], read, temp)
            if read.tied and body.homes:
                result = result.release_home(body.overwriter(read))
    merged = (op for node, last in enumerate(operations) for op in (*added.get(node, ()), last))
    return evolve(result, operations=tuple(merged))


def _reading(operation: Operation, read: TempUse, temp: Temp) -> Operation:
    names = list(operation.reads[read.operand])
    names[read.lane] = temp
    reads = {**operation.reads, read.operand: tuple(names)}
    apart = tuple(substitute(part, {read.name: temp}) for part in operation.apart)
    return evolve(operation, reads=reads, apart=apart)


def make_copy(
    temp: Temp, builder: InstrBuilder, note: str, origin: Origin = Origin.TIED_COPY
) -> tuple[list[Operation], Temp]:
    operations, moved = builder.move(temp, temp.register_class)
    named = Temp(temp.register_class, f"{temp.name}'" if temp.name else "")
    return [evolve(substitute(op, {moved: named}), origin=origin, note=note) for op in operations], named


def copy_for_uses(
    body: LoopBody,
    groups: Iterable[Sequence[TempUse]],
    builder: InstrBuilder,
    note: str,
    origin: Origin = Origin.TIED_COPY,
) -> LoopBody:
    """Gives each group of reads, which are all of one name, a copy to read instead."""
    return redirect_uses(
        body, ((reads, *make_copy(reads[0].name, builder, note, origin)) for reads in groups)
    )


def duplicate_invariants(body: LoopBody, reads: Iterable[TempUse]) -> LoopBody:
    """Gives each read of an invariant a register of its own, which is filled before the loop."""
    duplicates = {fresh(read.temp): read for read in reads}
    originals = {twin: body.duplicates.get(read.temp, read.temp) for twin, read in duplicates.items()}
    body = redirect_uses(body, (([read], (), twin) for twin, read in duplicates.items()))
    return evolve(body, duplicates={**body.duplicates, **originals})


def remove_delay_copies(body: LoopBody) -> LoopBody:
    """Drops the copies that only pass a value down a delay line, which expansion does for nothing."""
    for operation in body.operations:
        if operation.copy:
            body = _without(body, operation.defines[0])
    return body


def _without(body: LoopBody, copy: Temp) -> LoopBody:
    node = body.writer[copy]
    (original,) = body.operations[node].uses
    root, _ = body.source(original)
    if root is copy or root not in body.writer or any(read.tied for read in body.readers[copy]):
        return body
    nexts = [carried.next for carried in body.carried]
    overwritten = any(body.source(old)[0] is root for op in body.operations for old, _ in ties(op))
    if overwritten or (copy in nexts and original in nexts):  # two first values would need one register
        return body
    kept = (op for op in body.operations if op is not body.operations[node])
    return evolve(
        body,
        operations=tuple(substitute(op, {copy: original}) if copy in op.uses else op for op in kept),
        carried=tuple(evolve(c, next=original) if c.next is copy else c for c in body.carried),
    )
