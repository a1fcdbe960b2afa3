"""An innermost loop's body as a problem for the mapper.

A carried variable is an edge of distance 1, and has a home register beside the operation that makes it: that
holds its first value before the loop and its last one after. An invariant or a post-increment pointer is a
register held on its reader's PE. Invariants that would crowd the registers are loaded in each iteration
instead. Where the sequencer has no loops, a counter and a branch join the body, and a `break` makes
that branch fall through.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from backend.mesh.mapping.model import MappingProblem, PlacementNode, ValueEdge, order_edge
from backend.mesh.target import MeshTarget, busy_cycles, is_direct, result_of
from backend.mir import Carried, Loop, Operation, Temp, exiting
from backend.schedule.graph import Edge
from isa.model import Instruction, OperandKind, RegisterKind, ResultKind, SourceKind
from lang.middle.ir import Array

CROWDED, ROOMY = 0.75, 0.6  # shares of all the registers, held throughout a loop

Operand = tuple[int, str]  # a node, and the name of one of its operands


@frozen
class Counter:
    """Counts a loop down. Its operations end the body, and the last is the branch that closes the loop."""

    variable: Carried
    first: int  # the node of its first operation
    opposite: Instruction | None  # branches, on the same operands, exactly when the loop's own does not
    breaks: bool  # the branch also tests the body's `break`, and so depends on the body


@frozen
class MeshLoopBody:
    loop: Loop
    operations: tuple[Operation, ...]  # by node
    carried: tuple[Carried, ...]
    problem: MappingProblem
    routed: tuple[Operand, ...]  # by edge, the operand that it feeds
    resident: tuple[Temp, ...]  # by key, what a held register has in it: an invariant or a variable
    held: Mapping[Operand, int]  # the key of each operand that is read from a held register
    parked: Mapping[int, Temp]  # by node, the invariant that it loads; its address is not yet filled in
    counter: Counter | None
    obstacle: str | None  # what the loop needs that the mapper cannot express

    @property
    def arrays(self) -> list[Array | None]:
        """By node, the one that it accesses."""
        return [operation.access.array if operation.access else None for operation in self.operations]


def mesh_loop_body(loop: Loop, hardware: MeshTarget) -> MeshLoopBody:
    """Accesses may be beside any bank."""
    machine = hardware.machine
    leaves = machine.loops.depth and machine.loops.branch_at_end
    operations = [op for op in loop.block.operations if op is not loop.exit or leaves]
    operations, parked = _with_reloads(operations, loop.carried, hardware)
    operations = _with_direct_copies(operations, loop.carried, hardware)
    carried, counter = loop.carried, None
    if not machine.loops.depth:
        variable, stepping = hardware.counter(hardware.temp("count"))
        remaining, going = variable.next, _keep_going(loop, hardware)
        if going:
            selecting, remaining = hardware.builder.compute("select", going, variable.next, 0)
            stepping = [*stepping, *exiting(loop, selecting)]
        closing, leaving = (hardware.builder.branch(test, remaining, 0) for test in ("ne", "eq"))
        if going:
            closing = exiting(loop, closing)
        alike = [(op.reads, op.immediates) for op in closing] == [(op.reads, op.immediates) for op in leaving]
        opposite = leaving[-1].instruction if alike else None
        counter = Counter(variable, len(operations), opposite, going is not None)
        operations, carried = [*operations, *stepping, *closing], (*carried, variable)
    return _Builder(hardware, operations, carried).build(loop, parked, counter)


def _keep_going(loop: Loop, hardware: MeshTarget) -> Temp | None:
    """Return the value that is zero once the loop has met a `break`, if its exit tests just such a value."""
    if loop.exit is None:
        return None
    for temp in loop.exit.uses:
        test = hardware.builder.branch("eq", temp, 0)[-1]
        same_operands = test.reads == loop.exit.reads and test.immediates == loop.exit.immediates
        if same_operands and test.instruction is loop.exit.instruction:
            return temp
    return None


def _invariant_reads(
    operations: Sequence[Operation], carried: Sequence[Carried]
) -> dict[Temp, list[OperandKind]]:
    """For each invariant, the kinds of the operands that read it."""
    made = {*(temp for op in operations for temp in op.defines), *(variable.value for variable in carried)}
    reads: dict[Temp, list[OperandKind]] = {}
    for operation in operations:
        for name, (temp,) in operation.reads.items():
            if temp not in made:
                reads.setdefault(temp, []).append(operation.instruction.operand(name).kind)
    return reads


def _with_reloads(
    operations: Sequence[Operation], carried: Sequence[Carried], hardware: MeshTarget
) -> tuple[list[Operation], dict[int, Temp]]:
    """If too few registers would be left for routing, start with loads of the least read invariants."""
    reads = _invariant_reads(operations, carried)
    held, registers = len(reads) + len(carried), sum(map(len, hardware.registers))
    if held <= CROWDED * registers:
        return list(operations), {}
    movable = [temp for temp in reads if all(isinstance(kind, SourceKind) for kind in reads[temp])]
    movable.sort(key=lambda temp: len(reads[temp]))
    loaded = {temp: hardware.temp(temp.name) for temp in movable[: held - int(ROOMY * registers)]}
    load = hardware.load(0)
    loads = [evolve(load, writes=dict.fromkeys(load.writes, (temp,))) for temp in loaded.values()]
    renamed = [
        evolve(op, reads={name: (loaded.get(temp, temp),) for name, (temp,) in op.reads.items()})
        if loaded.keys() & op.uses
        else op
        for op in operations
    ]
    return [*loads, *renamed], dict(enumerate(loaded))


def _with_direct_copies(
    operations: Sequence[Operation], carried: Sequence[Carried], hardware: MeshTarget
) -> list[Operation]:
    """Copy each invariant that must be read from an output register."""
    invariants = _invariant_reads(operations, carried)
    result: list[Operation] = []
    for operation in operations:
        for name, (temp,) in operation.reads.items():
            if temp in invariants and is_direct(operation.instruction.operand(name).kind):
                copying, copy = hardware.builder.move(temp, hardware.file)
                result += copying
                operation = evolve(operation, reads={**operation.reads, name: (copy,)})
        result.append(operation)
    return result


class _Builder:
    def __init__(
        self, hardware: MeshTarget, operations: list[Operation], carried: tuple[Carried, ...]
    ) -> None:
        self.hardware = hardware
        self.operations = operations
        self.carried = carried
        self.by_value = {variable.value: variable for variable in carried}
        self.by_next = {variable.next: variable for variable in carried}
        self.makers = {temp: n for n, op in enumerate(operations) for temp in _result(op)}
        self.keys: dict[Temp, int] = {}
        self.edges: dict[Operand, ValueEdge] = {}
        self.held: dict[Operand, int] = {}
        self.orders: list[Edge] = []
        self.obstacle = None if operations else "its body is empty"

    def build(self, loop: Loop, parked: Mapping[int, Temp], counter: Counter | None) -> MeshLoopBody:
        nodes = tuple(self._node(n, operation) for n, operation in enumerate(self.operations))
        accesses = {op.access: n for n, op in enumerate(self.operations) if op.access}
        for edge in loop.block.memory:
            delay = int(edge.source.store or self.hardware.machine.memory.eager_stores)
            self.orders.append(order_edge(accesses[edge.source], accesses[edge.sink], delay, edge.distance))
        file = self.hardware.machine.registers[self.hardware.file]
        reserved = frozenset((pe, n) for pe in range(self.hardware.fabric.size) for n in file.reserved)
        problem = MappingProblem(
            self.hardware.fabric, nodes, tuple(self.edges.values()), tuple(self.orders), reserved
        )
        operations, routed, resident = tuple(self.operations), tuple(self.edges), tuple(self.keys)
        return MeshLoopBody(
            loop,
            operations,
            self.carried,
            problem,
            routed,
            resident,
            self.held,
            parked,
            counter,
            self.obstacle,
        )

    def _node(self, n: int, operation: Operation) -> PlacementNode:
        instruction = operation.instruction
        for name in operation.writes:
            self._check_write(n, operation, name)
        for name in operation.reads:
            self._read(n, operation, name)
        result = result_of(instruction)
        latency = instruction.operand(result).latency if result else 1
        variable = next((self.by_next[temp] for temp in _result(operation) if temp in self.by_next), None)
        pes = self.hardware.pes(instruction)
        return PlacementNode(
            name=f"{instruction.mnemonic.partition('.')[0]} {operation.subject.removesuffix(' =')}".rstrip(),
            pes=None if len(pes) == self.hardware.fabric.size else frozenset(pes),
            latency=latency,
            # The copy that stands in for a variable's maker before the loop issues in its last cycle.
            busy=max(busy_cycles(instruction), latency if variable else 1),
            yields=result is not None,
            reads=int(instruction.loads),
            writes=int(instruction.stores),
            holds=tuple(
                dict.fromkeys(self.held[n, name] for name in operation.reads if (n, name) in self.held)
            ),
            home=self._key(variable.value) if variable else None,
            last=instruction.branches,
        )

    def _check_write(self, n: int, operation: Operation, name: str) -> None:
        operand = operation.instruction.operand(name)
        if isinstance(operand.kind, ResultKind) and operand.kind.file:
            return
        variable = self.by_next.get(operation.writes[name][0])
        readers = [op for op in self.operations if variable and {variable.value, variable.next} & {*op.uses}]
        if not variable or operation.reads.get(name) != (variable.value,) or readers != [operation]:
            self.obstacle = f"`{operation.instruction.mnemonic}` keeps its result in a private register"
        if operand.latency > 1:
            self.orders.append(order_edge(n, n, operand.latency, 1))

    def _read(self, n: int, operation: Operation, name: str) -> None:
        (temp,) = operation.reads[name]
        kind = operation.instruction.operand(name).kind
        variable = self.by_value.get(temp)
        maker = self.makers.get(variable.next if variable else temp)
        if maker is None:
            self.held[n, name] = self._key(temp)
            return
        if isinstance(kind, RegisterKind):
            self.obstacle = f"`{operation.instruction.mnemonic}` needs an operand in a private register"
        self.edges[n, name] = ValueEdge(maker, n, int(variable is not None), direct=is_direct(kind))

    def _key(self, temp: Temp) -> int:
        return self.keys.setdefault(temp, len(self.keys))


def _result(operation: Operation) -> tuple[Temp, ...]:
    name = result_of(operation.instruction)
    return operation.writes[name] if name else ()
