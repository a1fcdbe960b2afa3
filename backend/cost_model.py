"""Estimates the cycles, energy and size of selected code. Each back end supplies a subclass.

An innermost loop is priced from a `LoopTiming`, which comes from the back end's lower bound, from the II that
such a loop usually reaches, or from really scheduling it. Other code is priced by its critical path and by
its use of resources. `bench/calibrate.py` compares the estimates with the simulator.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache

from attrs import frozen

from backend import mir
from isa.model import Machine
from lang.middle import ir
from lang.middle.analysis.trip_counts import TypicalSizes, estimate_trip_counts


@frozen
class Heuristics:
    """The figures that hold for every kind of machine."""

    # Entering a loop of constant length takes a cycle to set its counter and one to start it.
    constant_entry_cycles: float = 2
    # A run-time count must also be tested, with a branch around the loop.
    variable_entry_cycles: float = 4
    # That branch is charged for this share of its penalty, since it is not always taken.
    taken_share: float = 0.5
    # Where paths join at the end of a loop, little else can share the bundle that closes it.
    closing_cycles: float = 1


HEURISTICS = Heuristics()


@frozen
class LoopTiming:
    """How an innermost loop runs once it is pipelined."""

    ii: float
    latency: float  # of one iteration
    size: float  # in bundles


@frozen
class Cost:
    """What one run of some code takes."""

    cycles: float = 0
    energy: float = 0  # of the operations; the machine spends more on every cycle
    size: float = 0  # in bundles

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.cycles + other.cycles, self.energy + other.energy, self.size + other.size)


class CostModel(ABC):
    """Prices selected code for one machine, without scheduling it."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._cycles = cache(self.block_cycles)
        self._energy = cache(self._block_energy)

    @abstractmethod
    def likely_ii(self, loop: mir.Loop, bound: int) -> float:
        """Return the II that an innermost loop will probably reach, given the lower bound on it."""

    @abstractmethod
    def block_cycles(self, block: mir.Block) -> float:
        """Return the cycles that a block takes when nothing overlaps it."""

    def cost(
        self, body: mir.Body, trips: Mapping[mir.Loop, float], timings: Mapping[mir.Loop, LoopTiming]
    ) -> Cost:
        """Return the cost of one run of the body. An innermost loop without a timing is not pipelined."""
        total = Cost()
        for part in body:
            if isinstance(part, mir.Block):
                total += Cost(self._cycles(part), self._energy(part), self._cycles(part))
            elif isinstance(part, mir.Loop):
                total += self._loop_cost(part, trips, timings)
            else:
                total += self._if_cost(part, trips, timings)
        return total

    def timing_at(self, loop: mir.Loop, ii: float) -> LoopTiming:
        """Return the timing of an innermost loop if it is pipelined at this II."""
        latency = max(ii, self._cycles(loop.block))
        # The prolog and the epilog take `latency - ii` each, the kernel `ii`, and a short loop `latency`.
        return LoopTiming(ii, latency, size=3 * latency - ii)

    def critical_path(self, block: mir.Block) -> int:
        """Return the cycles along the block's longest chain of register dependences."""
        ready: dict[mir.Temp, int] = {}
        longest = 0
        for operation in block.operations:
            start = max((ready.get(temp, 0) for temp in operation.uses), default=0)
            done = start + self.machine.least_latency(operation.instruction)
            ready.update(dict.fromkeys(operation.defines, done))
            longest = max(longest, done)
        return longest

    def _loop_cost(
        self, loop: mir.Loop, trips: Mapping[mir.Loop, float], timings: Mapping[mir.Loop, LoopTiming]
    ) -> Cost:
        count = trips[loop]
        entry = self._entry_cycles(loop)
        if not loop.innermost:
            inner = self.cost(loop.body, trips, timings)
            if any(isinstance(part, mir.If) for part in loop.body):
                inner += Cost(cycles=HEURISTICS.closing_cycles)
            return Cost(count * inner.cycles + entry, count * inner.energy, inner.size + entry)
        length = self._cycles(loop.block)
        timing = timings.get(loop) or LoopTiming(length, length, length)
        drain = min(count, 1) * max(0, timing.latency - timing.ii)  # a count below 1 is a chance of running
        return Cost(count * timing.ii + drain + entry, count * self._energy(loop.block), timing.size + entry)

    def _if_cost(
        self, region: mir.If, trips: Mapping[mir.Loop, float], timings: Mapping[mir.Loop, LoopTiming]
    ) -> Cost:
        inner, share = self.cost(region.body, trips, timings), region.likelihood
        # A body that lies out of line takes a branch to reach, and a jump to leave.
        taken = 2 * share if region.decision.enters else 1 - share
        branched = Cost(
            share * inner.cycles + taken * self.machine.branch_penalty, share * inner.energy, inner.size
        )
        return self.cost((region.test,), trips, timings) + branched

    def _entry_cycles(self, loop: mir.Loop) -> float:
        if loop.count is None:  # nothing is set up or tested, but the paths join at its top
            return HEURISTICS.closing_cycles
        if isinstance(loop.count, int):
            return HEURISTICS.constant_entry_cycles
        return HEURISTICS.variable_entry_cycles + HEURISTICS.taken_share * self.machine.branch_penalty

    def _block_energy(self, block: mir.Block) -> float:
        return sum(map(self._operation_energy, block.operations))

    def _operation_energy(self, operation: mir.Operation) -> float:
        prices, instruction = self.machine.energy, operation.instruction
        energy = instruction.energy
        if instruction.loads:
            energy += prices.load
        if instruction.stores:
            energy += prices.store
        energy += (prices.register_read + prices.hop) * len(operation.uses)
        return energy + prices.register_write * len(operation.defines)


def selected_trip_counts(kernel: ir.Kernel, body: mir.Body, sizes: TypicalSizes) -> dict[mir.Loop, float]:
    """Return the trip count of each selected loop, from the loop of the kernel that it was made of."""
    by_id: defaultdict[int, list[float]] = defaultdict(list)  # copies of a loop share an id
    for original, count in estimate_trip_counts(kernel, sizes).items():
        by_id[original.info.id].append(count)
    trips: dict[mir.Loop, float] = {}
    for loop in mir.loops(body):
        counts = by_id[loop.info.id]
        # Selection may add loops of its own, such as one that divides. They run half as long as they can.
        estimate = counts.pop(0) if counts else (loop.info.max_trips or 2) / 2
        trips[loop] = loop.count if isinstance(loop.count, int) else estimate
    return trips


def live_in_registers(loop: mir.Loop) -> Counter[str]:
    """Count, by class, the registers that an innermost loop's invariants and carried variables occupy."""
    used: set[mir.Temp] = set()
    defined: set[mir.Temp] = set()
    for operation in loop.block.operations:
        used.update(operation.uses)
        defined.update(operation.defines)
    return Counter(temp.register_class for temp in used - defined)
