"""Meshes that stand still for slow instructions or for a shared bus, where a loop's cost is not its II.

A bundle lasts as long as its slowest operation, and as its accesses need to take turns. Slow operations are
therefore best issued together, with accesses in their shadow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve

from backend.mesh.mapping.model import MappingProblem
from backend.mir import Operation
from isa.model import Machine


def stall(machine: Machine, operations: Sequence[Operation]) -> int:
    """The cycles that these add to a bundle. Spread over several bundles they never add less."""
    slowest = max((operation.instruction.duration for operation in operations), default=1)
    turns = sum(map(_accesses, operations)) if machine.memory.bus_stalls else 0
    return max(slowest - 1, turns)


def stalls(machine: Machine, timed: Iterable[tuple[int, Operation]]) -> int:
    """The cycles added by operations that each come with the number of their bundle."""
    bundles: dict[int, list[Operation]] = {}
    for number, operation in timed:
        bundles.setdefault(number, []).append(operation)
    return sum(stall(machine, operations) for operations in bundles.values())


def gathered(problem: MappingProblem, operations: Sequence[Operation]) -> Iterator[MappingProblem]:
    """The problem with all slow operations in one bundle: first with the accesses, then without."""
    for with_accesses in (True, False):
        together = [op.instruction.duration > 1 or (with_accesses and _accesses(op)) for op in operations]
        nodes = zip(problem.nodes, together, strict=True)
        yield evolve(
            problem, nodes=tuple(evolve(node, last=True) if joins else node for node, joins in nodes)
        )


def _accesses(operation: Operation) -> bool:
    return operation.instruction.loads or operation.instruction.stores
