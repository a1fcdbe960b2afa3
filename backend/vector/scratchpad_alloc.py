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

# A loop whose busiest unit takes more than this many cycles for each instruction has issue slots to spare.
_SPARE_CYCLES = 2


@define
class _Buffer:
    """A vector or matrix in a scratchpad, live from instruction `start` to instruction `end`."""

    space: str
    size: int
    start: int
    end: int
    nest: tuple[Loop, ...]  # the loops around every use
    users: list[Intrinsic] = field(factory=list)
    copies: int = 1  # 2 if it is double buffered
    address: int = 0


def allocate_scratchpads(kernel: Kernel, capacities: Mapping[str, int]) -> Kernel | None:
    """Return the kernel with an address for every buffer, or None if they do not fit."""
    buffers = _Lifetimes(kernel.body).buffers
    for buffer in buffers.values():
        buffer.copies = 2 if _should_double_buffer(buffer) else 1
    for space, capacity in capacities.items():
        own = sorted((b for b in buffers.values() if b.space == space), key=lambda buffer: buffer.start)
        if not (_linear_scan(own, capacity, circular=True) or _linear_scan(own, capacity, circular=False)):
            return None
    return _AddressRewriter(kernel, buffers, capacities).rewrite(kernel)


class _Lifetimes:
    """Finds live intervals. A buffer that is used both inside and outside a loop lives through all of it."""

    def __init__(self, body: Body) -> None:
        self.buffers: dict[Array, _Buffer] = {}
        self._clock = 0
        self._spans: dict[Loop, tuple[int, int]] = {}
        self._nests: list[tuple[_Buffer, tuple[Loop, ...]]] = []
        self._scan(body, ())
        for buffer, nest in self._nests:
            if len(nest) > len(buffer.nest):
                start, end = self._spans[nest[len(buffer.nest)]]
                buffer.start = min(buffer.start, start)
                buffer.end = max(buffer.end, end)

    def _scan(self, body: Body, nest: tuple[Loop, ...]) -> None:
        for node in body:
            self._clock += 1
            now = self._clock
            if isinstance(node, Loop):
                self._scan(node.body, (*nest, node))
                self._spans[node] = (now, self._clock)
            elif isinstance(node, Intrinsic):
                for region in node.regions:
                    if not region.space:
                        continue
                    fresh = _Buffer(region.space, math.prod(region.place.array.shape or ()), now, now, nest)
                    buffer = self.buffers.setdefault(region.place.array, fresh)
                    buffer.end = now
                    buffer.nest = tuple(loop for loop in buffer.nest if loop in nest)
                    buffer.users.append(node)
                    self._nests.append((buffer, nest))


def _should_double_buffer(buffer: _Buffer) -> bool:
    """Return whether a second copy is worth the scalar operation that it adds to each iteration."""
    if not buffer.nest or not is_innermost(buffer.nest[-1]):
        return False
    intrinsics = [node for node in buffer.nest[-1].body if isinstance(node, Intrinsic)]
    busy: Counter[str] = Counter()
    for intrinsic in intrinsics:
        busy[intrinsic.unit] += intrinsic.busy
    busiest = max(busy.values())
    writer = buffer.users[0]
    occupied = sum(user.busy for user in buffer.users) + writer.latency
    limits_the_loop = occupied > max(busiest, len(intrinsics))
    has_spare_slots = busiest > _SPARE_CYCLES * len(intrinsics)
    return limits_the_loop or has_spare_slots


def _linear_scan(buffers: Iterable[_Buffer], capacity: int, circular: bool) -> bool:
    """Give each buffer, in order of its start, an address. Return whether all of them fit."""
    live: list[_Buffer] = []
    cursor = 0
    for buffer in buffers:
        live = [other for other in live if other.end >= buffer.start]
        taken = [(other.address, other.address + other.size * other.copies) for other in live]
        size = buffer.size * buffer.copies
        # Try the gaps from the cursor onwards, and then those before it.
        starts = sorted({0, cursor, *(end for _, end in taken)}, key=lambda start: (start < cursor, start))
        for address in starts:
            end = address + size
            if end <= capacity and all(end <= low or high <= address for low, high in taken):
                break
        else:
            return False
        buffer.address = address
        if circular:
            cursor = end
        live.append(buffer)
    return True


class _AddressRewriter(IRBuilder):
    """Makes each region's array its whole scratchpad, and its one subscript its address."""

    def __init__(
        self, kernel: Kernel, buffers: Mapping[Array, _Buffer], capacities: Mapping[str, int]
    ) -> None:
        super().__init__(kernel.span)
        self._buffers = buffers
        self._scratchpads = {
            s: Array(s, Element.I32, 1, Role.LOCAL, kernel.span, (n,)) for s, n in capacities.items()
        }
        self._bases: dict[Array, Operand] = {
            array: Const(buffer.address) for array, buffer in buffers.items()
        }

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        head = self.open(loop, new)
        alternating = []
        for array, buffer in self._buffers.items():
            if buffer.copies > 1 and buffer.nest[-1] is loop:
                self._bases[array] = address = Value(name=f"&{array.name}")
                self.declare(address)
                other = self.op("sub", Const(2 * buffer.address + buffer.size), address, name=address.name)
                alternating.append(Carried(address, Const(buffer.address), other, Value()))
        self.copy(loop.body, new)
        if alternating:
            note = f"{len(alternating)} of its scratchpad buffers are doubled, and take turns"
            head = head.with_notes(note)
        self.close(loop, head, new, alternating)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Intrinsic):
            self.emit(new.intrinsic(node).map_regions(self._with_address))
        else:
            super().visit(node, new)

    def _with_address(self, region: Region) -> Region:
        if not region.space:
            return region
        scratchpad = self._scratchpads[region.space]
        place = region.place
        address = self.op("add", self._bases[place.array], place.subscripts[-1])  # a matrix is never cut
        return evolve(region, place=Place(scratchpad, (address,), tuple(map(Const, scratchpad.shape or ()))))
