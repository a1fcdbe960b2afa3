"""Checks a mapping against its problem, sharing no logic with the searches that make one.

Each read is checked as the hardware would meet it: the last write to that register before the cycle of
the read, in any iteration, must be the right instance of the right value.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from backend.mesh.mapping.model import Mapping, MappingProblem, OperandSource, PlacementNode
from backend.verify.error import VerificationError

_COPY = PlacementNode("a copy")


def verify_mapping(problem: MappingProblem, mapping: Mapping) -> None:
    """Raise `VerificationError` at the first rule that a mapping breaks, which is a fault in `kc`."""
    if len(mapping.reads) != len(problem.edges) or len(mapping.slots) < len(problem.nodes):
        raise VerificationError("a node or an edge is missing")
    checker = _Checker(problem, mapping)
    for faults in (
        checker.check_placement,
        checker.check_timing,
        checker.check_resources,
        checker.check_registers,
        checker.check_operands,
    ):
        for fault in faults():
            raise VerificationError(fault)


class _Checker:
    """The rules of a mapping. Each check yields a message for every violation."""

    def __init__(self, problem: MappingProblem, mapping: Mapping) -> None:
        self.problem = problem
        self.mapping = mapping
        self.fabric = problem.fabric
        self.ii = mapping.ii
        self.slots = mapping.slots
        self.nodes = [*problem.nodes, *[_COPY] * (len(self.slots) - len(problem.nodes))]
        self.placed = list(zip(self.nodes, self.slots, strict=True))
        # By PE and register, where None is the output register, the cycles in which results arrive.
        self.write_times: dict[tuple[int, int | None], list[int]] = defaultdict(list)
        for node, slot in self.placed:
            for register in {None, slot.register}:
                self.write_times[slot.pe, register].append(slot.time + node.latency)

    def check_placement(self) -> Iterator[str]:
        banks: dict[Hashable, int | None] = {}
        for number, (node, slot) in enumerate(self.placed):
            if (node is _COPY) != (slot.copy_of is not None) or (node is not _COPY and slot.value != number):
                yield f"slot {number} is not {node.name}"
            if not 0 <= slot.pe < self.fabric.size or (node.pes is not None and slot.pe not in node.pes):
                yield f"{node.name} cannot run on PE {slot.pe}"
            bank = self.fabric.bank_of[slot.pe]
            if (node.reads or node.writes) and bank is None:
                yield f"{node.name} has no memory port"
            if node.group is not None and banks.setdefault(node.group, bank) != bank:
                yield f"{node.name} is away from the bank of its group"

    def check_timing(self) -> Iterator[str]:
        stages = self.problem.max_stages
        for node, slot in self.placed:
            too_late = stages and node is not _COPY and slot.time + node.latency > stages * self.ii
            if slot.time < 0 or too_late:
                yield f"{node.name} is outside the stages allowed"
            if node.last and (slot.time + 1) % self.ii:
                yield f"{node.name} is not in the last cycle"
        for order in self.problem.orders:
            gap = self.slots[order.sink].time + order.distance * self.ii - self.slots[order.source].time
            if gap < order.delay:
                yield f"{self.nodes[order.sink].name} runs too soon after {self.nodes[order.source].name}"

    def check_resources(self) -> Iterator[str]:
        limits = {
            "issue slot": 1,
            "output": 1,
            "read": self.fabric.bank_reads,
            "write": self.fabric.bank_writes,
        }
        uses: Counter[tuple[str, int | None, int]] = Counter()
        for node, slot in self.placed:
            uses.update(("issue slot", slot.pe, (slot.time + k) % self.ii) for k in range(node.busy))
            uses["output", slot.pe, (slot.time + node.latency) % self.ii] += 1
            uses["read", self.fabric.bank_of[slot.pe], slot.time % self.ii] += node.reads
            uses["write", self.fabric.bank_of[slot.pe], slot.time % self.ii] += node.writes
        for (kind, where, cycle), count in uses.items():
            limit = limits[kind]
            if limit is not None and count > limit:
                yield f"{kind} {where} is overbooked in cycle {cycle}"

    def check_registers(self) -> Iterator[str]:
        held = self.mapping.held
        kept = {(pe, register) for (pe, _), register in held.items()}
        if len(kept) < len(held):
            yield "two held values share a register"
        written = {(slot.pe, slot.register) for slot in self.slots if slot.register is not None}
        for pe, register in kept | written:
            if not 0 <= register < self.fabric.registers or (pe, register) in self.problem.reserved:
                yield f"register {register} of PE {pe} is not available"
        for node, slot in self.placed:
            if any((slot.pe, key) not in held for key in node.keys):
                yield f"{node.name} lacks a register that it holds"
            if node.home is not None and slot.register != held[slot.pe, node.home]:
                yield f"{node.name} does not write its home"
            if node.home is None and (slot.pe, slot.register) in kept:
                yield f"{node.name} overwrites a held register"

    def check_operands(self) -> Iterator[str]:
        for edge, read in zip(self.problem.edges, self.mapping.reads, strict=True):
            sink = self.slots[edge.sink]
            if edge.direct and read.register is not None:
                yield f"{self.nodes[edge.sink].name} must read an output register"
            yield from self.check_operand(edge.source, read, sink.pe, sink.time + edge.distance * self.ii)
        for slot in self.slots:
            if slot.copy_of:
                yield from self.check_operand(slot.value, slot.copy_of, slot.pe, slot.time)

    def check_operand(self, value: int, read: OperandSource, pe: int, now: int) -> Iterator[str]:
        """Check that `pe` finds the right instance of `value` at `read` in cycle `now`."""
        node, slot = self.placed[read.slot]
        what = f"{self.nodes[value].name}, read on PE {pe} in cycle {now},"
        if slot.value != value or not node.yields or read.register not in (None, slot.register):
            yield f"{what} is not written there"
        if slot.pe != pe and (read.register is not None or slot.pe not in self.fabric.neighbours[pe]):
            yield f"{what} is out of reach"
        latest = max(now - (now - written) % self.ii for written in self.write_times[slot.pe, read.register])
        if latest != slot.time + node.latency:
            yield f"{what} is not ready or has been overwritten"
