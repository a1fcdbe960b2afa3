"""Straight-line code, by greedy list scheduling with routing, and the moves that join it to loops.

Operations are taken by height, as in Ellis's bottom-up greedy (1985). Each goes to the PE where it could
finish first, counting the copies that its operands need and the way on to its readers. This never fails on a
legal machine, so it is also what a loop falls back on when the mapper finds nothing.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Collection, Container, Mapping, Sequence

from backend.mesh.homes import Home, Reg
from backend.mesh.occupancy import earliest, onward
from backend.mesh.operand_routing import Gatherer
from backend.mesh.regalloc import NEVER, MeshRegisterAllocator
from backend.mesh.target import cycles_of
from backend.mesh.timeline import ANY, PlacedInstr
from backend.mir import Access, Block, Operation, Temp
from lang.middle.ir import Array

HOP_COST = 0.6  # these are in cycles
EVICTION_COST = 3
SHORTLIST = 6


class BlockScheduler:
    def __init__(self, allocator: MeshRegisterAllocator, banks: Mapping[Array, tuple[int, ...]]) -> None:
        self.allocator = allocator
        self.router = allocator.router
        self.hardware = allocator.hardware
        self.banks = banks
        self._nearest: dict[tuple[int, ...], list[int]] = {}

    def pes(self, operation: Operation) -> tuple[int, ...]:
        banks = self.banks[operation.array] if operation.array else None
        pes = self.hardware.pes(operation.instruction, banks)
        if not pes:
            raise self.hardware.lacks(f"run `{operation.instruction.mnemonic}` beside the bank that it needs")
        return pes

    def run(self, block: Block, live: Container[Temp]) -> None:
        """Issue a block's operations. Afterwards exactly the `live` values have homes or recipes."""
        timeline, allocator = self.router.timeline, self.allocator
        self.router.recipes.update((op.defines[0], op) for op in block.operations if op.is_constant)
        before: dict[Access, list[Access]] = {}
        for edge in block.memory:
            if not edge.distance:
                before.setdefault(edge.sink, []).append(edge.source)
        window = self.hardware.fabric.registers * (self.hardware.fabric.size - 1) + 1
        order = _ordered([op for op in block.operations if not op.is_constant], before, window)
        readers: dict[Temp, deque[int]] = {}
        for position, operation in enumerate(order):
            for temp in dict.fromkeys(operation.uses):
                readers.setdefault(temp, deque()).append(position)
        allocator.next_use = lambda temp: readers[temp][0] if readers.get(temp) else NEVER
        needed = _Either(live, readers)
        self.prune(needed)
        for operation in order:
            first, access = 0, operation.access
            if access:
                first = max(timeline.after(x, access.store) for x in (access.array, *before.get(access, ())))
            later = [order[n] for temp in operation.defines for n in readers.get(temp, ())]
            gatherer, pe = self._choose(operation, first, later[:4])
            uses = list(dict.fromkeys(operation.uses))
            for temp in uses:
                readers[temp].popleft()
            dying = [temp for temp in uses if not readers[temp] and temp not in live]
            issue = allocator.run(gatherer, pe, dying, needed, first)
            if access:
                timeline.touch(access, access.store, issue.time)
                timeline.touch((access.array, ANY), access.store, issue.time)
        self.prune(live)

    def finish(self, operation: Operation) -> PlacedInstr:
        """Issue the branch or halt that ends the code so far. No home changes."""
        return self.allocator.finish(operation, self._choose(operation, self.router.timeline.end - 1, [])[1])

    def prune(self, live: Container[Temp]) -> None:
        for temp in self.router.homes.temps:
            if temp not in live:
                self.allocator.release(temp)

    def arrange(self, wanted: Mapping[Home, Temp], spoiled: Collection[Home], live: Container[Temp]) -> None:
        """Fill the `wanted` homes, all at once as it were, and leave each live value a home not `spoiled`."""
        homes, allocator = self.router.homes, self.allocator
        allocator.reserved = {*wanted, *spoiled}
        while pending := [home for home, temp in wanted.items() if homes.held.get(home) is not temp]:
            needed = _Either(live, {wanted[home] for home in pending})
            easy = [home for home in pending if not self._is_last_home(home, needed)]
            for home in easy or pending[:1]:
                if self._is_last_home(home, needed):
                    allocator.duplicate(homes.held[home], self._beside(home))
                allocator.move(wanted[home], home)
        for temp in homes.temps:
            theirs = homes.of(temp)
            if temp in live and temp not in self.router.recipes and all(home in spoiled for home in theirs):
                allocator.duplicate(temp, self._beside(theirs[0]))
        allocator.reserved = ()
        for home, temp in list(homes.held.items()):
            if home not in wanted and (home in spoiled or temp not in live):
                self.router.vacate(home)
        self.router.keep_writes()

    def _is_last_home(self, home: Home, needed: Container[Temp]) -> bool:
        temp = self.router.homes.held.get(home)
        if temp is None or temp not in needed or temp in self.router.recipes:
            return False
        return len(self.router.homes.of(temp)) == 1

    def _beside(self, home: Home) -> int:
        return home.pe if isinstance(home, Reg) else self.hardware.fabric.bank_of.index(home.bank)

    def _choose(self, operation: Operation, first: int, later: Sequence[Operation]) -> tuple[Gatherer, int]:
        """The PEs that look best by distance alone are searched for real."""
        slots, homes = self.router.timeline.slots, self.router.homes
        origins = [(temp, self._origins(temp)) for temp in dict.fromkeys(operation.uses)]
        pulls = self._pulls(operation, later)
        tied = [temps[0] for name, temps in operation.reads.items() if name in operation.writes]

        def extra(pe: int) -> float:
            pull = sum(weight * max(0, hops[pe] - reach) for hops, reach, weight in pulls)
            return pull + sum(2 for temp in tied if not homes.register_of(temp, pe))

        def guess(pe: int) -> float:
            time, copies = first, 0
            for temp, found in origins:
                ready, count = min((ready + hops[pe], hops[pe]) for hops, ready in found)
                time, copies = max(time, ready), copies + (0 if homes.register_of(temp, pe) else count)
            return (
                earliest(slots.open_to(operation.instruction, pe) & onward(time))
                + HOP_COST * copies
                + extra(pe)
            )

        def price(pe: int) -> float:
            time, copies = gatherer.estimate(pe, first) or (NEVER, 0)
            crowded = bool(operation.writes) and not self.allocator.takeable(pe, (), ())
            return time + HOP_COST * copies + extra(pe) + EVICTION_COST * crowded

        gatherer = Gatherer(
            self.router, operation, sorted(sorted(self.pes(operation), key=guess)[:SHORTLIST])
        )
        return gatherer, min(gatherer.pes, key=price)

    def _origins(self, temp: Temp) -> list[tuple[list[int], int]]:
        """For each place that a value can come from, the hops to each PE and the cycle from which it can."""
        hardware, timeline = self.hardware, self.router.timeline
        found = []
        for home in self.router.homes.of(temp):
            pes = (
                (home.pe,)
                if isinstance(home, Reg)
                else hardware.pes(hardware.load(0).instruction, (home.bank,))
            )
            found.append((self._distances(pes), timeline.after(home, False)))
        if recipe := self.router.recipes.get(temp):
            found.append((self._distances(hardware.pes(recipe.instruction)), 1))
        return found

    def _pulls(self, operation: Operation, later: Sequence[Operation]) -> list[tuple[list[int], int, float]]:
        """Where the result is bound: hops to each PE, how many are free, and the price of the rest."""
        wanted = [register for temp in operation.defines for register in self.allocator.wanted.get(temp, ())]
        pulls = [(self.hardware.hops(register.pe), 0, 1.2 / len(wanted)) for register in wanted]
        for reader in later:
            pulls.append((self._distances(self.pes(reader)), 1, 1 / len(later)))
            for temp in reader.uses:
                beside = [home.pe for home in self.router.homes.of(temp) if isinstance(home, Reg)]
                if beside and temp not in operation.uses:
                    pulls.append((self.hardware.hops(beside[0]), 1, 0.5 / len(later)))
        return pulls

    def _distances(self, pes: tuple[int, ...]) -> list[int]:
        """From the nearest of some PEs to each."""
        if pes not in self._nearest:
            self._nearest[pes] = [min(hops) for hops in zip(*map(self.hardware.hops, pes), strict=True)]
        return self._nearest[pes]


class _Either:
    def __init__(self, one: Container[Temp], other: Container[Temp]) -> None:
        self._parts = one, other

    def __contains__(self, temp: object) -> bool:
        return any(temp in part for part in self._parts)


def _ordered(
    operations: Sequence[Operation], before: Mapping[Access, list[Access]], window: int
) -> list[Operation]:
    """Highest first, but never more than `window` ahead of program order, which bounds the values alive."""
    makers: dict[Temp | Access, int] = {}
    successors: list[list[int]] = [[] for _ in operations]
    waiting = [0] * len(operations)
    for n, operation in enumerate(operations):
        accesses = before.get(operation.access, ()) if operation.access else ()
        for source in {makers[x] for x in (*operation.uses, *accesses) if x in makers}:
            successors[source].append(n)
            waiting[n] += 1
        makers.update(dict.fromkeys(operation.defines, n))
        if operation.access:
            makers[operation.access] = n
    heights = [0] * len(operations)
    for n in reversed(range(len(operations))):
        heights[n] = cycles_of(operations[n].instruction) + max(
            (heights[s] for s in successors[n]), default=0
        )
    order: list[Operation] = []
    ready: list[tuple[int, int]] = []
    done = [False] * len(operations)
    oldest = admitted = 0
    while oldest < len(operations):
        for n in range(admitted, admitted := min(len(operations), oldest + window)):
            if not waiting[n]:
                heapq.heappush(ready, (-heights[n], n))
        n = heapq.heappop(ready)[1]
        order.append(operations[n])
        done[n] = True
        for successor in successors[n]:
            waiting[successor] -= 1
            if not waiting[successor] and successor < admitted:
                heapq.heappush(ready, (-heights[successor], successor))
        while oldest < len(operations) and done[oldest]:
            oldest += 1
    return order
