"""Gives the instructions of loops that run one pass at a time their identities, once they are packed.

A pipeline's instructions have theirs from the expander. In any other loop it is allocation and packing that
settle which instructions there are, so the packed code is itself the loop's schedule.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import evolve

from asm.program import Bundle
from backend.mir import Access, ExitsLoop, Operation, Temp
from backend.result import Instance
from backend.vliw.lir import ScheduledInstr
from backend.vliw.loop_body import LoopBody
from backend.vliw.loop_lowering import LoopDecision
from backend.vliw.packetizer import PackedCode


class NodeFinder:
    """Finds a selected operation's node in a body that the pipeliner may have rewritten.

    A rewrite changes what an operation reads, but keeps its access and its results.
    """

    def __init__(self, body: LoopBody) -> None:
        self._nodes: dict[Access | Temp | None, int] = {}
        for node, operation in enumerate(body.operations):
            self._nodes.update((key, node) for key in (operation.access, *operation.defines) if key)
        self._exit = body.exit
        self._closing = len(body.operations) - 1 if body.branches_back else None

    def find(self, operation: Operation) -> int | None:
        """Return the node, or None for an operation that allocation added or that the pipeliner removed."""
        if operation.instruction.branches:
            return self._exit if isinstance(operation.control, ExitsLoop) else self._closing
        return self._nodes.get(operation.access or next(iter(operation.defines), None))


def loop_addresses(packed: PackedCode, label: str) -> range:
    """Return the bundles of the sequential loop that starts at a label."""
    return range(packed.labels[label], packed.labels[f"{label}_end"])


def instrs_at(packed: PackedCode, addresses: range) -> Iterator[tuple[ScheduledInstr, int]]:
    """Yield each instruction of some bundles, with its address as its time, and its place in its bundle."""
    filled: Counter[int] = Counter()
    for block in packed.blocks:
        if block.start in addresses:
            for instr in block.instrs:
                address = block.start + instr.time
                yield evolve(instr, time=address), filled[address]
                filled[address] += 1


def identify_sequential_loops(packed: PackedCode, decisions: Sequence[LoopDecision]) -> list[Bundle]:
    """Return the bundles with an `Instance` on each operation of a loop that is not pipelined.

    So has each operation of a pipeline's short loop, if the pipeline has it too.
    """
    bundles = list(packed.bundles)
    for decision in decisions:
        for address, place, number in _operation_ids(packed, decision):
            operations = list(bundles[address].operations)
            operations[place] = evolve(operations[place], instance=Instance(decision.loop.info, number))
            bundles[address] = evolve(bundles[address], operations=tuple(operations))
    return bundles


def _operation_ids(packed: PackedCode, decision: LoopDecision) -> Iterator[tuple[int, int, int]]:
    """Yield the address, the place in its bundle and the id of each instruction that has one."""
    if not decision.pipelined:
        instrs = instrs_at(packed, loop_addresses(packed, f"{decision.name}_loop"))
        for number, (instr, place) in enumerate(instrs):
            yield instr.time, place, number
    elif f"{decision.name}_short" in packed.labels:
        nodes = NodeFinder(decision.pipelined.candidate.body)
        for instr, place in instrs_at(packed, loop_addresses(packed, f"{decision.name}_short")):
            if (node := nodes.find(instr.operation)) is not None:
                yield instr.time, place, node
