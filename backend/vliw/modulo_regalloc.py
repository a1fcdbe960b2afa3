"""Registers for a modulo schedule: modulo variable expansion (Lam 1988), then circular-arc colouring.

The kernel is unrolled until no value outlives it, and each instance of a value is an arc round it, held as a
bit mask of cycles. Ties join arcs in one register, and pairs and quads join registers into clusters. Clusters
are packed best-fit (Rau et al. 1992); one that finds no room goes first in the next try (Joslin and Clements
1999).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from attrs import define, field, frozen

from backend.mir import Temp
from backend.schedule.result import Schedule
from backend.vliw.ddg import min_lifetime, result_operand
from backend.vliw.loop_body import LoopBody
from isa.model import Machine, Register

TRIES = 24

Instance = tuple[Temp, int]  # a temporary, and its iteration modulo the number of kernel copies


@frozen
class Colouring:
    copies: int
    registers: Mapping[Instance, Register]  # an invariant is there for every iteration

    def of(self, temp: Temp, iteration: int) -> Register:
        return self.registers[temp, iteration % self.copies]

    @property
    def count(self) -> int:
        return len(set(self.registers.values()))


@frozen
class RegisterShortage:
    """Why a schedule has no colouring. With no class, some value lives too long for the copies allowed."""

    register_class: str | None = None
    excess: int = 0


@define(eq=False)
class _Cluster:
    """Instances whose registers lie at fixed distances from each other."""

    members: list[tuple[Instance, int]]
    masks: dict[int, int]  # by lane
    home: int | None = None  # the register of lane 0, if that is given
    aligned: list[tuple[int, int]] = field(factory=list)  # lanes whose register is a multiple of a width

    @property
    def file(self) -> str:
        return self.members[0][0][0].register_class


def lifetimes(body: LoopBody, schedule: Schedule, machine: Machine) -> dict[Temp, tuple[int, int]]:
    """For each temporary, the cycle of its writer's issue and the last in which it needs its register."""
    spans = {}
    for temp, node in body.writer.items():
        born, reads = schedule.times[node], body.readers[temp]
        ends = [schedule.times[read.node] + read.distance * schedule.ii for read in reads]
        if not any(read.tied for read in reads):
            ends.append(born + min_lifetime(result_operand(body.operations[node], temp), machine))
        spans[temp] = born, max(*ends, body.results.get(temp, 0) * schedule.ii)
    return spans


def colour_registers(
    body: LoopBody,
    schedule: Schedule,
    machine: Machine,
    usable: Mapping[str, Sequence[int]],
    most_copies: int,
) -> Colouring | RegisterShortage:
    """Uses as few kernel copies as it can. Their number is a power of two, so that a shift divides by it."""
    spans = lifetimes(body, schedule, machine)
    if shortage := _too_many_alive(body, spans, schedule.ii, usable):
        return shortage
    shortage, copies = RegisterShortage(), 1
    longest = max((end - born for born, end in spans.values()), default=0)
    while copies <= most_copies:
        clusters = _clusters(body, spans, schedule.ii, copies) if longest <= copies * schedule.ii else None
        if clusters is not None:
            registers = _registers(clusters, usable)
            if not isinstance(registers, RegisterShortage):
                return Colouring(copies, registers)
            if shortage.register_class:
                break
            shortage = registers
        copies *= 2
    return shortage


def _too_many_alive(
    body: LoopBody, spans: Mapping[Temp, tuple[int, int]], ii: int, usable: Mapping[str, Sequence[int]]
) -> RegisterShortage | None:
    spans = {**spans, **dict.fromkeys(body.invariants, (0, ii))}
    alive = Counter(
        (temp.register_class, cycle % ii)
        for temp, (born, end) in spans.items()
        if temp not in body.homes
        for cycle in range(born, end)
    )
    excess, name = max(((n - len(usable[name]), name) for (name, _), n in alive.items()), default=(0, ""))
    return RegisterShortage(name, excess) if excess > 0 else None


def _clusters(
    body: LoopBody, spans: Mapping[Temp, tuple[int, int]], ii: int, copies: int
) -> list[_Cluster] | None:
    """None if instances that must share a register are alive together."""
    period = copies * ii
    whole = (1 << period) - 1
    seats: dict[Instance, tuple[_Cluster, int]] = {}
    for temp in body.invariants:
        cluster = _Cluster([((temp, copy), 0) for copy in range(copies)], {0: whole})
        seats.update((instance, (cluster, 0)) for instance, _ in cluster.members)
    for temp, (born, end) in spans.items():
        for copy in range(copies):
            arc = ((1 << end - born) - 1) << (born + copy * ii) % period
            seats[temp, copy] = _Cluster([((temp, copy), 0)], {0: (arc | arc >> period) & whole}), 0
    for first, second, gap, width in _neighbours(body, copies):
        if not _join(seats, first, second, gap):
            return None
        if width > 1:
            seats[first][0].aligned.append((seats[first][1], width))
    for (temp, _), (cluster, lane) in seats.items():
        if temp in body.homes:
            cluster.home = body.homes[temp].index - lane
    return list(dict.fromkeys(cluster for cluster, _ in seats.values()))


def _neighbours(body: LoopBody, copies: int) -> Iterator[tuple[Instance, Instance, int, int]]:
    """Two instances, how many registers the second lies above the first, and the first's alignment."""
    for operation in body.operations:
        for name, temps in (*operation.reads.items(), *operation.writes.items()):
            tied = operation.writes.get(name, temps)
            if len(temps) == 1 and tied is temps:
                continue
            sources = [body.source(temp) for temp in temps]
            for copy in range(copies):
                instances = [(temp, (copy - distance) % copies) for temp, distance in sources]
                for lane, instance in enumerate(instances):
                    yield instances[0], instance, lane, len(temps) if lane == 1 else 1
                if tied is not temps:
                    yield instances[0], (tied[0], copy), 0, 1


def _join(seats: dict[Instance, tuple[_Cluster, int]], first: Instance, second: Instance, gap: int) -> bool:
    (one, lane), (other, other_lane) = seats[first], seats[second]
    shift = lane + gap - other_lane
    if one is other:
        return shift == 0
    for at, mask in other.masks.items():
        if one.masks.get(at + shift, 0) & mask:
            return False
        one.masks[at + shift] = one.masks.get(at + shift, 0) | mask
    one.aligned += [(at + shift, width) for at, width in other.aligned]
    for instance, at in other.members:
        one.members.append((instance, at + shift))
        seats[instance] = one, at + shift
    return True


def _registers(
    clusters: list[_Cluster], usable: Mapping[str, Sequence[int]]
) -> dict[Instance, Register] | RegisterShortage:
    registers = {}
    for name in dict.fromkeys(cluster.file for cluster in clusters):
        order = sorted(
            (cluster for cluster in clusters if cluster.file == name),
            key=lambda c: (-len(c.masks), -sum(mask.bit_count() for mask in c.masks.values())),
        )
        for _ in range(TRIES):
            order.sort(key=lambda cluster: cluster.home is None)
            bases = _pack(order, usable[name])
            if len(bases) == len(order):
                break
            order.insert(0, order.pop(len(bases)))
        else:
            return RegisterShortage(name, 1)
        for cluster, base in zip(order, bases, strict=True):
            registers.update({instance: Register(name, base + lane) for instance, lane in cluster.members})
    return registers


def _pack(order: list[_Cluster], usable: Sequence[int]) -> list[int]:
    """The register of lane 0 for each cluster in turn, up to the first that does not fit."""
    taken = dict.fromkeys(usable, 0)
    bases: list[int] = []
    homes = {cluster.home for cluster in order}  # new values stay out of an author's registers if they can
    for cluster in order:
        masks, lowest = cluster.masks.items(), min(cluster.masks)
        if cluster.home is not None:
            taken = {cluster.home + lane: 0 for lane in cluster.masks} | taken
        fits = [
            base
            for base in ([index - lowest for index in usable] if cluster.home is None else [cluster.home])
            if not any(taken.get(base + lane, -1) & mask for lane, mask in masks)
            and not any((base + lane) % width for lane, width in cluster.aligned)
        ]
        if not fits:
            break
        fits = [base for base in fits if base not in homes] or fits
        bases.append(max(fits, key=lambda base: sum(_snugness(taken[base + n], mask) for n, mask in masks)))
        for lane, mask in masks:
            taken[bases[-1] + lane] |= mask
    return bases


def _snugness(taken: int, mask: int) -> int:
    """Higher for a fuller register, and much higher where the arc touches another."""
    return taken.bit_count() + 4 * (taken & (mask << 1 | mask >> 1)).bit_count()
