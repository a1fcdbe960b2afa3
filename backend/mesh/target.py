"""The mesh as code generation sees it: distances, who can run what, and the instructions for glue code.

PEs are numbered row by row, as in the mapper. Every instruction is found by its meaning.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from attrs import evolve

from asm.program import Origin
from backend.mesh.homes import Reg
from backend.mesh.mapping.fabric import fabric_of
from backend.mir import Carried, Operation, Temp
from backend.select import InstrBuilder
from isa.meaning import Branch, Halt, SetCount
from isa.model import (
    PE,
    Instruction,
    Machine,
    Operand,
    OperandKind,
    Output,
    Register,
    ResultKind,
    SourceKind,
)
from lang.diagnostics import Diagnostic

UNREACHABLE = 1 << 20


class MeshTarget:
    def __init__(self, machine: Machine, builder: InstrBuilder) -> None:
        assert machine.grid is not None
        self.machine = machine
        self.grid = machine.grid
        self.builder = builder
        self.fabric = fabric_of(machine)
        self.file = builder.data_class
        self.visible = [(pe, *near) for pe, near in enumerate(self.fabric.neighbours)]
        self.readers: list[list[int]] = [[] for _ in self.visible]
        for pe, near in enumerate(self.fabric.neighbours):
            for neighbour in near:
                self.readers[neighbour].append(pe)
        indices = [n for n in range(self.fabric.registers) if n not in machine.registers[self.file].reserved]
        # From the top down, since the mapper numbers from the bottom up.
        self.registers = [[Reg(pe, n) for n in reversed(indices)] for pe in range(self.fabric.size)]
        self._hops: dict[int, list[int]] = {}
        self._towards: dict[tuple[int, ...], list[int]] = {}
        self._pes: dict[tuple[Instruction, tuple[int, ...] | None], tuple[int, ...]] = {}
        self._loads: dict[int, Operation] = {}
        self._stores: dict[int, Operation] = {}
        self._outputs: dict[tuple[int, int], Output] = {}

    def position(self, pe: int) -> PE:
        return self.fabric.position(pe)

    def register(self, index: int) -> Register:
        return Register(self.file, index)

    def output(self, reader: int, writer: int) -> Output:
        if (reader, writer) not in self._outputs:
            output = self.grid.output(self.position(reader), self.position(writer))
            assert output is not None
            self._outputs[reader, writer] = output
        return self._outputs[reader, writer]

    def hops(self, source: int) -> list[int]:
        """The links that a value crosses from `source` to each PE."""
        if source not in self._hops:
            self._hops[source] = _distances((source,), self.readers)
        return self._hops[source]

    def towards(self, goals: tuple[int, ...]) -> list[int]:
        """The links that a value crosses from each PE to the nearest of some."""
        if goals not in self._towards:
            self._towards[goals] = _distances(goals, self.fabric.neighbours)
        return self._towards[goals]

    def pes(self, instruction: Instruction, banks: tuple[int, ...] | None = None) -> tuple[int, ...]:
        """Those that can run an instruction. For an access, `banks` narrows down whose."""
        if (instruction, banks) not in self._pes:
            accesses = instruction.loads or instruction.stores
            self._pes[instruction, banks] = tuple(
                pe
                for pe, bank in enumerate(self.fabric.bank_of)
                if instruction.pes is None or self.position(pe) in instruction.pes
                if not accesses or (bank is not None and (banks is None or bank in banks))
            )
        return self._pes[instruction, banks]

    @cached_property
    def banks(self) -> list[int]:
        """Those that some PE reaches."""
        return sorted({bank for bank in self.fabric.bank_of if bank is not None})

    def temp(self, name: str = "") -> Temp:
        return Temp(self.file, name)

    def copy(self, temp: Temp) -> Operation:
        (source,), (target,) = self._copy.reads, self._copy.writes
        return Operation(
            self._copy.instruction,
            {source: (temp,)},
            {target: (temp,)},
            self._copy.immediates,
            origin=Origin.ROUTING_COPY,
        )

    @property
    def copier(self) -> Instruction:
        return self._copy.instruction

    @cached_property
    def _copy(self) -> Operation:
        return self._single(self.builder.move(self.temp(), self.file)[0], "copy a value")

    def load(self, address: int) -> Operation:
        if address not in self._loads:
            loading, _ = self.builder.load_word(None, address)
            self._loads[address] = self._single(loading, f"load from address {address}")
        return self._loads[address]

    def store(self, temp: Temp, address: int) -> Operation:
        if address not in self._stores:
            storing = self.builder.store_word(temp, None, address)
            self._stores[address] = self._single(storing, f"store at address {address}")
        return evolve(self._stores[address], reads=dict.fromkeys(self._stores[address].reads, (temp,)))

    def set_count(self, level: int, count: Temp | int) -> list[Operation]:
        instruction, operand = self._count_setter(level)
        assert isinstance(operand.kind, SourceKind)
        immediate = operand.kind.immediate
        if isinstance(count, int) and immediate and immediate.holds(count):
            return [Operation(instruction, {}, {}, {operand.name: count})]
        before, temp = self.in_temp(count)
        return [*before, Operation(instruction, {operand.name: (temp,)}, {}, {})]

    def _count_setter(self, level: int) -> tuple[Instruction, Operand]:
        """Return the instruction that arms a level of the sequencer, and its operand for the count."""
        for instruction in self.machine.instructions:
            if any(isinstance(e, SetCount) and e.level == level and not e.guard for e in instruction.effects):
                for operand in instruction.operands:
                    if isinstance(operand.kind, SourceKind):
                        return instruction, operand
        raise Diagnostic(
            f"`{self.machine.name}` has no instruction that does `set_count({level}, ...)`",
            self.machine.rules.get("loops.depth", self.machine.span),
            f"add one, or set `loops.depth = {level}` so that branches close these loops",
        )

    def in_temp(self, value: Temp | int) -> tuple[list[Operation], Temp]:
        return self.builder.move(value, self.file) if isinstance(value, int) else ([], value)

    def counter(self, first: Temp) -> tuple[Carried, list[Operation]]:
        """A variable that counts down, and the operations that step it."""
        value = self.temp("count")
        stepping, following = self.builder.compute("add", value, -1)
        return Carried(value, first, following, None), stepping

    def plain_branch(self, leave: Operation) -> list[Operation]:
        """The twin of a `break` that leaves the sequencer's loops alone. Going without it is always right."""
        effects = tuple(
            evolve(effect, leaves_loop=False) if isinstance(effect, Branch) else effect
            for effect in leave.instruction.effects
        )
        twins = [
            i
            for i in self.machine.instructions
            if (i.effects, i.operands) == (effects, leave.instruction.operands)
        ]
        return [evolve(leave, instruction=twin) for twin in twins[:1]]

    def halt(self) -> Operation:
        for instruction in self.machine.instructions:
            if instruction.effects == (Halt(),):
                return Operation(instruction, {}, {}, {})
        raise self.lacks("end a kernel")

    def lacks(self, what: str) -> Diagnostic:
        return Diagnostic(f"{self.machine.name} has no single instruction to {what}", self.machine.span)

    def _single(self, operations: Iterable[Operation], what: str) -> Operation:
        first, *others = operations
        if others:
            raise self.lacks(what)
        return first


def _distances(starts: Sequence[int], links: Sequence[Sequence[int]]) -> list[int]:
    distances = [0 if pe in starts else UNREACHABLE for pe in range(len(links))]
    reached = list(starts)
    for pe in reached:
        for other in links[pe]:
            if distances[other] == UNREACHABLE:
                distances[other] = distances[pe] + 1
                reached.append(other)
    return distances


@cache
def result_of(instruction: Instruction) -> str | None:
    """The operand that goes to the output register."""
    return next((o.name for o in instruction.operands if isinstance(o.kind, ResultKind)), None)


def is_direct(kind: OperandKind) -> bool:
    """Whether an operand of this kind can only be read from an output register."""
    return isinstance(kind, SourceKind) and kind.file is None


def busy_cycles(instruction: Instruction) -> int:
    """How long it holds any of its PE's units."""
    return 1 + max((use.cycle for uses in instruction.reservations for use in uses), default=0)


@cache
def cycles_of(instruction: Instruction) -> int:
    """From its issue until nothing of it is under way."""
    latencies = (operand.latency for operand in instruction.operands if operand.written)
    return max(1, busy_cycles(instruction), *latencies)
