"""Rewrites a kernel in the machine's terms: byte addresses, stepping pointers and only legal operations.

A first walk plans, while subscripts are still to be seen: it finds dependences, groups wide accesses and
chooses pointers. A second walk rebuilds the kernel as `LegalCode`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import filterfalse, groupby

from attrs import evolve, frozen

from backend.mir import Access, Input, MemoryEdge
from backend.select.circular_pointers import (
    CircularPointer,
    CircularVariable,
    choose_circular_pointers,
    start_circular_pointer,
)
from backend.select.instr_info import InstrInfo
from backend.select.intrinsics import IntrinsicDependence, access_of, intrinsic_dependences, touches_a_range
from backend.select.legal_code import LegalCode, MemOp
from backend.select.legalise import Legaliser
from backend.select.memory_order import memory_edges
from backend.select.pointers import Pointer, choose_pointers
from backend.select.running_addresses import RunningAddresses
from backend.select.static_addresses import StaticAddresses
from backend.select.wide_accesses import WideAccess, group_accesses
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.dependence import Dependence, MemoryAccess, dependences
from lang.middle.analysis.ranges import CONVERSIONS, Range
from lang.middle.builder import Substitution, fresh, zero
from lang.middle.ir import (
    Array,
    Barrier,
    Body,
    Carried,
    Const,
    If,
    Intrinsic,
    Kernel,
    Load,
    Loop,
    MachineOp,
    Node,
    Op,
    Operand,
    Place,
    Region,
    Store,
    Value,
    is_innermost,
    walk,
)
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.signature import Element, Role

# The loads of an array share a dummy slot. Each store has its own, since two in one bundle may not meet.
_SlotOwner = tuple[Array, WideAccess | None]


@frozen
class AddressedKernel:
    """A kernel as legal code, with what it needs from its caller and the order of its accesses."""

    code: LegalCode
    inputs: Mapping[Value, Input]  # the addresses of arrays
    accesses: Mapping[Node, Access]  # of each load, store and intrinsic in `code`
    memory_edges: Sequence[MemoryEdge]
    dummy_slots: Mapping[Array, Array]  # as in `MachineFunction`


def lower_addresses(
    kernel: Kernel,
    static: StaticAddresses,
    memories: Mapping[Array, int],
    instr_info: InstrInfo,
    compact: bool,
) -> AddressedKernel:
    """Return the kernel as legal code. With `compact`, expansions are short rather than fast."""
    plan = _AccessPlan(AffineAnalysis(kernel), instr_info, memories)
    return _AddressLowering(plan, static, compact).lower(kernel)


class _AccessPlan:
    """What is decided about a kernel's accesses before any of them is rewritten."""

    def __init__(self, affine: AffineAnalysis, instr_info: InstrInfo, memories: Mapping[Array, int]) -> None:
        self.affine, self.instr_info, self.memories = affine, instr_info, memories
        self.circular_pointers: defaultdict[Loop, list[CircularPointer]] = defaultdict(list)
        self.dependences: list[Dependence] = []
        self.intrinsic_dependences: list[IntrinsicDependence] = []
        self.enclosing_loop: dict[Node, Loop | None] = {}
        self.wide_accesses: dict[MemoryAccess, WideAccess] = {}  # by anchor
        self.pointers: defaultdict[Loop, list[Pointer]] = defaultdict(list)
        self._plan(affine.kernel.body, None)

    def _plan(self, body: Body, loop: Loop | None, conditional: bool = False) -> None:
        # A pointer must step in every iteration, so accesses under an `If` get none.
        innermost = loop if loop and is_innermost(loop) and not conditional else None
        self.enclosing_loop.update(dict.fromkeys(body, loop))
        for node in body:
            if isinstance(node, Loop):
                self._plan(node.body, node)
            elif isinstance(node, If):
                self._plan(node.body, loop, conditional=True)
        for _, stretch in groupby(body, lambda node: isinstance(node, Loop | If | Barrier)):
            nodes = list(stretch)
            found = dependences(filterfalse(touches_a_range, nodes), self.affine, innermost)
            of_ranges = list(intrinsic_dependences(nodes, self.affine, innermost))
            self.dependences += found
            self.intrinsic_dependences += of_ranges
            accesses = list(self._group(nodes, [*found, *of_ranges]))
            self.wide_accesses.update((access.anchor, access) for access in accesses)
            if innermost and accesses:
                self.pointers[innermost] += choose_pointers(accesses, innermost, self.affine, self.instr_info)
                circular = choose_circular_pointers(accesses, innermost, self.affine, self.instr_info)
                self.circular_pointers[innermost] += circular

    def _group(
        self, nodes: list[Node], edges: list[Dependence | IntrinsicDependence]
    ) -> Iterator[WideAccess]:
        """Group the accesses of straight code. No wide access reaches across an intrinsic."""
        for _, between in groupby(nodes, lambda node: isinstance(node, Intrinsic)):
            accesses = dict.fromkeys(node for node in between if isinstance(node, MemoryAccess))
            own = [edge for edge in edges if edge.source in accesses and edge.sink in accesses]
            yield from group_accesses(list(accesses), own, self.affine, self.instr_info, self.memories)


@frozen
class _PointerVariable:
    """A pointer as a carried variable of the new loop."""

    pointer: Pointer
    value: Value
    init: Operand
    increment: Op
    result: Value


class _ConstantsInRegisters(Substitution):
    """Copies each constant to a register once, since intrinsics use the same few again and again."""

    def __init__(self, builder: Legaliser) -> None:
        self._builder = builder
        self._registers: dict[Const, Value] = {}

    def __call__(self, operand: Operand) -> Operand:
        if isinstance(operand, Value):
            return operand
        if operand not in self._registers:
            value = self._registers[operand] = Value(operand.type, str(operand.value))
            self._builder.emit(Op(value, "copy", (operand,), self._builder.span))
        return self._registers[operand]


class _AddressLowering(Legaliser):
    """Rebuilds a kernel by its plan."""

    def __init__(self, plan: _AccessPlan, static: StaticAddresses, compact: bool) -> None:
        super().__init__(plan.affine.kernel.span, plan.instr_info, plan.affine.ranges, compact)
        self._plan, self._affine, self._static = plan, plan.affine, static
        self._mem_ops: dict[MemoryAccess, MemOp] = {}
        self._accesses: dict[Node, Access] = {}
        self._originals: dict[Access, Sequence[Node]] = {}  # the nodes of the old kernel that each makes
        self._bases: dict[Array, Value] = {}
        self._dummy_slots: dict[_SlotOwner, Array] = {}
        self._pointers: dict[WideAccess, _PointerVariable] = {}
        self._circular: dict[WideAccess, CircularVariable] = {}
        self._running = RunningAddresses(self, plan.affine)
        self._constants = _ConstantsInRegisters(self)  # of the current block

    def lower(self, kernel: Kernel) -> AddressedKernel:
        for array, address in kernel.addresses.items():
            if array in self._static.fixed:
                self.emit(Op(address, "copy", (Const(self._static.fixed[array]),), self.span))
            else:
                self._bases[array] = address
        lowered = eliminate_dead_code(self.rewrite(kernel))
        addresses = [*(variable.value for variable in self._pointers.values()), *self._bases.values()]
        classes = dict.fromkeys((*addresses, *self._running.values), self.instr_info.address_class)
        for circular in self._circular.values():
            classes[circular.carried.value] = circular.pointer.register_class
        code = LegalCode(lowered.body, lowered.outputs, self.ranges, self._mem_ops, classes)

        inputs = {value: Input(array) for array, value in self._bases.items()}

        survivors: dict[Node, Access] = {}
        for access in filter(None, map(self._accesses.get, walk(lowered.body))):
            survivors.update(dict.fromkeys(self._originals[access], access))
        edges = memory_edges(self._plan.dependences, self._plan.intrinsic_dependences, survivors)
        dummy_slots = {slot: array for (array, _), slot in self._dummy_slots.items()}
        return AddressedKernel(code, inputs, self._accesses, edges, dummy_slots)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Intrinsic):
            self._lower_intrinsic(node, new)
        elif not isinstance(node, MemoryAccess):
            super().visit(node, new)
        elif node in self._plan.wide_accesses:  # the other members are made with their anchor
            self._lower_access(self._plan.wide_accesses[node], new)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        variables = [self._start_pointer(pointer, new) for pointer in self._plan.pointers.get(loop, ())]
        circular = [
            self._start_circular(each, loop, new) for each in self._plan.circular_pointers.get(loop, ())
        ]
        head = self.open(loop, new)
        for each in circular:
            self.declare(each.carried.value)
        self._constants = _ConstantsInRegisters(self)
        for variable in variables:
            self.declare(variable.value)
            self._pointers.update(dict.fromkeys(variable.pointer.accesses, variable))
        if not is_innermost(loop):
            self._running.enter(loop, self._pointers_to_carry(loop), new)
        self.copy(loop.body, new)

        self.span = loop.span
        next_index = self.op("add", head.index, ONE, name=head.index.name)
        inductions = [Carried(head.index, ZERO, next_index, Value())]
        for variable in variables:
            if not variable.pointer.post_increment:
                self.emit(variable.increment)
            following = variable.increment.result
            inductions.append(Carried(variable.value, variable.init, following, variable.result))
        if not is_innermost(loop):
            inductions += self._running.leave(new)
        inductions += [each.carried for each in circular]
        if loop.keep_going:
            # This is a value of the new kernel, so the substitution in `close` leaves it as it is.
            loop = evolve(loop, keep_going=self.as_branch_test(new(loop.keep_going), loop.count is not None))
        self.close(loop, evolve(head, index=Value()), new, inductions)
        for variable in variables:
            pointer = variable.pointer
            self._running.record_end(loop, pointer, self._first_address(pointer), variable.result, new)
        for each in circular:
            each.replace_final_index(loop, self, new)
        self._constants = _ConstantsInRegisters(self)

    def visit_if(self, region: If, condition: Operand, new: Substitution) -> None:
        with self._running.conditional():
            super().visit_if(region, condition, new)

    # Addresses

    def _pointers_to_carry(self, loop: Loop) -> dict[Pointer, Polynomial]:
        """Return the pointers of inner loops that are worth a variable of this one, with their first values.

        Those of the first inner loop need their registers at once anyway. On a mesh a shared address would
        have to travel to each PE, so the other loops' are carried too, but for constants, which any PE can
        make.
        """
        inner = [node for node in loop.body if isinstance(node, Loop) and not node.info.is_remainder]
        on_mesh = self.instr_info.machine.grid is not None
        starts = {}
        for each in inner if on_mesh else inner[:1]:
            for pointer in self._plan.pointers.get(each, ()):
                address = self._first_address(pointer)
                if address.constant is None or not on_mesh:
                    starts[pointer] = address
        return starts

    def _first_address(self, pointer: Pointer) -> Polynomial:
        return self._base(pointer.accesses[-1].array) + pointer.start

    def _start_pointer(self, pointer: Pointer, new: Substitution) -> _PointerVariable:
        """Compute a pointer's first value and its stride, before the loop."""
        last = pointer.accesses[-1]
        self.span = last.anchor.span
        name = f"&{last.array.name}"
        init = self._running.start_of(pointer, self._first_address(pointer), new)
        following, value = Value(name=name), Value(name=name)
        increment = Op(following, "add", (value, pointer.stride.build(self, new)), self.span)
        return _PointerVariable(pointer, value, init, increment, Value(name=name))

    def _start_circular(self, pointer: CircularPointer, loop: Loop, new: Substitution) -> CircularVariable:
        variable = start_circular_pointer(pointer, self._base(pointer.access.array), loop, self, new)
        self._circular[pointer.access] = variable
        return variable

    def _base(self, array: Array) -> Polynomial:
        if array in self._static.fixed:
            return Polynomial.of(self._static.fixed[array])
        if array.name in self._affine.kernel.signature.at_address_zero:
            return Polynomial()
        return Polynomial.of(self._bases.setdefault(array, Value(name=f"&{array.name}")))

    def _running_address(self, place: Place, loop: Loop | None, new: Substitution) -> Operand | None:
        """Return an address between loops as an offset from one that is carried, if it can be."""
        if loop and is_innermost(loop):
            return None
        size = self.instr_info.machine.memory.stride(place.array.element)
        address = self._base(place.array) + self._affine.address(place) * size
        return self._running.find(address, f"&{place.array.name}", new)

    def _compute_address(self, place: Place, loop: Loop | None, new: Substitution) -> Operand:
        """Scale what varies once, as a whole, and add the constant last, for an offset to absorb."""
        size = self.instr_info.machine.memory.stride(place.array.element)
        position = self._affine.address(place)
        varying_terms = []
        for monomial, factor in position.terms:
            if loop and any(self._affine.varies(value, loop) for value in monomial):
                varying_terms.append((monomial, factor))
        varying = Polynomial(tuple(varying_terms))
        invariant = self._base(place.array) + (position - varying) * size
        scaled = self.op("mul", varying.build(self, new), Const(size))
        base = self.op("add", invariant.symbolic.build(self, new), scaled)
        return self.op("add", base, Const(invariant.offset))

    def _dummy_address(self, access: WideAccess) -> Operand:
        """Return where an access goes when it is off: to a zero, or to a word that nobody reads."""
        array = access.array
        run = access.anchor.place.run
        owner = array, access if access.kind.store or run else None
        length = run.type.width // array.element.storage.bits if run else 1
        core = self._affine.kernel.core if access.kind.store else None  # each needs a sink of its own
        if owner not in self._dummy_slots:
            if access.kind.store:
                suffix, role, data = "sink", Role.LOCAL, None
            else:
                suffix, role, data = "zero", Role.TABLE, (zero(array.element.promoted).value,) * length
            name = self._unused_name(f"{array.name}_{suffix}")
            shape = (length * self.instr_info.machine.cores if core else length,)
            self._dummy_slots[owner] = Array(name, array.element, 1, role, array.span, shape, data)
        address = self._base(self._dummy_slots[owner]).build(self)
        if core:
            size = length * self.instr_info.machine.memory.stride(array.element)
            return self.op("add", address, self.op("mul", core, Const(size)))
        return address

    def _unused_name(self, name: str) -> str:
        kernel = self._affine.kernel
        taken = {parameter.name for parameter in kernel.signature.parameters}
        taken.update(array.name for array in (*kernel.arrays, *self._dummy_slots.values()))
        while name in taken:
            name += "_"
        return name

    # Accesses

    def _lower_intrinsic(self, node: Intrinsic, new: Substitution) -> None:
        loop = self._plan.enclosing_loop[node]

        def with_address(region: Region) -> Region:
            place = region.place
            address = new(place.subscripts[0]) if region.space else self._compute_address(place, loop, new)
            return evolve(region, place=Place(place.array, (address,), ()))

        lowered = new.intrinsic(node.map_regions(with_address))
        if not (loop and is_innermost(loop)):  # there, selection hoists constants by itself
            lowered = self._constants.intrinsic(lowered)
        self.emit(lowered)
        self._record(access_of(node), [lowered], [node])

    def _lower_access(self, access: WideAccess, new: Substitution) -> None:
        variable = self._pointers.get(access)
        circular = self._circular.get(access)
        if variable:
            address = self.op("add", variable.value, Const(variable.pointer.offset(access)))
        elif circular:
            address = circular.carried.value
        else:
            loop = self._plan.enclosing_loop[access.anchor]
            place = access.members[0].place
            address = self._running_address(place, loop, new) or self._compute_address(place, loop, new)
        guard = new.optional(access.anchor.guard)
        if guard and access.kind.guarded:
            guard = self.as_condition(guard)
        elif guard:
            address = self.op("select", guard, address, self._dummy_address(access))
            guard = None

        place = Place(access.array, (address,), (), new.place(access.anchor.place).run)
        lanes: list[MemoryAccess] = []
        for member in access.members:
            if isinstance(member, Load):
                lanes.append(Load(fresh(member.result), place, guard, member.span))
            else:
                lanes.append(Store(self._stored_value(member, new), place, guard, member.span))
        for lane in lanes:
            self.emit(lane)

        increment: Op | MachineOp | None = circular.increment if circular else None
        if variable and variable.pointer.post_increment and access is variable.pointer.accesses[-1]:
            increment = variable.increment
        if increment:
            self.emit(increment)
        mem_op = MemOp(evolve(access.kind, post_increment=increment is not None), tuple(lanes), increment)
        self._mem_ops.update(dict.fromkeys(lanes, mem_op))
        self._record(Access(access.array, access.kind.store, originals=access.members), lanes, access.members)
        for member, lane in zip(access.members, lanes, strict=True):
            if isinstance(member, Load) and isinstance(lane, Load):
                new[member.result] = self._loaded_value(lane, access.kind.element)

    def _record(self, access: Access, nodes: Sequence[Node], originals: Sequence[Node]) -> None:
        self._accesses.update(dict.fromkeys(nodes, access))
        self._originals[access] = originals

    def _stored_value(self, store: Store, new: Substitution) -> Operand:
        """Drop a conversion that a narrow store makes needless, or add one if elements fill words."""
        element, value = store.place.array.element, store.value
        if store.place.run:
            return new(value)
        if self.instr_info.machine.memory.words_only:
            is_narrow = element.value in CONVERSIONS
            return self.op(element.value, new(value)) if is_narrow else new(value)
        op = self._affine.definitions.get(value) if isinstance(value, Value) else None
        if op and op.opcode in CONVERSIONS and CONVERSIONS[op.opcode].size >= element.size:
            return new(op.args[0])
        return new(value)

    def _loaded_value(self, load: Load, loaded_as: Element) -> Operand:
        """Extend an element again if the machine could load it only with the other sign."""
        element = load.place.array.element
        if loaded_as in (element, Element.I32):
            return load.result
        self.ranges.known[load.result] = Range(*loaded_as.limits)
        return self.op(element.value, load.result)
