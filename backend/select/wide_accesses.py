"""Groups neighbouring accesses into wide loads and stores, where alignment is proven and order allows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain

from attrs import evolve, frozen

from backend.select.instr_info import InstrInfo
from backend.select.intrinsics import IntrinsicDependence
from backend.select.patterns import AccessKind
from lang.diagnostics import Diagnostic, Note
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.dependence import Dependence, MemoryAccess
from lang.middle.ir import Array, Node, Store
from lang.signature import Element

_OTHER_SIGN = {
    Element.I8: Element.U8,
    Element.U8: Element.I8,
    Element.I16: Element.U16,
    Element.U16: Element.I16,
}
_BY_SIZE = {1: Element.I8, 2: Element.I16, 4: Element.I32}


@frozen(eq=False)
class WideAccess:
    """The loads or stores that one instruction makes. Most often there is only one."""

    members: tuple[MemoryAccess, ...]  # by rising address
    anchor: MemoryAccess  # where it happens: at its first load, or its last store
    position: Polynomial  # of the first member, in bytes from the start of the array
    kind: AccessKind

    @property
    def array(self) -> Array:
        return self.anchor.place.array


def group_accesses(
    accesses: Sequence[MemoryAccess],
    edges: Sequence[Dependence | IntrinsicDependence],
    affine: AffineAnalysis,
    instr_info: InstrInfo,
    memories: Mapping[Array, int],
) -> list[WideAccess]:
    """Group the accesses of straight code by instruction, and return the groups in the order they happen."""
    singles = []
    # A row holds the accesses that differ only by a constant offset, under that offset.
    rows: defaultdict[Hashable, dict[int, WideAccess]] = defaultdict(dict)
    for access in accesses:
        position = affine.address(access.place) * instr_info.machine.memory.stride(access.place.array.element)
        kind = nearest_kind(access, instr_info, memories.get(access.place.array, 0))
        single = WideAccess((access,), access, position, kind)
        singles.append(single)
        if not access.guard:
            rows[single.array, single.kind, position.symbolic].setdefault(position.offset, single)
    order = _Order(accesses, edges)
    groups: list[WideAccess] = []
    for row in rows.values():
        groups += _widen_row(row, order, affine, instr_info)
    widened = set(chain.from_iterable(group.members for group in groups))
    groups += [single for single in singles if single.anchor not in widened]
    return sorted(groups, key=lambda group: order.position[group.anchor])


class _Order:
    """Where each access happens, given the wide accesses that have been formed so far."""

    def __init__(
        self, accesses: Sequence[MemoryAccess], edges: Sequence[Dependence | IntrinsicDependence]
    ) -> None:
        self.position: dict[Node, int] = {access: position for position, access in enumerate(accesses)}
        self._predecessors: defaultdict[Node, list[Node]] = defaultdict(list)
        self._successors: defaultdict[Node, list[Node]] = defaultdict(list)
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


def _widen_row(
    row: dict[int, WideAccess], order: _Order, affine: AffineAnalysis, instr_info: InstrInfo
) -> Iterator[WideAccess]:
    """Yield the wide accesses that can be formed from a row, the widest first, and take them out of it."""
    sample = next(iter(row.values()))
    size, array = sample.kind.element.size, sample.array
    of_array = instr_info.machine.alignment_of(array.role, array.element, affine.kernel.signature)
    kinds = [kind for kind in instr_info.accesses if kind.lanes > 1 and evolve(kind, lanes=1) == sample.kind]
    for kind in sorted(kinds, key=lambda kind: -kind.lanes):
        alignment = max(pattern.desc.instruction.alignment for pattern in instr_info.accesses[kind])
        proven_alignment = min(of_array, 1 << sample.position.symbolic.zeros(affine.ranges))
        for first in sorted(row):
            offsets = range(first, first + size * kind.lanes, size)
            if not all(offset in row for offset in offsets):
                continue
            run = row[first].anchor.place.run
            is_aligned = (
                run.alignment >= alignment if run else alignment <= proven_alignment and not first % alignment
            )
            if not is_aligned:
                continue
            members = tuple(row[offset].anchor for offset in offsets)
            in_order = sorted(members, key=order.position.__getitem__)
            anchor = in_order[-1] if kind.store else in_order[0]
            if order.try_move(members, anchor):
                yield WideAccess(members, anchor, row[first].position, kind)
                for offset in offsets:
                    del row[offset]


def nearest_kind(access: MemoryAccess, instr_info: InstrInfo, memory: int = 0) -> AccessKind:
    """Return the machine's nearest kind of access. The caller makes up for the other sign, or no guard."""
    store = isinstance(access, Store)
    element = access.place.array.element
    size = instr_info.machine.memory.stride(element)
    if run := access.place.run:
        size = Element.I32.size
        if run.type.lanes > 1:
            vector = run.type.width // 8
            masked, unaligned = run.mask is not None, run.alignment < vector
            kind = AccessKind(
                store, Element.I32, vector=vector, masked=masked, unaligned=unaligned, memory=memory
            )
            return kind if kind in instr_info.accesses else evolve(kind, unaligned=True)
    # The sign matters only where a load extends the element.
    extends = not store and size < Element.I32.size
    candidates = [element, _OTHER_SIGN[element]] if extends else [_BY_SIZE[size]]
    for candidate in candidates:
        kind = AccessKind(store, candidate, memory=memory)
        if kind in instr_info.accesses:
            guarded = evolve(kind, guarded=True)
            return guarded if access.guard and instr_info.cheapest_access(guarded) else kind
    machine = instr_info.machine
    if machine.grid and not any(bank.pes for bank in machine.memory.banks):
        notes = [Note("the rule", machine.rules.get("memory.columns") or machine.rules["memory"])]
        raise Diagnostic(f"no PE of `{machine.name}` has a memory port", access.span, notes=notes)
    raise Diagnostic(
        f"`{machine.name}` has no {'store' if store else 'load'} for {element.value} elements",
        access.span,
        "add one to the ISA file, or set `words_only` under `[memory]` to keep each element in a word",
    )
