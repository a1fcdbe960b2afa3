"""The tree of copies and register stays that carries each value to its readers.

A *writer* puts a value in its PE's output register: the node that makes it, or a copy. A *tap* reads
a writer's result, from the output register or a private one: an edge's sink does, and so does a copy.
A writer keeps each of the two registers until its last tap, and the table is charged for that.

Writers are numbered nodes first, then copies. Taps are numbered edges first, then one for each writer.
"""

from __future__ import annotations

import cython

from backend.mesh.mapping.native.congestion import Congestion, filled, ints

if not cython.compiled:
    from backend.mesh.mapping.native.congestion import ISSUE, OUT, REG


class Routes:
    def __init__(self, table: Congestion, homed: list[bool], edges: int, staggered: bool) -> None:
        """Issue slots are booked only if `staggered`: with one-cycle operations they mirror the outputs."""
        self.table = table
        self.staggered = staggered
        self.nodes = len(homed)
        self.edges = edges
        self.spare = 2 * table.size * table.ii + edges
        self.copies = 0
        self.stays = 0
        writers = self.nodes + self.spare
        self.pe = filled(writers, -1)
        self.ready = filled(writers)
        self.span = filled(2 * writers)  # cycles kept, in the output register and in a private one
        self.homed = ints(homed) + filled(self.spare)
        self.first_tap = filled(writers, -1)
        # Each node heads the list of its value's writers. The spare copies form one more list.
        self.following = filled(self.nodes, -1) + ints(range(self.nodes + 1, writers + 1))
        self.free = self.nodes
        self.writer = filled(edges + writers, -1)
        self.kind = filled(edges + writers)
        self.time = filled(edges + writers)
        self.next_tap = filled(edges + writers)

    def plant(self, node: int, pe: int, ready: int) -> None:
        self.pe[node] = pe
        self.ready[node] = ready
        self.resize(node, OUT, 1)

    def uproot(self, node: int) -> None:
        """Take away a writer that has no taps left."""
        self.resize(node, OUT, 0)
        self.pe[node] = -1

    def add_copy(self, value: int, pe: int, ready: int) -> int:
        copy = self.free
        self.free = self.following[copy]
        self.following[copy] = self.following[value]
        self.following[value] = copy
        self.copies += 1
        self.plant(copy, pe, ready)
        if self.staggered:
            self.table.add(self.table.cell(ISSUE, pe, ready - 1), 1)
        return copy

    def drop_copy(self, value: int, copy: int) -> None:
        if self.staggered:
            self.table.add(self.table.cell(ISSUE, self.pe[copy], self.ready[copy] - 1), -1)
        self.uproot(copy)
        before = value
        while self.following[before] != copy:
            before = self.following[before]
        self.following[before] = self.following[copy]
        self.following[copy] = self.free
        self.free = copy
        self.copies -= 1

    def attach(self, tap: int, writer: int, kind: int, time: int) -> None:
        self.writer[tap] = writer
        self.kind[tap] = kind
        self.time[tap] = time
        self.next_tap[tap] = self.first_tap[writer]
        self.first_tap[writer] = tap
        self.resize(writer, kind, max(self.span[2 * writer + kind], time - self.ready[writer] + 1))

    def detach(self, value: int, tap: int) -> None:
        """Rip up a tap of `value`, with every copy that served it alone."""
        while self.writer[tap] >= 0:
            writer = self.writer[tap]
            kind = self.kind[tap]
            self.writer[tap] = -1
            span = 1 if kind == OUT else 0
            other = self.first_tap[writer]
            self.first_tap[writer] = -1
            while other >= 0:
                after = self.next_tap[other]
                if other != tap:
                    self.next_tap[other] = self.first_tap[writer]
                    self.first_tap[writer] = other
                    if self.kind[other] == kind:
                        span = max(span, self.time[other] - self.ready[writer] + 1)
                other = after
            self.resize(writer, kind, span)
            if writer >= self.nodes and self.first_tap[writer] < 0:
                self.drop_copy(value, writer)
                tap = self.edges + writer

    def resize(self, writer: int, kind: int, span: int) -> None:
        old = self.span[2 * writer + kind]
        self.span[2 * writer + kind] = span
        if kind == REG:
            if self.homed[writer]:
                return
            self.stays += min(span, 1) - min(old, 1)
        for age in range(min(old, span), max(old, span)):
            cell = self.table.cell(kind, self.pe[writer], self.ready[writer] + age)
            self.table.add(cell, 1 if span > old else -1)

    def paid(self, writer: int, kind: int) -> int:
        """For how many cycles one more tap would cost nothing."""
        return self.table.ii if kind == REG and self.homed[writer] else self.span[2 * writer + kind]

    def is_congested(self, tap: int) -> bool:
        """Whether the way to this tap crosses an overused cell, other than the one where it starts."""
        while self.writer[tap] >= 0:
            writer = self.writer[tap]
            kind = self.kind[tap]
            pe = self.pe[writer]
            ready = self.ready[writer]
            for time in range(ready + (1 if kind == OUT else 0), self.time[tap] + 1):
                if self.table.is_overused(self.table.cell(kind, pe, time)):
                    return True
            if writer >= self.nodes and (
                self.table.is_overused(self.table.cell(OUT, pe, ready))
                or self.table.is_overused(self.table.cell(ISSUE, pe, ready - 1))
            ):
                return True
            tap = self.edges + writer
        return False
