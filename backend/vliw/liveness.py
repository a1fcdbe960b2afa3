"""What allocation knows of the future: where each temporary is read, and which register it would like.

A plan is numbered in order. A value from outside a loop counts as read again at that loop's end. The unlikely
side of a choice comes first, so that what only it needs does not crowd the likely side.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable

from backend.mir import Operation, Temp
from backend.vliw.lir import Diamond, Instr, Precoloured, Region, SequentialLoop, lanes, ties
from isa.model import Register

NEVER = 1 << 30
LOOK_AHEAD = 48  # links followed from a value to the one whose register it should take


class Liveness:
    def __init__(self, region: Region) -> None:
        self.at: dict[object, int] = {}  # where each step, or a loop's entry, stands
        self.back: dict[SequentialLoop, int] = {}  # where a loop hands its variables to the next iteration
        self.end: dict[SequentialLoop | Diamond, int] = {}
        self.likely: dict[Diamond, range] = {}
        self.skipped = range(0)  # positions that the path being allocated never reaches
        self.constants: dict[Temp, Instr] = {}
        self.hints: dict[Temp, Register] = {}
        self.groups: dict[Temp, tuple[Temp, ...]] = {}  # those read together as a pair or a quad
        self._uses: dict[Temp, list[int]] = defaultdict(list)
        self._born: dict[Temp, int] = {}
        self._open: list[tuple[int, list[Temp]]] = []  # enclosing loops, with what they read from outside
        self._now = 0
        self._handovers: list[tuple[Temp, Temp, int]] = []
        self._fixed: list[Precoloured] = []
        self._walk(region)
        self._heirs = {old: new for old, new, at in self._handovers if self.last(old) <= at}
        self._claims: dict[Register, list[int]] = defaultdict(list)
        for fixed in self._fixed:
            self._claim_for(fixed)

    def last(self, temp: Temp) -> int:
        uses = self._uses.get(temp)
        if uses and uses[-1] in self.skipped:
            uses = uses[: bisect_left(uses, self.skipped.start)]
        return uses[-1] if uses else -1

    def next_use(self, temp: Temp, now: int) -> int:
        uses = self._uses.get(temp, [])
        at = bisect_left(uses, now)
        return uses[at] if at < len(uses) else NEVER

    def heir(self, temp: Temp) -> Temp:
        """The first value with a wish of its own, among those that take this one's register in turn."""
        for _ in range(LOOK_AHEAD):
            if temp in self.hints or temp in self.groups or temp not in self._heirs:
                break
            temp = self._heirs[temp]
        return temp

    def free_until(self, register: Register, now: int) -> int:
        """When a value that has asked for the register will want it."""
        claims = self._claims.get(register, [])
        at = bisect_right(claims, now)
        return claims[at] if at < len(claims) else NEVER

    def seat(self, temps: tuple[Temp, ...], base: Register) -> None:
        for temp, register in zip(temps, lanes(base, len(temps)), strict=True):
            self.hints.setdefault(temp, register)
            insort(self._claims[register], self._born.get(temp, 0))

    def _claim_for(self, fixed: Precoloured) -> None:
        at = self.at[fixed]
        for temp, register in fixed.hints.items():
            if temp in self._born:
                self.seat((temp,), register)
        for register, temp in fixed.inputs.items():
            if register not in fixed.clobbers or self.last(temp) == at or temp in self.constants:
                self.seat((temp,), register)
        for register in (*fixed.inputs, *fixed.clobbers):
            insort(self._claims[register], at)

    def _advance(self, reads: Iterable[Temp] = (), writes: Iterable[Temp] = ()) -> int:
        self._now += 1
        for temp in reads:
            self._uses[temp].append(self._now)
            for start, outside in self._open:
                if self._born.get(temp, 0) < start:
                    outside.append(temp)
        self._born.update(dict.fromkeys(writes, self._now))
        return self._now

    def _walk(self, region: Region) -> None:
        for node in region:
            if isinstance(node, Instr):
                self.at[node] = self._advance(node.operation.uses, node.operation.defines)
                self._note(node, node.operation)
            elif isinstance(node, Precoloured):
                self.at[node] = self._advance(node.inputs.values(), node.outputs.values())
                self._fixed.append(node)
            elif isinstance(node, SequentialLoop):
                self._repeat(node)
            elif isinstance(node, Diamond):
                self._walk((*node.test, *node.unlikely))
                fork = self._advance(old for _, old in node.from_unlikely)
                self._walk(node.likely)
                results, sources = [new for new, _ in node.from_likely], [old for _, old in node.from_likely]
                self.end[node] = self._advance(sources, results)
                self.likely[node] = range(fork + 1, self._now + 1)
                self._handovers += [(old, new, self._now) for new, old in node.from_likely]

    def _note(self, instr: Instr, operation: Operation) -> None:
        if operation.is_constant:
            self.constants[operation.defines[0]] = instr
        pairs = zip(operation.uses, operation.defines, strict=True) if operation.copy else ties(operation)
        self._handovers += [(old, new, self._now) for old, new in pairs]
        for temps in operation.reads.values():
            if len(temps) > 1:
                self.groups.update((temp, temps) for temp in temps if temp not in self.groups)

    def _repeat(self, loop: SequentialLoop) -> None:
        self.at[loop] = self._advance(carried.init for carried in loop.carried)
        self._handovers += [(carried.init, carried.value, self._now) for carried in loop.carried]
        self._walk(loop.guard)
        self._open.append((self._advance(writes=(carried.value for carried in loop.carried)), []))
        self._walk(loop.body)
        self.back[loop] = self._advance(carried.next for carried in loop.carried)
        self._walk(loop.close)
        self._handovers += [(carried.next, carried.value, self._now) for carried in loop.carried]
        outside = dict.fromkeys(self._open.pop()[1])
        self.end[loop] = self._advance(
            outside, (carried.result for carried in loop.carried if carried.result)
        )
