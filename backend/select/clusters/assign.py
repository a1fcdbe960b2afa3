"""Rewrites selected code by each block's partition, with a copy wherever a value is in the wrong cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from attrs import evolve

from backend import mir
from backend.mir import Block, Operation, Temp
from backend.select.clusters.partition import Partition
from backend.select.clusters.twins import Demand, Placement, Twins, twins_of
from isa.model import Instruction, Machine


def assign_clusters(code: mir.MachineFunction, machine: Machine) -> mir.MachineFunction:
    """Return the code with its work shared among the machine's clusters, if it has any."""
    if not machine.convention.clusters:
        return code
    assigner = _Assigner(twins_of(machine))
    body = assigner.body(code.body)
    return evolve(code, body=body, results=tuple(map(assigner.name, code.results)))


class _Assigner:
    """Walks the code in order, so each block knows where the values from before it are."""

    def __init__(self, twins: Twins) -> None:
        self._twins = twins
        self._names: dict[Temp, Temp] = {}

    def name(self, temp: Temp) -> Temp:
        return self._names.get(temp, temp)

    def body(self, body: mir.Body) -> mir.Body:
        parts: list[mir.Part] = []
        for part in body:
            match part:
                case Block():
                    parts.append(self._straight_block(part))
                case mir.Loop():
                    preheader: list[Operation] = []
                    loop = self._innermost(part, preheader) if part.innermost else self._outer(part)
                    parts = [*_followed_by(parts, preheader), loop]
                case mir.If():
                    parts.append(self._if(part))
        return tuple(parts)

    def _straight_block(self, block: Block) -> Block:
        operations = [self._renamed(operation) for operation in block.operations]
        partition = Partition(self._twins, operations, None, ())
        partition.improve()
        return evolve(block, operations=self._place(partition, None))

    def _innermost(self, loop: mir.Loop, preheader: list[Operation]) -> mir.Loop:
        operations = [self._renamed(operation) for operation in loop.block.operations]
        partition = Partition(self._twins, operations, loop.carried, self._counting(loop))
        partition.improve()
        values = [self._define(each.value, partition.class_of(each.value)) for each in loop.carried]
        block = evolve(loop.block, operations=self._place(partition, preheader, values))
        carried = []
        for variable, value in zip(loop.carried, values, strict=True):
            init = self._moved(self.name(variable.init), value.register_class, preheader)
            carried.append(self._variable(variable, init, self.name(variable.next)))
        return self._closed(loop, carried, (block,))

    def _outer(self, loop: mir.Loop) -> mir.Loop:
        """Each variable stays in the cluster in which it starts."""
        inits = [self.name(variable.init) for variable in loop.carried]
        for variable, init in zip(loop.carried, inits, strict=True):
            self._define(variable.value, init.register_class)
        body = self.body(loop.body)
        closing: list[Operation] = []
        carried = [
            self._variable(
                variable, init, self._moved(self.name(variable.next), init.register_class, closing)
            )
            for variable, init in zip(loop.carried, inits, strict=True)
        ]
        return self._closed(loop, carried, _followed_by(body, closing))

    def _if(self, region: mir.If) -> mir.If:
        test = self._straight_block(region.test)
        body = self.body(region.body)
        closing: list[Operation] = []
        merged = []
        for each in region.merged:
            before = self.name(each.before)
            inside = self._moved(self.name(each.inside), before.register_class, closing)
            merged.append(mir.Merged(self._define(each.result, before.register_class), before, inside))
        return evolve(region, test=test, body=_followed_by(body, closing), merged=tuple(merged))

    def _variable(self, old: mir.Carried, init: Temp, following: Temp) -> mir.Carried:
        result = old.result and self._define(old.result, init.register_class)
        return mir.Carried(self.name(old.value), init, following, result)

    def _closed(self, old: mir.Loop, carried: Sequence[mir.Carried], body: mir.Body) -> mir.Loop:
        count = self.name(old.count) if isinstance(old.count, Temp) else old.count
        exits = (each for each in mir.operations(body[-1:]) if old.exit and each.control is old.exit.control)
        return evolve(old, count=count, carried=tuple(carried), body=body, exit=next(exits, None))

    def _counting(self, loop: mir.Loop) -> Demand:
        """Return the load of the counter and the branch that the back end gives a loop."""
        if not loop.needs_counter:
            return ()
        builder = self._twins.builder
        decrement, remaining = builder.compute("add", Temp(builder.data_class), -1)
        return self._twins.demand_of((*decrement, *builder.branch("gt", remaining, 0)))

    # Operations

    def _renamed(self, operation: Operation) -> Operation:
        reads = {name: tuple(map(self.name, temps)) for name, temps in operation.reads.items()}
        return evolve(operation, reads=reads, apart=())

    def _define(self, temp: Temp, cluster: str) -> Temp:
        if cluster != temp.register_class:
            self._names[temp] = Temp(cluster, temp.name, temp.wide)
        return self.name(temp)

    def _moved(self, temp: Temp, cluster: str, code: list[Operation]) -> Temp:
        """Return a value in a cluster, having added to some code any copy that this takes."""
        if temp.register_class == cluster:
            return temp
        operations, copy = self._twins.builder.move(temp, cluster)
        code += (evolve(each, note="crosses to another cluster") for each in operations)
        return copy

    def _place(
        self, partition: Partition, preheader: list[Operation] | None, variables: Sequence[Temp] = ()
    ) -> tuple[Operation, ...]:
        """Return the operations in their new forms. A loop's invariants are copied in its preheader."""
        code: list[Operation] = []
        varying = set(variables)
        copies: dict[tuple[Temp, str], Temp] = {}
        booked: Counter[str] = Counter()

        def operand(temp: Temp, cluster: str) -> Temp:
            if (temp, cluster) not in copies:
                where = code if preheader is None or temp in varying else preheader
                copies[temp, cluster] = self._moved(temp, cluster, where)
            return copies[temp, cluster]

        for operation, placement in partition.placed():
            reads, writes = {}, {}
            for name, temps in operation.reads.items():
                reads[name] = tuple(operand(self.name(temp), placement.classes[name]) for temp in temps)
            for name, temps in operation.writes.items():
                writes[name] = tuple(self._define(temp, placement.classes[name]) for temp in temps)
                varying.update(writes[name])
            is_copy = operation.copy and len(set(placement.classes.values())) == 1
            instruction = _least_busy(placement, booked)
            code.append(evolve(operation, instruction=instruction, reads=reads, writes=writes, copy=is_copy))
        return tuple(code)


def _least_busy(placement: Placement, booked: Counter[str]) -> Instruction:
    """Return and book the twin whose units have had least to do, where assembly must name the unit."""

    def units(instruction: Instruction) -> list[str]:
        return [use.unit for use in instruction.reservations[0]]

    chosen = min(placement.instructions, key=lambda each: sum(booked[unit] for unit in units(each)))
    booked.update(units(chosen))
    return chosen


def _followed_by(parts: Sequence[mir.Part], operations: Sequence[Operation]) -> mir.Body:
    *earlier, last = parts
    assert isinstance(last, Block)
    return (*earlier, evolve(last, operations=(*last.operations, *operations)))
