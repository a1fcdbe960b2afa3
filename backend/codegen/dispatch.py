"""Divides a loop's trip count between the parts of its software pipeline.

The prolog starts `stages - 1` iterations, and each pass of the kernel starts `copies` more. Runs too short
for that, and the iterations left over after the last whole pass, go to code that does not overlap them. So no
iteration starts that the source does not run, and nothing is loaded from outside an array. This is the
preconditioning of Rau, Schlansker and Tirumalai, "Code Generation Schema for Modulo Scheduled Loops" (1992).
"""

from __future__ import annotations

from attrs import frozen

from backend.mir import Operation, Temp
from backend.select import InstrBuilder


@frozen
class TripSplit:
    """A run-time trip count, divided."""

    operations: list[Operation]  # compute the other fields
    passes: Temp  # of the kernel
    pipelined: Temp  # the iterations that prolog, kernel and epilog run between them
    leftover: Temp | None  # None if a kernel of one copy leaves nothing over


@frozen
class TripDispatch:
    """Builds the tests and counts that lead into one pipeline."""

    builder: InstrBuilder
    stages: int
    copies: int = 1  # of the loop in the kernel; a power of two
    may_skip_kernel: bool = False  # whether the prolog can lead straight into the epilog

    @property
    def min_trips(self) -> int:
        """Return the least trip count that prolog, kernel and epilog can run between them."""
        in_prolog = self.stages - 1
        return in_prolog if self.may_skip_kernel else in_prolog + self.copies

    def branch_if_short(self, count: Temp) -> list[Operation]:
        """Return operations that branch if the count cannot fill the pipeline."""
        return self.builder.branch("lt", count, self.min_trips)

    def branch_if_long(self, count: Temp) -> list[Operation]:
        """Return operations that branch if the count fills the pipeline, for a short loop that is in line."""
        return self.builder.branch("ge", count, self.min_trips)

    def kernel_trips(self, count: Temp | int) -> tuple[list[Operation], Temp | int]:
        """Compute how many iterations the prolog does not start: the passes of a kernel of one copy."""
        if isinstance(count, int):
            return [], count - (self.stages - 1)
        if self.stages == 1:
            return [], count
        return self._subtract(count, self.stages - 1)

    def split_constant(self, count: int) -> tuple[int, int]:
        """Return the kernel's passes and the iterations left over, for a count of at least `min_trips`."""
        return divmod(count - (self.stages - 1), self.copies)

    def split(self, count: Temp) -> TripSplit:
        """Divide a run-time count of at least `min_trips` into kernel passes and leftover iterations."""
        operations, trips = self._subtract(count, self.stages - 1)
        if self.copies == 1:
            return TripSplit(operations, trips, count, None)
        shift, passes = self.builder.compute("sar", trips, self.copies.bit_length() - 1)
        mask, leftover = self.builder.compute("and", trips, self.copies - 1, into=count.register_class)
        difference, pipelined = self.builder.compute("sub", count, leftover)
        return TripSplit([*operations, *shift, *mask, *difference], passes, pipelined, leftover)

    def counter_start(self, pipelined: Temp | int, branch_stage: int) -> tuple[list[Operation], Temp]:
        """Compute, in a new temporary, the first value of the counter that closes the kernel.

        The branch that ends the last pass belongs to the iteration `branch_stage` before the last, so the
        counter must reach zero that many iterations early.
        """
        return self._subtract(pipelined, branch_stage)

    def _subtract(self, count: Temp | int, amount: int) -> tuple[list[Operation], Temp]:
        if isinstance(count, int):
            return self.builder.move(count - amount)
        return self.builder.compute("add", count, -amount)
