"""Rewrites a kernel in the machine's terms: byte addresses, stepping pointers and only legal operations.

The result is still IR, with three differences. An access's one subscript is its address; a loop's index is
an ordinary carried value; and each access belongs to a `MemOp`, which says what one instruction will do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from attrs import evolve, frozen

from backend.select.instr_info import InstrInfo
from backend.select.intrinsics import Wait, waits
from backend.select.legalise import Legaliser
from backend.select.patterns import AccessKind
from backend.select.pointers import Pointer, pointers
from backend.select.static_addresses import StaticAddresses
from backend.select.wide_accesses import WideAccess, group_accesses
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.dependence import Dependence, MemoryAccess, dependences
from lang.middle.analysis.ranges import CONVERSIONS, Range, Ranges
from lang.middle.builder import Substitution, fresh, zero
from lang.middle.ir import (
    Array,
    Barrier,
    Body,
    Carried,
    Const,
    Intrinsic,
    Kernel,
    Load,
    Loop,
    Node,
    Op,
    Operand,
    Place,
    Region,
    Store,
    Value,
    is_innermost,
)
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.signature import Element, Role


@frozen(eq=False)
class MemOp:
    """One memory instruction."""

    traffic: AccessKind
    lanes: tuple[MemoryAccess, ...]
    step: Op | None = None  # the addition that its post-increment does
    origins: tuple[MemoryAccess, ...] = ()  # in the kernel as it was


@frozen
class AddressedKernel:
    kernel: Kernel
    ranges: Ranges
    mem_ops: dict[MemoryAccess, MemOp]
    bases: dict[Value, Array]  # the addresses that the caller supplies
    pointers: set[Value]
    dependences: list[Dependence]  # among the motions' origins
    dummy_slots: dict[Array, Array]  # the words that accesses go to when they are off, and whose accesses
    bulks: dict[Intrinsic, Intrinsic]  # what each vector instruction was
    waits: list[Wait]  # among those, and the motions' origins


def lower_addresses(kernel: Kernel, layout: StaticAddresses, instr_info: InstrInfo) -> AddressedKernel:
    build = _Addresser(AffineAnalysis(kernel), layout, instr_info)
    build.survey(kernel.body, None)
    low = eliminate_dead_code(build.rewrite(kernel))
    low = evolve(low, arrays=(*kernel.arrays, *build.dummy_slots.values()))
    bases = {value: array for array, value in build.bases.items()}
    dummy_slots = {dummy_slot: array for (array, _), dummy_slot in build.dummy_slots.items()}
    return AddressedKernel(
        low,
        build.ranges,
        build.mem_ops,
        bases,
        build.carried_pointers,
        build.edges,
        dummy_slots,
        build.bulks,
        build.waits,
    )


class _Held(Substitution):
    """Puts a constant in a register once, since vector instructions use the same few again and again."""

    def __init__(self, build: _Addresser) -> None:
        self.build = build

    def __call__(self, operand: Operand) -> Operand:
        if isinstance(operand, Value):
            return operand
        if operand not in self.build.constants:
            self.build.constants[operand] = value = Value(operand.type, str(operand.value))
            self.build.emit(Op(value, "copy", (operand,), self.build.span))
        return self.build.constants[operand]


class _Addresser(Legaliser):
    def __init__(self, affine: AffineAnalysis, layout: StaticAddresses, instr_info: InstrInfo) -> None:
        super().__init__(affine.kernel.span, instr_info, affine.ranges)
        self.affine, self.layout = affine, layout
        self.mem_ops: dict[MemoryAccess, MemOp] = {}
        self.bases: dict[Array, Value] = {}
        self.carried_pointers: set[Value] = set()
        self.edges: list[Dependence] = []
        self.dummy_slots: dict[tuple[Array, WideAccess | None], Array] = {}
        self.bulks: dict[Intrinsic, Intrinsic] = {}
        self.waits: list[Wait] = []
        self.constants: dict[Const, Value] = {}  # in registers for the vector instructions of this block
        self._around: dict[Intrinsic, Loop | None] = {}
        self._bursts: dict[MemoryAccess, tuple[WideAccess, Loop | None]] = {}  # by anchor
        self._pointers: defaultdict[Loop, list[Pointer]] = defaultdict(list)
        self._walks: dict[WideAccess, tuple[Pointer, Op]] = {}  # with the addition that steps the pointer

    def survey(self, body: Body, loop: Loop | None) -> None:
        innermost = loop if loop and is_innermost(loop) else None
        for inner in body:
            if isinstance(inner, Loop):
                self.survey(inner.body, inner)
        for _, run in groupby(body, lambda node: isinstance(node, Loop | Barrier)):
            nodes = list(run)
            edges = dependences(nodes, self.affine, innermost)
            found = list(self._bursts_among(nodes, edges))
            self.waits += waits(nodes, self.affine, innermost)
            self._around.update((node, loop) for node in nodes if isinstance(node, Intrinsic))
            self.edges += edges
            self._bursts.update((burst.anchor, (burst, loop)) for burst in found)
            if innermost and found:
                self._pointers[innermost] += pointers(found, innermost, self.affine, self.instr_info)

    def _bursts_among(self, nodes: list[Node], edges: list[Dependence]) -> Iterator[WideAccess]:
        """No wide access reaches across a vector instruction."""
        for _, between in groupby(nodes, lambda node: isinstance(node, Intrinsic)):
            accesses = dict.fromkeys(node for node in between if isinstance(node, MemoryAccess))
            own = [edge for edge in edges if edge.source in accesses and edge.sink in accesses]
            yield from group_accesses(list(accesses), own, self.affine, self.instr_info)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        walking = [(pointer, *self._set_out(pointer, new)) for pointer in self._pointers.get(loop, ())]
        head, self.constants = self.open(loop, new), {}
        for pointer, _, step in walking:
            assert isinstance(step.args[0], Value)
            self.declare(step.args[0])
            self.carried_pointers.add(step.args[0])
            self._walks.update((burst, (pointer, step)) for burst in pointer.bursts)
        self.copy(loop.body, new)
        self.span = loop.span
        more = [Carried(head.index, ZERO, self.op("add", head.index, ONE, name=head.index.name), Value())]
        for pointer, start, step in walking:
            assert isinstance(step.args[0], Value)
            if not pointer.stepped:
                self.emit(step)
            more.append(Carried(step.args[0], start, step.result, Value()))
        if loop.keep_going:
            new[keep_going := Value()] = self.condition(new(loop.keep_going))
            loop = evolve(loop, keep_going=keep_going)
        self.close(loop, evolve(head, index=Value()), new, more)
        self.constants = {}

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Intrinsic):
            self._bulk(node, new)
        elif not isinstance(node, MemoryAccess):
            super().visit(node, new)
        elif node in self._bursts:
            self._move(*self._bursts[node], new)

    def _set_out(self, pointer: Pointer, new: Substitution) -> tuple[Operand, Op]:
        """A pointer's first value, and the addition that will step it."""
        last = pointer.bursts[-1]
        self.span, name = last.anchor.span, f"&{last.array.name}"
        start = (self._base(last.array) + pointer.start).build(self, new)
        return start, Op(
            Value(name=name), "add", (Value(name=name), pointer.stride.build(self, new)), self.span
        )

    def _base(self, array: Array) -> Polynomial:
        if array in self.layout.fixed:
            return Polynomial.of(self.layout.fixed[array])
        return Polynomial.of(self.bases.setdefault(array, Value(name=f"&{array.name}")))

    def _address(self, burst: WideAccess, loop: Loop | None, new: Substitution) -> Operand:
        if burst in self._walks:
            pointer, step = self._walks[burst]
            return self.op("add", step.args[0], Const(pointer.offset(burst)))
        return self._address_of(burst.members[0].place, loop, new)

    def _bulk(self, bulk: Intrinsic, new: Substitution) -> None:
        loop = self._around[bulk]

        def with_address(region: Region) -> Region:
            place = region.place
            at = new(place.subscripts[0]) if region.space else self._address_of(place, loop, new)
            return evolve(region, place=Place(place.array, (at,), ()))

        low = new.intrinsic(bulk.map_regions(with_address))
        self.emit(low := low if loop and is_innermost(loop) else _Held(self).intrinsic(low))
        self.bulks[low] = bulk

    def _address_of(self, place: Place, loop: Loop | None, new: Substitution) -> Operand:
        # What varies is scaled once, as a whole; the constant comes last, for an offset to absorb.
        size = self.instr_info.machine.memory.stride(place.array.element)
        position = self.affine.address(place)
        terms = position.terms
        varying = Polynomial(
            tuple(t for t in terms if loop and any(self.affine.varies(v, loop) for v in t[0]))
        )
        steady = self._base(place.array) + (position - varying) * size
        scaled = self.op("mul", varying.build(self, new), Const(size))
        return self.op("add", self.op("add", steady.symbolic.build(self, new), scaled), Const(steady.offset))

    def _move(self, burst: WideAccess, loop: Loop | None, new: Substitution) -> None:
        address, guard = self._address(burst, loop, new), new.optional(burst.anchor.guard)
        traffic = burst.traffic
        if guard and traffic.guarded:
            guard = self.condition(guard)
        elif guard:
            address, guard = self.op("select", guard, address, self._dummy_slot(burst)), None
        place = Place(burst.array, (address,), ())
        lanes = tuple(self._lanes(burst, place, guard, new))
        for lane in lanes:
            self.emit(lane)
        step = None
        if burst in self._walks:
            pointer, addition = self._walks[burst]
            if pointer.stepped and burst is pointer.bursts[-1]:
                self.emit(step := addition)
        self.mem_ops.update(
            dict.fromkeys(lanes, MemOp(evolve(traffic, steps=bool(step)), lanes, step, burst.members))
        )
        for member, lane in zip(burst.members, lanes, strict=True):
            if isinstance(member, Load) and isinstance(lane, Load):
                new[member.result] = self._extended(lane, traffic.element)

    def _lanes(
        self, burst: WideAccess, place: Place, guard: Operand | None, new: Substitution
    ) -> Iterator[MemoryAccess]:
        for member in burst.members:
            if isinstance(member, Load):
                yield Load(fresh(member.result), place, guard, member.span)
            else:
                yield Store(self._narrowed(member, new), place, guard, member.span)

    def _narrowed(self, store: Store, new: Substitution) -> Operand:
        """A narrow store truncates, so that nothing need do it first. In a whole word, something must."""
        element, value = store.place.array.element, store.value
        if self.instr_info.machine.memory.words_only:
            return self.op(element.value, new(value)) if element.size < 4 else new(value)
        op = self.affine.definitions.get(value) if isinstance(value, Value) else None
        needless = op and op.opcode in CONVERSIONS and CONVERSIONS[op.opcode].size >= element.size
        return new(op.args[0] if op and needless else value)

    def _extended(self, load: Load, loaded: Element) -> Operand:
        element = load.place.array.element
        if loaded in (element, Element.I32):
            return load.result
        self.ranges.known[load.result] = Range(*loaded.limits)
        return self.op(element.value, load.result)

    def _dummy_slot(self, burst: WideAccess) -> Operand:
        """Without guards, an access that is off goes to a zero, or to a word that nobody reads."""
        array, store = burst.array, burst.traffic.store
        key = array, burst if store else None  # two stores of one bundle may not meet
        if key not in self.dummy_slots:
            self.dummy_slots[key] = Array(
                self._unused_name(f"{array.name}_{'sink' if store else 'zero'}"),
                array.element,
                1,
                Role.LOCAL if store else Role.TABLE,
                array.span,
                (1,),
                None if store else (zero(array.element.promoted).value,),
            )
        return self._base(self.dummy_slots[key]).build(self)

    def _unused_name(self, name: str) -> str:
        kernel = self.affine.kernel
        taken = {*kernel.scalars, *(array.name for array in (*kernel.arrays, *self.dummy_slots.values()))}
        while name in taken:
            name += "_"
        return name
