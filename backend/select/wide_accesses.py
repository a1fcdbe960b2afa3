"""Groups neighbouring accesses into wide loads and stores, where alignment is proven and order allows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from attrs import evolve, frozen

from asm.program import ARRAY_ALIGNMENT
from backend.select.instr_info import InstrInfo
from backend.select.patterns import AccessKind
from lang.diagnostics import Diagnostic, Note
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.dependence import Dependence, MemoryAccess
from lang.middle.ir import Array, Store
from lang.signature import Element

_OTHER_SIGN = {
    Element.I8: Element.U8,
    Element.U8: Element.I8,
    Element.I16: Element.U16,
    Element.U16: Element.I16,
}
_STORED = {1: Element.I8, 2: Element.I16, 4: Element.I32}


@frozen(eq=False)
class WideAccess:
    """The accesses that one instruction makes, by rising address. Most bursts have one."""

    members: tuple[MemoryAccess, ...]
    anchor: MemoryAccess  # where it happens: at its first load, or its last store
    position: Polynomial  # of the first member, in bytes from the start of the array
    traffic: AccessKind

    @property
    def array(self) -> Array:
        return self.anchor.place.array


def group_accesses(
    accesses: Sequence[MemoryAccess],
    edges: Sequence[Dependence],
    affine: AffineAnalysis,
    instr_info: InstrInfo,
) -> list[WideAccess]:
    """The bursts of a straight run of accesses, in the order that they happen."""
    memory = instr_info.machine.memory
    single = [
        WideAccess(
            (a,), a, affine.address(a.place) * memory.stride(a.place.array.element), _traffic(a, instr_info)
        )
        for a in accesses
    ]
    order = _Order(accesses, edges)
    rows: defaultdict[object, dict[int, WideAccess]] = defaultdict(dict)
    for burst in (burst for burst in single if not burst.anchor.guard):
        rows[burst.array, burst.traffic, burst.position.symbolic].setdefault(burst.position.offset, burst)
    wide: list[WideAccess] = []
    for row in rows.values():
        wide += _widened(row, order, affine, instr_info)
    taken = {member for burst in wide for member in burst.members}
    narrow = [burst for burst in single if burst.anchor not in taken]
    return sorted([*wide, *narrow], key=lambda burst: order.position[burst.anchor])


class _Order:
    """Where each access happens, given the wide accesses that have been formed so far."""

    def __init__(self, accesses: Sequence[MemoryAccess], edges: Sequence[Dependence]) -> None:
        self.position = {access: position for position, access in enumerate(accesses)}
        self._predecessors: defaultdict[MemoryAccess, list[MemoryAccess]] = defaultdict(list)
        self._successors: defaultdict[MemoryAccess, list[MemoryAccess]] = defaultdict(list)
        for edge in edges:
            if edge.distance == 0:
                self._predecessors[edge.sink].append(edge.source)
                self._successors[edge.source].append(edge.sink)

    def try_move(self, members: Sequence[MemoryAccess], anchor: MemoryAccess) -> bool:
        """Move the members to the anchor unless that reverses a dependence, and return whether they moved.

        The other end of a dependence may have moved already, so two moves that are each legal can cross.
        """
        target = self.position[anchor]
        for member in members:
            if any(self.position[earlier] >= target for earlier in self._predecessors[member]):
                return False
            if any(self.position[later] <= target for later in self._successors[member]):
                return False
        self.position.update(dict.fromkeys(members, target))
        return True


def _widened(
    row: dict[int, WideAccess], order: _Order, affine: AffineAnalysis, instr_info: InstrInfo
) -> Iterator[WideAccess]:
    sample = next(iter(row.values()))
    store, size = sample.traffic.store, sample.traffic.element.size
    kinds = [t for t in instr_info.transfers if evolve(t, lanes=1) == sample.traffic and t.lanes > 1]
    for traffic in sorted(kinds, key=lambda kind: -kind.lanes):
        alignment = max(pattern.form.instruction.alignment for pattern in instr_info.transfers[traffic])
        if alignment > min(ARRAY_ALIGNMENT, 1 << sample.position.symbolic.zeros(affine.ranges)):
            continue
        for first in sorted(row):
            offsets = range(first, first + size * traffic.lanes, size)
            if first % alignment or not all(offset in row for offset in offsets):
                continue
            members = tuple(row[offset].anchor for offset in offsets)
            anchor = (max if store else min)(members, key=order.position.__getitem__)
            if order.try_move(members, anchor):
                yield WideAccess(members, anchor, row[first].position, traffic)
                for offset in offsets:
                    del row[offset]


def _traffic(access: MemoryAccess, instr_info: InstrInfo) -> AccessKind:
    """The machine's nearest kind of access. The caller makes up for the other sign, or a missing guard."""
    store, element = isinstance(access, Store), access.place.array.element
    size = instr_info.machine.memory.stride(element)
    candidates = [_STORED[size]] if store or size == 4 else [element, _OTHER_SIGN[element]]
    for traffic in (AccessKind(store, candidate) for candidate in candidates):
        if traffic in instr_info.transfers:
            guarded = evolve(traffic, guarded=True)
            return guarded if access.guard and instr_info.access(guarded) else traffic
    machine = instr_info.machine
    if machine.grid and not any(bank.pes for bank in machine.memory.banks):
        notes = [Note("the rule", machine.rules.get("memory.columns") or machine.rules["memory"])]
        raise Diagnostic(f"no PE of `{machine.name}` has a memory port", access.span, notes=notes)
    raise Diagnostic(
        f"`{machine.name}` has no {'store' if store else 'load'} for {element.value} elements",
        access.span,
        "add one to the ISA file, or set `words_only` under `[memory]` to keep each element in a word",
    )
