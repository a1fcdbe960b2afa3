"""Gives buffers their scratchpad addresses, by a linear scan over their lifetimes (Poletto and Sarkar, 1999).

Space is handed out in a circle, so that a buffer reuses another's only when it must: reuse is a dependence.
A buffer that lives within one iteration of a busy loop gets two places, used in turn. That double buffering
lets the modulo scheduler start one iteration's transfers while the last one's computation goes on.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from attrs import define, evolve, field

from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import (
    Array,
    Body,
    Carried,
    Const,
    Intrinsic,
    Kernel,
    Loop,
    Node,
    Operand,
    Place,
    Region,
    Value,
    is_innermost,
)
from lang.signature import Element, Role


@define
class _Buffer:
    space: str
    size: int
    start: int
    end: int
    nest: tuple[Loop, ...]  # the loops around every use
    users: list[Intrinsic] = field(factory=list)
    copies: int = 1
    address: int = 0


def allocate_scratchpads(kernel: Kernel, capacities: Mapping[str, int]) -> Kernel | None:
    """None if the buffers do not fit."""
    buffers = _Lifetimes(kernel.body).buffers
    for buffer in buffers.values():
        buffer.copies = 2 if _worth_doubling(buffer) else 1
    for space, capacity in capacities.items():
        own = sorted((b for b in buffers.values() if b.space == space), key=lambda buffer: buffer.start)
        if not (_placed(own, capacity, circular=True) or _placed(own, capacity, circular=False)):
            return None
    return _Addresses(kernel, buffers, capacities).rewrite(kernel)


class _Lifetimes:
    """A buffer that is used both inside and outside a loop lives through all of that loop."""

    def __init__(self, body: Body) -> None:
        self.buffers: dict[Array, _Buffer] = {}
        self._clock = 0
        self._spans: dict[Loop, tuple[int, int]] = {}
        self._nests: list[tuple[_Buffer, tuple[Loop, ...]]] = []
        self._scan(body, ())
        for buffer, nest in self._nests:
            for loop in nest[len(buffer.nest) :][:1]:
                buffer.start, buffer.end = (
                    min(buffer.start, self._spans[loop][0]),
                    max(buffer.end, self._spans[loop][1]),
                )

    def _scan(self, body: Body, nest: tuple[Loop, ...]) -> None:
        for node in body:
            self._clock = now = self._clock + 1
            if isinstance(node, Loop):
                self._scan(node.body, (*nest, node))
                self._spans[node] = (now, self._clock)
            elif isinstance(node, Intrinsic):
                for region in (region for region in node.regions if region.space):
                    fresh = _Buffer(region.space, math.prod(region.place.array.shape or ()), now, now, nest)
                    buffer = self.buffers.setdefault(region.place.array, fresh)
                    buffer.end, buffer.nest = now, tuple(loop for loop in buffer.nest if loop in nest)
                    buffer.users.append(node)
                    self._nests.append((buffer, nest))


def _worth_doubling(buffer: _Buffer) -> bool:
    """Taking turns costs a scalar operation an iteration, so not where issue slots are what is scarce."""
    if not buffer.nest or not is_innermost(buffer.nest[-1]):
        return False
    bulks = [node for node in buffer.nest[-1].body if isinstance(node, Intrinsic)]
    loads: Counter[str] = Counter()
    for bulk in bulks:
        loads[bulk.unit] += bulk.busy
    busiest, writer = max(loads.values()), buffer.users[0]
    occupied = sum(user.busy for user in buffer.users) + writer.latency
    return occupied > max(busiest, len(bulks)) or busiest > 2 * len(bulks)


def _placed(buffers: Iterable[_Buffer], capacity: int, circular: bool) -> bool:
    live: list[_Buffer] = []
    cursor = 0
    for buffer in buffers:
        live = [other for other in live if other.end >= buffer.start]
        taken, size = [(b.address, b.address + b.size * b.copies) for b in live], buffer.size * buffer.copies
        starts = sorted({0, cursor, *(end for _, end in taken)}, key=lambda start: (start < cursor, start))
        free = (s for s in starts if s + size <= capacity and all(s + size <= a or b <= s for a, b in taken))
        if (address := next(free, None)) is None:
            return False
        buffer.address, cursor = address, (address + size) * circular
        live.append(buffer)
    return True


class _Addresses(IRBuilder):
    """Afterwards a region's array is its whole scratchpad, and its one subscript is its address."""

    def __init__(
        self, kernel: Kernel, buffers: Mapping[Array, _Buffer], capacities: Mapping[str, int]
    ) -> None:
        super().__init__(kernel.span)
        self._buffers = buffers
        self._pads = {
            s: Array(s, Element.I32, 1, Role.LOCAL, kernel.span, (n,)) for s, n in capacities.items()
        }
        self._bases: dict[Array, Operand] = {
            array: Const(buffer.address) for array, buffer in buffers.items()
        }

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        head, turns = self.open(loop, new), []
        for array, buffer in self._buffers.items():
            if buffer.copies > 1 and buffer.nest[-1] is loop:
                self._bases[array] = address = Value(name=f"&{array.name}")
                self.declare(address)
                other = self.op("sub", Const(2 * buffer.address + buffer.size), address, name=address.name)
                turns.append(Carried(address, Const(buffer.address), other, Value()))
        self.copy(loop.body, new)
        if turns:
            head = head.with_notes(f"{len(turns)} of its scratchpad buffers are doubled, and take turns")
        self.close(loop, head, new, turns)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Intrinsic):
            self.emit(new.intrinsic(node).map_regions(self._addressed))
        else:
            super().visit(node, new)

    def _addressed(self, region: Region) -> Region:
        if not region.space:
            return region
        pad, place = self._pads[region.space], region.place
        address = self.op("add", self._bases[place.array], place.subscripts[-1])  # a matrix is never cut
        return evolve(region, place=Place(pad, (address,), tuple(map(Const, pad.shape or ()))))
