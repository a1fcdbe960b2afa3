"""Estimates the cycles, energy and size of selected code, from a timing for each innermost loop.

A timing comes from the back end's lower bound, from what such a loop usually reaches, or from
really scheduling it. The rest is priced by its longest chain and its busiest unit.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache

from attrs import frozen

from backend import mir
from isa.model import Machine

_MESH_FILL = 0.62  # the share of a mesh's slots that operations can take and still leave room for routes
_MESH_HELD = 0.4  # and of its registers that invariants and variables can
_MESH_SPREAD = 4  # operations a cycle outside its pipelined loops
_WORKING = 4  # registers that a loop needs for its passing values, at the least
_FRAGMENTED = 2  # and those that no allocation manages to use


@frozen
class Timing:
    ii: float
    latency: float  # of one iteration
    size: float


@frozen
class Cost:
    cycles: float = 0
    energy: float = 0  # of the operations; the machine spends more on every cycle
    size: float = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.cycles + other.cycles, self.energy + other.energy, self.size + other.size)


class Estimator:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.length = cache(self._length)
        self.energy = cache(self._energy)

    def cost(
        self, body: mir.Body, trips: Mapping[mir.Loop, float], timings: Mapping[mir.Loop, Timing]
    ) -> Cost:
        """An innermost loop without a timing is not pipelined."""
        total = Cost()
        for part in body:
            if isinstance(part, mir.Block):
                total += Cost(self.length(part), self.energy(part), self.length(part))
                continue
            count, control = trips[part], self._control(part)
            if part.innermost:
                length = self.length(part.block)
                each = timings.get(part) or Timing(length, length, length)
                cycles = count * each.ii + min(count, 1) * max(0, each.latency - each.ii)
                total += Cost(cycles + control, count * self.energy(part.block), each.size + control)
            else:
                inner = self.cost(part.body, trips, timings)
                total += Cost(count * inner.cycles + control, count * inner.energy, inner.size + control)
        return total

    def at(self, loop: mir.Loop, ii: float) -> Timing:
        latency = max(ii, self.length(loop.block))
        return Timing(ii, latency, 3 * latency - ii)

    def likely_ii(self, loop: mir.Loop, bound: int) -> float:
        """The bound, raised for what it leaves out: routing on a mesh, and spills on a VLIW."""
        operations = loop.block.operations
        if grid := self.machine.grid:
            registers = len(grid.pes) * sum(file.count for file in self.machine.registers.values())
            crowding = max(0, _held(loop).total() - _MESH_HELD * registers)
            return max(bound, len(operations) / (_MESH_FILL * len(grid.pes))) + crowding / 2
        held, lifetimes = _held(loop), _lifetimes(loop, self.machine)
        spills, least = 0, float(bound)
        for file in (file for file in self.machine.registers.values() if file.count > _WORKING):
            spare = file.count - held[file.name] - _FRAGMENTED
            spills += max(0, _WORKING - spare)
            least = max(least, lifetimes[file.name] / max(spare, _WORKING))
        return least + spills / 2

    def _length(self, block: mir.Block) -> float:
        """The cycles that a block takes by itself."""
        ready: dict[mir.Temp, int] = {}
        demand: Counter[str] = Counter()
        longest = 0
        for operation in block.operations:
            start = max((ready.get(temp, 0) for temp in operation.uses), default=0)
            done = start + self.machine.least_latency(operation.instruction)
            ready.update(dict.fromkeys(operation.defines, done))
            demand.update(use.unit for use in operation.instruction.reservations[0])
            longest = max(longest, done)
        if grid := self.machine.grid:
            return max(1.3 * longest, len(block.operations) / min(_MESH_SPREAD, len(grid.pes)))
        return max([longest, *(uses / self.machine.units[unit] for unit, uses in demand.items())])

    def _control(self, loop: mir.Loop) -> float:
        """The cycles that entering a loop takes."""
        return 2 if isinstance(loop.count, int) else 4 + self.machine.branch_penalty / 2

    def _energy(self, block: mir.Block) -> float:
        model = self.machine.energy
        return sum(
            operation.instruction.energy
            + model.load * operation.instruction.loads
            + model.store * operation.instruction.stores
            + (model.register_read + model.hop) * len(operation.uses)
            + model.register_write * len(operation.defines)
            for operation in block.operations
        )


def _held(loop: mir.Loop) -> Counter[str]:
    """By class, the registers that invariants and carried variables take throughout."""
    operations = loop.block.operations
    made = {temp for operation in operations for temp in operation.defines}
    return Counter(temp.register_class for temp in {temp for op in operations for temp in op.uses} - made)


def _lifetimes(loop: mir.Loop, machine: Machine) -> Counter[str]:
    """By class, the register-cycles that other values take if each is made as late as it can be."""
    needed: defaultdict[mir.Temp, list[int]] = defaultdict(list)  # in cycles before the end
    carried = {variable.next for variable in loop.carried}
    total: Counter[str] = Counter()
    for operation in reversed(loop.block.operations):
        made = [temp for temp in operation.defines if temp not in carried]
        uses = [cycle for temp in made or operation.defines for cycle in needed[temp]] or [0]
        start = max(uses) + machine.least_latency(operation.instruction)
        for temp in made:  # a pair or a quad is only free when all of it is
            total[temp.register_class] += start - min(uses)
        for temp in operation.uses:
            needed[temp].append(start)
    return total
