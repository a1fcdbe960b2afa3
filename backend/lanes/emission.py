"""Emits the chosen steps of a covered body as IR."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import evolve

from backend.lanes.covering import CoveredBody, CoveredLoop
from backend.lanes.region import Region
from backend.lanes.repacking import Repacker
from backend.lanes.steps import (
    Fetch,
    Machine,
    Register,
    Repacked,
    Scalar,
    Step,
    StepGraph,
    Table,
    Uniform,
    Variable,
    register_type,
)
from backend.lanes.windows import Write
from isa import model
from lang.middle import ir
from lang.middle.algebra import ZERO
from lang.middle.builder import Substitution, fresh
from lang.middle.ir import Array, Carried, MachineOp, Operand, Place, Run, Value
from lang.middle.transforms.loop_builder import LoopBuilder
from lang.signature import Element
from lang.types import I32

_HOISTED_SHARE = 0.5  # of the registers, that loads may fill before a loop

Variables = Mapping[Carried, Sequence[Operand]]


class LaneBuilder(LoopBuilder):
    """A builder with what all the vectorised bodies of one kernel share."""

    def __init__(self, kernel: ir.Kernel, machine: model.Machine) -> None:
        super().__init__(kernel)
        self.repacker = Repacker(self, machine)
        self._constants: dict[bytes, Array] = {}

    def constant(self, data: bytes) -> Array:
        if data not in self._constants:
            self._constants[data] = self.add_array("lanes", Element.U8, (len(data),), tuple(data))
        return self._constants[data]


def needed_steps(registers: Iterable[Register]) -> list[Step]:
    """Return the steps behind these registers, in order."""
    found: set[Step] = set()
    pending = [register.step for register in registers]
    while pending:
        step = pending.pop()
        if step not in found:
            found.add(step)
            pending += (each.step for each in step.inputs)
    return sorted(found, key=lambda step: step.serial)


def roots_of(body: CoveredBody) -> Iterator[Register]:
    """Yield the registers that a body stores or carries."""
    for _, item in body.items:
        if isinstance(item, Write):
            yield from filter(None, (item.value, item.mask))
        elif isinstance(item, CoveredLoop):
            yield from roots_of(item.body)
            yield from (register for registers in item.inits.values() for register in registers)
    yield from (register for registers in body.nexts.values() for register in registers)


class StepEmitter:
    """Emits one region's steps. `new` gives what each uniform value of the old kernel has become."""

    def __init__(
        self,
        build: LaneBuilder,
        graph: StepGraph,
        region: Region,
        new: Substitution,
        roots: Iterable[Register],
    ) -> None:
        self._build, self._graph, self._region, self._new = build, graph, region, new
        self._waiting = deque(needed_steps(roots))
        self._results: dict[Step, Sequence[Operand]] = {}
        self._variables: dict[tuple[Carried, bool], Sequence[Operand]] = {}
        repacked = [step.recipe for step in self._waiting if isinstance(step.recipe, Repacked)]
        self._repacked = build.repacker.places(repacked, region, graph)
        instr_info = graph.table.instr_info
        file = instr_info.class_for(graph.vector_type)
        self._spare_registers = _HOISTED_SHARE * instr_info.machine.registers[file].count

    def value(self, register: Register) -> Operand:
        if register.step not in self._results:
            self._results[register.step] = self._emit(register.step)
        return self._results[register.step][register.result]

    def body(self, body: CoveredBody, variables: Variables) -> dict[Carried, list[Operand]]:
        """Emit a body, given its variables' registers, and return those of their next values."""
        self._variables.update(((carried, False), values) for carried, values in variables.items())
        for serial, item in body.items:
            self._emit_up_to(serial)
            if isinstance(item, CoveredLoop):
                self.loop(item)
            elif isinstance(item, Write):
                self._write(item)
            else:
                self._build.copy([item], self._new)
        self._emit_up_to(body.end)
        return {carried: list(map(self.value, registers)) for carried, registers in body.nexts.items()}

    def loop(self, covered: CoveredLoop) -> None:
        build, region = self._build, self._region
        inits = {carried: list(map(self.value, registers)) for carried, registers in covered.inits.items()}
        uniform = tuple(c for c in covered.loop.carried if c.value not in region.analysis.varying)
        info = evolve(covered.loop.info, unrolled=covered.loop.info.unrolled * region.lanes, lanes=None)
        loop = evolve(covered.loop, carried=uniform, info=info)
        head = build.open(loop, self._new)
        values = {c: [Value(init.type, c.value.name) for init in registers] for c, registers in inits.items()}
        for value in (value for registers in values.values() for value in registers):
            build.declare(value)
        nexts = self.body(covered.body, values)
        variables: list[Carried] = []
        for carried, registers in values.items():
            self._variables[carried, True] = results = list(map(fresh, registers))
            variables += map(Carried, registers, inits[carried], nexts[carried], results)
        build.span = loop.span
        build.close(loop, head, self._new, variables)

    def _emit_up_to(self, serial: int) -> None:
        while self._waiting and self._waiting[0].serial <= serial:
            self.value(Register(self._waiting.popleft()))

    def _uniform(self, operand: Operand) -> Operand:
        op = self._graph.scratch.definition(operand)
        return self._build.op(op.opcode, *map(self._uniform, op.args)) if op else self._new(operand)

    def _place(self, place: Place) -> Place:
        return evolve(
            place,
            subscripts=tuple(map(self._uniform, place.subscripts)),
            sizes=tuple(map(self._uniform, place.sizes)),
        )

    def _emit(self, step: Step) -> Sequence[Operand]:
        build, recipe = self._build, step.recipe
        inputs = [self.value(each) for each in step.inputs]
        build.span = step.span
        match recipe:
            case Uniform(value):
                return [self._uniform(value)]
            case Scalar(opcode):
                return [build.op(opcode, *inputs, name=step.name)]
            case Machine():
                return self._instruction(recipe, inputs, step.name)
            case Fetch(places, guard, _, may_hoist):
                return self._load(places, guard and self._uniform(guard), may_hoist, step.name)
            case Table(data):
                run = Run(self._graph.vector_type, len(data))
                return self._load([Place(build.constant(data), (ZERO,), (ZERO,), run)], None, True, step.name)
            case Repacked():
                return self._load([self._repacked[recipe]], None, True, step.name)
            case Variable(carried, _, register, is_result):
                return [self._variables[carried, is_result][register]]

    def _instruction(self, recipe: Machine, inputs: list[Operand], name: str) -> Sequence[Operand]:
        desc, remaining = recipe.desc, iter(inputs)
        reads = tuple(
            (operand, tuple(next(remaining) for _ in range(count))) for operand, count in recipe.registers
        )
        ((target, file),) = desc.writes.items()
        registers = self._graph.table.instr_info.machine.registers[file]
        kind = (
            register_type(registers.bits, registers.bits < self._graph.table.bits)
            if registers.holds_lanes
            else I32
        )
        results = tuple(Value(kind, name) for _ in range(desc.instruction.operand(target).lanes))
        mnemonic = desc.instruction.mnemonic
        self._build.emit_machine_op(
            MachineOp(desc.position, mnemonic, results, reads, recipe.immediates, False, self._build.span)
        )
        return results

    def _load(
        self, places: Sequence[Place], guard: Operand | None, may_hoist: bool, name: str
    ) -> list[Operand]:
        build, places = self._build, [self._place(place) for place in places]
        depth = build.level
        if may_hoist and self._spare_registers >= len(places):
            depth = build.hoisted_depth(
                [*(each for place in places for each in place.operands), *filter(None, [guard])]
            )
            self._spare_registers -= len(places) if depth < build.level else 0
        with build.outside(depth):
            return [build.load(place, guard, name) for place in places]

    def _write(self, write: Write) -> None:
        value, place = self.value(write.value), self._place(write.place)
        if write.mask and place.run:
            mask = self.value(write.mask)
            assert isinstance(mask, Value)
            place = evolve(place, run=evolve(place.run, mask=mask))
        self._build.span = write.span or self._build.span
        self._build.store(value, place, write.guard and self._uniform(write.guard))
