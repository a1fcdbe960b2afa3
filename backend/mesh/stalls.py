"""Counts the cycles for which a mesh stands still, so that a loop costs more than its II.

On such a mesh a bundle lasts as long as its slowest operation, and as long as its accesses need to take turns
on a shared bus. Slow operations are therefore best issued together, with accesses in their shadow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve

from backend.mesh.mapping.model import MappingProblem
from backend.mesh.target import accesses_memory
from backend.mir import Operation
from isa.model import Machine


def bundle_stalls(machine: Machine, operations: Sequence[Operation]) -> int:
    """Return the cycles that operations add to one bundle. Spread over several, they never add less."""
    slowest = max((operation.instruction.duration for operation in operations), default=1)
    if not machine.memory.bus_stalls:
        return slowest - 1
    accesses = [operation for operation in operations if accesses_memory(operation.instruction)]
    return max(slowest - 1, len(accesses))


def total_stalls(machine: Machine, timed: Iterable[tuple[int, Operation]]) -> int:
    """Return the cycles that operations add, each in the bundle whose number comes with it."""
    bundles: dict[int, list[Operation]] = {}
    for number, operation in timed:
        bundles.setdefault(number, []).append(operation)
    return sum(bundle_stalls(machine, operations) for operations in bundles.values())


def group_slow_operations(
    problem: MappingProblem, operations: Sequence[Operation]
) -> Iterator[MappingProblem]:
    """Yield the problem with all slow operations in the last bundle: with the accesses, then without."""
    for with_accesses in (True, False):
        nodes = []
        for node, operation in zip(problem.nodes, operations, strict=True):
            instruction = operation.instruction
            joins = instruction.duration > 1 or (with_accesses and accesses_memory(instruction))
            nodes.append(evolve(node, last=True) if joins else node)
        yield evolve(problem, nodes=tuple(nodes))
