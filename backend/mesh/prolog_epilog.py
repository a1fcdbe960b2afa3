"""Unfolds a mapping into prolog, kernel and epilog (Rau, Schlansker and Tirumalai 1992).

All three are cuts of one thing: the flat schedule of a few iterations. That starts with an iteration -1, in
which each variable's maker is replaced by a copy from its home, so that first values travel the ordinary
routes. Nothing else runs for an iteration that the loop does not have.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from attrs import evolve, field, frozen

from backend.mesh.frame import BankFrame
from backend.mesh.homes import Reg, SpillSlot
from backend.mesh.loop_body import MeshLoopBody
from backend.mesh.mapping.model import Mapping, MappingResult, OperandSource
from backend.mesh.stalls import stalls
from backend.mesh.target import MeshTarget, result_of
from backend.mesh.timeline import PlacedInstr
from backend.mir import Temp
from isa.model import OWN, Value


@frozen
class MappedLoop:
    hardware: MeshTarget
    body: MeshLoopBody
    outcome: MappingResult
    cells: dict[SpillSlot, Temp] = field(factory=dict)  # the invariants that it loads from the spill area

    def laid_out(self, layout: BankFrame) -> MappedLoop:
        """With an address for each parked invariant: an input's own, or a word beside its loading PE."""
        operations, cells = list(self.body.operations), dict[SpillSlot, Temp]()
        for node, temp in self.body.parked.items():
            bank = self.hardware.fabric.bank_of[self.mapping.slots[node].pe]
            assert bank is not None
            if temp in layout.inputs:
                layout.fetch(temp, bank)
                address = layout.inputs[temp]
            else:
                cell = SpillSlot(bank, sum(other.bank == bank for other in cells))
                cells[cell], address = temp, layout.address(cell)
            operations[node] = evolve(self.hardware.load(address), writes=operations[node].writes)
        return evolve(self, body=evolve(self.body, operations=tuple(operations)), cells=cells)

    @cached_property
    def mapping(self) -> Mapping:
        """Return the mapping moved to start in stage 0. A counter with no ties to the body moves apart."""
        mapping, counter = self.outcome.mapping, self.body.counter
        assert mapping is not None
        apart = counter.first if counter and not counter.breaks else len(self.body.operations)
        counting = [slot.value >= apart for slot in mapping.slots]
        parts = list(zip(mapping.slots, counting, strict=True))
        idle = {kind: min(slot.time for slot, own in parts if own == kind) // mapping.ii for kind in counting}
        slots = tuple(evolve(slot, time=slot.time - idle[own] * mapping.ii) for slot, own in parts)
        return evolve(mapping, slots=slots)

    @property
    def ii(self) -> int:
        return self.mapping.ii

    @cached_property
    def stages(self) -> int:
        """Copies of a variable may trail the last operation, and add none."""
        placed = zip(self.body.problem.nodes, self.mapping.slots, strict=False)
        last = max(slot.time + (0 if node.home is None else node.latency - 1) for node, slot in placed)
        return last // self.ii + 1

    @cached_property
    def resident(self) -> dict[Reg, Temp]:
        """What each held register has in it."""
        held = self.mapping.held.items()
        return {Reg(pe, index): self.body.resident[key] for (pe, key), index in held if isinstance(key, int)}

    @cached_property
    def registers(self) -> list[Reg]:
        written = (Reg(slot.pe, slot.register) for slot in self.mapping.slots if slot.register is not None)
        return list(dict.fromkeys((*self.resident, *written)))

    @cached_property
    def changed(self) -> list[Reg]:
        """The registers that the loop writes."""
        variables = {variable.value for variable in self.body.carried}
        return [r for r in self.registers if r not in self.resident or self.resident[r] in variables]

    @property
    def stalls(self) -> int:
        """The cycles that a pass of the kernel takes beyond its II."""
        return stalls(self.hardware.machine, ((issue.time, issue.operation) for issue in self.kernel()))

    @property
    def least(self) -> int:
        """The lowest count that prolog, kernel and epilog can run between them."""
        if self.body.counter:
            return self.stages - bool(self.body.counter.opposite and self.counted_stage < self.stages - 1)
        return self.stages - self.hardware.machine.loops.skips_empty

    @property
    def counted_stage(self) -> int:
        """That of the counter's branch."""
        return self._last.time // self.ii

    @property
    def _last(self) -> PlacedInstr:
        return self.issues[len(self.body.operations) - 1]

    @property
    def size(self) -> int:
        """About how many bundles the loop takes, its short form included."""
        length = max(issue.finish for issue in self.issues[: len(self.body.operations)])
        short = self.least > 1 and not isinstance(self.body.loop.count, int)
        return (self.stages - 1) * self.ii + max(length, self.ii) + short * (length + 3)

    def prolog(self, epilog: str) -> list[PlacedInstr]:
        """It may start before cycle 0, and ends as the last stage begins.

        Under a counter, it ends by branching to the label `epilog` if the kernel has nothing to do.
        """
        length, counter = (self.stages - 1) * self.ii, self.body.counter
        issues = [issue for issue in self.flat(self.stages) if issue.time < length]
        if counter and counter.opposite and self.least < self.stages:
            skip = evolve(self._last.operation, instruction=counter.opposite)
            issues.append(evolve(self._last, operation=skip, time=length - 1, label=epilog, note=""))
        return issues

    def kernel(self) -> list[PlacedInstr]:
        return [evolve(issue, time=issue.time % self.ii) for issue in self.issues]

    def epilog(self) -> list[PlacedInstr]:
        """From cycle 0. Before that come the kernel's operations that are still under way."""
        start = self.stages * self.ii
        later = [evolve(issue, time=issue.time - start) for issue in self.flat(self.stages)]
        under_way = [evolve(issue, time=issue.time - self.ii) for issue in self.kernel()]
        return [*(i for i in under_way if i.finish > 0), *(issue for issue in later if issue.time >= 0)]

    def flat(self, count: int) -> list[PlacedInstr]:
        """So many iterations, without the loop's branches, in order of time."""
        return sorted(self._instances(count), key=lambda issue: issue.time)

    @cached_property
    def issues(self) -> list[PlacedInstr]:
        """One iteration, by slot."""
        body, mapping = self.body, self.mapping
        reads = dict(zip(body.routed, mapping.reads, strict=True))
        issues = []
        for n, slot in enumerate(mapping.slots):
            operation = body.operations[slot.value]
            if slot.copy_of:
                operation = evolve(self.hardware.copy(operation.defines[0]), span=operation.span)
            values: dict[str, Value] = {}
            sources = []
            for name in operation.reads:
                read = (
                    slot.copy_of
                    or reads.get((n, name))
                    or OperandSource(n, mapping.held[slot.pe, body.held[n, name]])
                )
                if read.register is None:
                    sources.append(mapping.slots[read.slot].pe)
                    values[name] = self.hardware.output(slot.pe, sources[-1])
                else:
                    values[name] = self.hardware.register(read.register)
            if result := result_of(operation.instruction):
                values[result] = OWN if slot.register is None else self.hardware.register(slot.register)
            note = body.operations[slot.value].subject or body.problem.nodes[slot.value].name
            issues.append(
                PlacedInstr(operation, slot.pe, slot.time, values, tuple(sources), slot.time // self.ii, note)
            )
        return issues

    def _instances(self, count: int) -> Iterator[PlacedInstr]:
        for n, issue in enumerate(self.issues):
            distances = self._distances[n]
            if issue.operation.instruction.branches:
                continue
            if n >= len(self.body.operations):
                iterations = range(-max(distances, default=0), count - min(distances, default=count))
            else:
                iterations = range(count)
                if 1 in distances:
                    yield self._first_value(issue)
            yield from (evolve(issue, time=issue.time + i * self.ii) for i in iterations)

    @cached_property
    def _distances(self) -> list[set[int]]:
        """By slot, those of the edges whose routes pass through it, but for a node's own register."""
        slots = self.mapping.slots
        distances: list[set[int]] = [set() for _ in slots]
        for edge, last in zip(self.body.problem.edges, self.mapping.reads, strict=True):
            read: OperandSource | None = last
            while read:
                if slots[read.slot].copy_of or read.register is None:
                    distances[read.slot].add(edge.distance)
                read = slots[read.slot].copy_of
        return distances

    def _first_value(self, maker: PlacedInstr) -> PlacedInstr:
        name = result_of(maker.operation.instruction) or ""
        copy = self.hardware.copy(maker.operation.writes[name][0])
        values = {**dict.fromkeys(copy.reads, maker.values[name]), **dict.fromkeys(copy.writes, OWN)}
        time = maker.time + maker.operation.instruction.operand(name).latency - 1 - self.ii
        return PlacedInstr(copy, maker.pe, time, values, note=f"first {maker.note}")
