"""The modulo reservation table of a mesh, with a price on every cell.

A cell may be overbooked. That makes it dear at once, and dearer for as long as it lasts, until those
who have another choice take it (McMurchie and Ebeling 1995, PathFinder).
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable

# The kinds of cell: a PE's output register, its private registers, its issue slot, and a bank's ports.
OUT = 0
REG = 1
ISSUE = 2
READ = 3
WRITE = 4
KINDS = 5

SLOT_PRICE = 1000
STAY_PRICE = 10  # for one cycle in a private register
CROWD_PRICE = 2000  # for each user too many
HISTORY_STEP = 260  # what a fault adds to its history in each sweep
FADE = 170  # and how many 4096ths of any history a sweep forgets


def ints(values: Iterable[int]) -> array[int]:
    return array("q", values)


def filled(count: int, value: int = 0) -> array[int]:
    return array("q", [value]) * count


class Congestion:
    """Cells run by kind, then by cycle modulo II, then by PE or bank."""

    def __init__(self, ii: int, capacities: list[list[int]]) -> None:
        """`capacities` gives a row for each kind of cell."""
        self.ii = ii
        self.size = len(capacities[0])
        self.overuse = 0
        self.capacity = ints([limit for row in capacities for limit in row * ii])
        cells = len(self.capacity)
        self.use = filled(cells)
        self.history = filled(cells)
        self.price = filled(cells)
        self.base = filled(ii * self.size, SLOT_PRICE) + filled(ii * self.size, STAY_PRICE) + filled(cells)
        for cell in range(cells):
            self.reprice(cell)

    def cell(self, kind: int, pe: int, time: int) -> int:
        return (kind * self.ii + time % self.ii) * self.size + pe

    def add(self, cell: int, count: int) -> None:
        self.overuse -= max(0, self.use[cell] - self.capacity[cell])
        self.use[cell] += count
        self.overuse += max(0, self.use[cell] - self.capacity[cell])
        self.reprice(cell)

    def is_overused(self, cell: int) -> bool:
        return self.use[cell] > self.capacity[cell]

    def reprice(self, cell: int) -> None:
        """Work out what one more use would cost."""
        excess = max(0, self.use[cell] + 1 - self.capacity[cell])
        history = self.history[cell]
        self.price[cell] = self.base[cell] + (3 * history >> 1) + excess * (CROWD_PRICE + history)

    def remember(self) -> None:
        """End a sweep."""
        for cell in range(KINDS * self.ii * self.size):
            if self.history[cell] or self.is_overused(cell):
                self.history[cell] = self.aged(self.history[cell], self.is_overused(cell))
                self.reprice(cell)

    def aged(self, history: int, at_fault: bool) -> int:
        return (history * (4096 - FADE) >> 12) + (HISTORY_STEP if at_fault else 0)
