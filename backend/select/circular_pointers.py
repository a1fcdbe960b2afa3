"""Gives each access that goes round a buffer a pointer that the machine's modulo addressing steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from attrs import frozen

from backend.select.circular_indices import CircularIndex, circular_indices
from backend.select.instr_info import InstrInfo
from backend.select.modulo_modes import ModuloMode, has_modulo_modes, modulo_mode
from backend.select.wide_accesses import WideAccess, nearest_kind
from lang.middle import ir
from lang.middle.algebra import ZERO
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Carried, Const, Kernel, Loop, MachineOp, Op, Operand, Value


@frozen(eq=False)
class CircularPointer:
    """An access whose address is `unit * index` bytes after the start of its buffer."""

    access: WideAccess
    index: CircularIndex
    unit: int
    mode: ModuloMode

    @property
    def start(self) -> Polynomial:
        """Return where the buffer starts, in bytes from the start of the array."""
        return self.index.start * (self.unit // self.index.scale)

    @property
    def register_class(self) -> str:
        return self.mode.pattern.desc.writes[self.mode.pointer]

    def operands(self, base: Polynomial) -> dict[str, Polynomial]:
        """Return what the mode wants in each operand but the pointer, given the array's address."""
        start, length = base + self.start, self.index.length * self.unit
        roles = self.mode.roles.items()
        return {name: start * role.start + length * role.length + role.constant for name, role in roles}


def choose_circular_pointers(
    accesses: Sequence[WideAccess], loop: Loop, affine: AffineAnalysis, instr_info: InstrInfo
) -> list[CircularPointer]:
    """Return pointers for the accesses that can have one, while the registers of their modes last."""
    if not has_modulo_modes(instr_info):
        return []
    indices = circular_indices(loop, affine)
    held: defaultdict[tuple[str, range | None], set[Hashable]] = defaultdict(set)  # by the registers' kind
    bases: defaultdict[ir.Array, Value] = defaultdict(Value)
    chosen = []
    for access in accesses:
        index = indices.get(access.members[0])
        if index is None:
            continue
        unit = index.scale * instr_info.machine.memory.stride(access.array.element)
        length = (index.length * unit).constant
        mode = modulo_mode(instr_info, access.kind, index.step * unit, unit, length)
        if mode is None:
            continue
        pointer = CircularPointer(access, index, unit, mode)
        needs = []
        values = {**pointer.operands(Polynomial.of(bases[access.array])), mode.pointer: pointer}
        for name, value in values.items():
            if file := mode.pattern.desc.slots[name].register_class:
                needs.append(((file, mode.pattern.desc.instruction.operand(name).subset), value))
        registers = instr_info.machine.registers
        if all(
            len(held[file, subset] | {value}) <= len(subset or registers[file].names)
            for (file, subset), value in needs
        ):
            chosen.append(pointer)
            for kind, value in needs:
                held[kind].add(value)
    return chosen


def circular_remainders(kernel: Kernel, instr_info: InstrInfo) -> set[Value]:
    """Return the remainders that modulo addressing takes over, and which so need no faster code."""
    found: set[Value] = set()
    if has_modulo_modes(instr_info):
        affine = AffineAnalysis(kernel)
        for loop in filter(ir.is_innermost, ir.loops(kernel.body)):
            remainders = [op for op in loop.body if isinstance(op, Op) and op.opcode in ("rem", "urem")]
            for access, index in circular_indices(loop, affine).items():
                unit = index.scale * instr_info.machine.memory.stride(access.place.array.element)
                kind, length = nearest_kind(access, instr_info), (index.length * unit).constant
                if modulo_mode(instr_info, kind, index.step * unit, unit, length):
                    found.update(op.result for op in remainders if affine(op.args[1]) == index.length)
    return found


@frozen
class CircularVariable:
    """A circular pointer as a carried variable of the new loop."""

    pointer: CircularPointer
    start: Operand  # the address of the buffer
    carried: Carried
    increment: MachineOp

    def replace_final_index(self, loop: Loop, build: IRBuilder, new: Substitution) -> None:
        """Work out the index after the loop from the pointer, so that the loop need not step both."""
        unit, variable = self.pointer.unit, self.pointer.index.variable
        if variable is None or not self.pointer.index.ends_in_buffer:
            return
        if unit.bit_count() != 1 or loop.keep_going is not None:
            return
        offset = build.op("sub", self.carried.result, self.start)
        index = build.op("sar", offset, Const(unit.bit_length() - 1))
        # Before a loop that never runs, the index may be any number, and too large for an address.
        has_run = build.op("gt", new(loop.bound), ZERO)
        new[variable.result] = build.op(
            "select", has_run, index, new(variable.init), name=variable.result.name
        )


def start_circular_pointer(
    pointer: CircularPointer, base: Polynomial, loop: Loop, build: IRBuilder, new: Substitution
) -> CircularVariable:
    """Compute a pointer's first value and the operands of its mode, before the loop."""
    first = Substitution(new)
    first[loop.index] = ZERO
    first.update((carried.value, new(carried.init)) for carried in loop.carried)
    build.copy(pointer.index.slice, first)
    build.span = pointer.access.anchor.span
    start = (base + pointer.start).build(build, new)
    init = build.op("add", start, build.op("mul", first(pointer.index.index), Const(pointer.unit)))

    name, desc = f"&{pointer.access.array.name}", pointer.mode.pattern.desc
    carried = Carried(Value(name=name), init, following := Value(name=name), Value(name=name))
    reads: list[tuple[str, tuple[Operand, ...]]] = [(pointer.mode.pointer, (carried.value,))]
    reads += [(slot, (value.build(build, new),)) for slot, value in pointer.operands(base).items()]
    increment = MachineOp(
        desc.position, desc.instruction.mnemonic, (following,), tuple(reads), (), False, build.span
    )
    return CircularVariable(pointer, start, carried, increment)
