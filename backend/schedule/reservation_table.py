"""The modulo reservation table (Rau and Glaeser 1981), shared by every scheduler.

A use in cycle `t` lands in row `t mod II`, so an operation that blocks a unit for longer than II meets
itself. Straight-line code uses the same table with an II that nothing reaches.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from backend.schedule.graph import DependenceGraph
from backend.schedule.result import Attempt, Schedule
from isa.model import Reservation

# A reservation folded onto the table: unit, row, and how many instances the others may hold there.
Folded = tuple[tuple[str, int, int], ...]


class ReservationTable:
    """A partial schedule: the nodes placed so far, and which of them hold each unit in each row."""

    def __init__(self, graph: DependenceGraph, ii: int) -> None:
        self.graph = graph
        self.ii = ii
        self.times: dict[int, int] = {}
        self.choices: dict[int, int] = {}
        self._holders: dict[str, dict[int, list[int]]] = {unit: defaultdict(list) for unit in graph.units}
        # The last stretch in which each kind of operation found no room, so as not to search it again.
        self._full: dict[tuple[int, int], range] = {}
        kinds, self._kind_of = graph.kinds
        folded = [[self._fold(reservation) for reservation in alternatives] for alternatives in kinds]
        self._folded = [folded[kind] for kind in self._kind_of]

    def _fold(self, reservation: Reservation) -> Folded:
        needs = Counter((use.unit, use.cycle % self.ii) for use in reservation)
        return tuple((unit, row, self.graph.units[unit] - need) for (unit, row), need in needs.items())

    def self_collision(self) -> tuple[int, str] | None:
        """Return an operation that cannot fit even an empty table, and the unit that it overbooks."""
        for node, alternatives in enumerate(self._folded):
            if all(any(room < 0 for _, _, room in folded) for folded in alternatives):
                return node, self.blocking_unit(node, 0)
        return None

    def estart(self, node: int) -> int:
        """Return the earliest cycle, from 0 on, that the node's placed predecessors allow."""
        estart = 0
        for edge in self.graph.incoming[node]:
            if edge.source in self.times:
                estart = max(estart, self.times[edge.source] + edge.weight(self.ii))
        return estart

    def first_fit(self, node: int, times: range) -> tuple[int, int] | None:
        """Return the first of `times` at which the node fits, and the alternative that it takes."""
        key = self._kind_of[node], times.step
        full = self._full.get(key, range(0))
        known = times.start in full
        slot = self._scan(node, range(full.stop, times.stop, times.step) if known else times)
        if slot and slot[0] != times.start:
            self._full[key] = range(full.start if known else times.start, slot[0], times.step)
        return slot

    def _scan(self, node: int, times: range) -> tuple[int, int] | None:
        holders, ii, alternatives = self._holders, self.ii, self._folded[node]
        for time in times:
            for choice, folded in enumerate(alternatives):
                for unit, row, room in folded:
                    if len(holders[unit][(time + row) % ii]) > room:
                        break
                else:
                    return time, choice
        return None

    def fits(self, node: int, time: int, choice: int) -> bool:
        uses = self._folded[node][choice]
        return all(len(self._holders[unit][(time + row) % self.ii]) <= room for unit, row, room in uses)

    def blocking_unit(self, node: int, time: int) -> str:
        """Return a unit that keeps the node from `time`, where it must not fit."""
        uses = self._folded[node][0]
        return next(
            unit for unit, row, room in uses if len(self._holders[unit][(time + row) % self.ii]) > room
        )

    def find_victims(self, node: int, time: int) -> tuple[int, list[int]]:
        """Return the alternative that displaces the fewest operations from `time`, and those operations."""
        options = []
        for choice, folded in enumerate(self._folded[node]):
            if all(room >= 0 for _, _, room in folded):
                victims: list[int] = []
                for unit, row, room in folded:
                    holders = self._holders[unit][(time + row) % self.ii]
                    staying = [holder for holder in holders if holder not in victims]
                    while len(staying) > room:
                        victims.append(staying[0])
                        staying = [holder for holder in staying if holder != victims[-1]]
                options.append((choice, victims))
        return min(options, key=lambda option: len(option[1]))

    def place(self, node: int, time: int, choice: int) -> None:
        self.times[node], self.choices[node] = time, choice
        for use in self.graph.nodes[node].alternatives[choice]:
            self._holders[use.unit][(time + use.cycle) % self.ii].append(node)

    def remove(self, node: int) -> None:
        self._full.clear()
        time, choice = self.times.pop(node), self.choices.pop(node)
        for use in self.graph.nodes[node].alternatives[choice]:
            self._holders[use.unit][(time + use.cycle) % self.ii].remove(node)

    def schedule(self) -> Schedule:
        """Return the finished schedule, moved so that it starts in cycle 0."""
        nodes = range(len(self.graph.nodes))
        first = min(self.times.values(), default=0)
        times = tuple(self.times[node] - first for node in nodes)
        return Schedule(self.ii, times, tuple(self.choices[node] for node in nodes))

    def failure(self, scheduler: str, node: int, unit: str | None) -> Attempt:
        """Return the record of a scheduler's giving up at `node`, for lack of `unit` or else of budget."""
        label = self.graph.nodes[node].label
        reason = f"`{label}` found no free {unit} in time" if unit else f"the budget ran out at `{label}`"
        return Attempt(self.ii, scheduler, reason, node, unit)
