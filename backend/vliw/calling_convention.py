"""How a kernel meets its caller: where arguments arrive, where the result goes, and where the frame lies.

The frame is at a fixed address, unless the machine has a stack or several cores each need their own. Those
two need its size before allocation has found it, so they are given a guess, and the caller tries again with
`needed` until it `fits`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from attrs import evolve

from asm.program import ARRAY_ALIGNMENT, GAP, AddressOf, Argument, Location, Scalar, Storage, Word
from backend.mir import MachineFunction, Operation, Temp
from backend.select import InstrBuilder
from backend.vliw.frame import WORD, Frame, FrameArea
from backend.vliw.lir import Instr, Precoloured, Region, instrs_defining, substitute, to_instrs
from backend.vliw.register_state import RegisterState
from isa.meaning import Assign, CoreIndex
from isa.model import Machine, Register, RegisterKind
from lang.diagnostics import Diagnostic
from lang.middle import ir
from lang.signature import Element, Parameter, Role

Given = Scalar | AddressOf | int
MOST_ON_STACK = 65536  # bytes of local arrays; any more are static


def lower_call(
    selected: MachineFunction, machine: Machine, builder: InstrBuilder, cores: int, size: int
) -> HostCall:
    """`size` is the bytes of slots that the frame is guessed to need."""
    # Every core starts with the same stack pointer, so several cores keep their frames elsewhere.
    if machine.convention.stack and cores == 1:
        return StackCall(selected, machine, builder, cores, size)
    return (ClusterCall if cores > 1 and size else HostCall)(selected, machine, builder, cores, size)


class HostCall:
    """Parameters take the convention's registers in order, and the rest is in words below the frame.

    A preserved register holds one more value, wanted back at the end, so only those in use are saved.
    """

    def __init__(
        self, selected: MachineFunction, machine: Machine, builder: InstrBuilder, cores: int, size: int
    ) -> None:
        self._code, self._machine, self._builder, self._cores, self._size = (
            selected,
            machine,
            builder,
            cores,
            size,
        )
        self._next_word = _rounded(selected.free_address)
        self._first_slot = _rounded(self._next_word + WORD * (len(selected.inputs) + 1) + GAP)
        self.frame = Frame(machine, builder, self._area())
        preserved = [r for r in machine.convention.preserved if r.index in self.frame.usable[r.file]]
        self._preserved = {register: Temp(register.file) for register in preserved}
        self.start = RegisterState(dict(self._preserved))
        self._locations: dict[Given, Location] = dict(self._parameters())
        self.prologue = (*self._entry(), *(node for temp in selected.inputs for node in self._received(temp)))
        self.result, returning, held = self._returned()
        held |= self._preserved
        self.epilogue = (*returning, *([Precoloured(held)] if held else []), *self._exit())

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return tuple(Argument(value, location) for value, location in self._locations.items())

    @property
    def spill_bytes(self) -> int:
        return self.frame.top - self.frame.area.start

    @property
    def frame_fits(self) -> bool:
        return self.spill_bytes <= self._size or self._cores == 1

    @property
    def on_stack(self) -> dict[str, int]:
        return {}

    def storage(self) -> Iterator[Storage]:
        yield from map(self._storage, self._code.arrays)
        if self.spill_bytes:
            taken = {a.name for a in self._code.arrays} | {p.name for p in self._code.signature.parameters}
            name = next(name for n in range(len(taken) + 1) if (name := "spill" + "_" * n) not in taken)
            length = max(self.spill_bytes, self._size) * self._cores // WORD
            yield Storage(name, Element.I32, Role.LOCAL, (0,), self._first_slot, length)

    def _storage(self, array: ir.Array) -> Storage:
        length = math.prod(array.shape or ()) if array.role in (Role.TABLE, Role.LOCAL) else None
        address = self._code.fixed.get(array)
        return Storage(array.name, array.element, array.role, (0,), address, length, array.data or ())

    def _area(self) -> FrameArea:
        return FrameArea(self._first_slot)

    def _entry(self) -> Region:
        return ()

    def _exit(self) -> Region:
        return ()

    def _word(self) -> Word:
        self._next_word += WORD
        return Word(self._next_word - WORD)

    def _parameters(self) -> Iterator[tuple[Given, Location]]:
        convention, taken = self._machine.convention, set()
        for parameter in self._code.signature.parameters:
            choices = convention.addresses if parameter.sizes else convention.scalars
            free = (r for r in choices if r not in taken and r.index in self.frame.usable[r.file])
            if register := next(free, None):
                taken.add(register)
                yield _given(parameter), register

    def _received(self, temp: Temp) -> Region:
        what = self._code.inputs[temp].what
        given: Given = (
            AddressOf(what.name)
            if isinstance(what, ir.Array)
            else Scalar(what)
            if isinstance(what, str)
            else what
        )
        if given not in self._locations:
            self._locations[given] = self._word()
        location = self._locations[given]
        if isinstance(location, Word):
            return self._from_word(temp, location)
        assert isinstance(location, Register)
        same = location.file == temp.register_class
        arrived = self.start.held.setdefault(location, temp if same else Temp(location.file, temp.name))
        return (
            () if arrived is temp else instrs_defining(temp, self._builder.move(arrived, temp.register_class))
        )

    def _from_word(self, temp: Temp, word: Word) -> Region:
        self.start.saved[temp] = word.address
        return ()

    def _returned(self) -> tuple[Location | None, Region, dict[Register, Temp]]:
        """Return where the result goes, the steps that prepare it, and the register that must hold it."""
        result, register = self._code.result, self._machine.convention.result
        if result is None:
            return None, (), {}
        if register is None or register.index not in self.frame.usable[register.file]:
            word = self._word()
            return word, to_instrs(self._builder.store_word(result, None, word.address)), {}
        operations, moved = self._builder.move(result, register.file)
        return register, to_instrs(operations), {register: moved}


class ClusterCall(HostCall):
    """Each core finds its own frame from its number, and keeps the address in a register."""

    def _area(self) -> FrameArea:
        file = self._machine.registers[self._builder.address_class]
        convention = self._machine.convention
        for index in reversed(range(file.count)):
            register = Register(file.name, index)
            if index not in file.reserved and register not in (*convention.preserved, convention.stack):
                return FrameArea(0, {Temp(file.name, "frame"): register})
        message = f"`{self._machine.name}` has no `{file.name}` register free to hold each core's frame"
        raise Diagnostic(message, self._machine.rules.get("convention.preserved", self._machine.span))

    def _entry(self) -> Region:
        ((base, register),) = self.frame.area.base.items()
        number = self._core_number()
        scaling, offset = self._builder.compute("mul", number.defines[0], self._size)
        adding, address = self._builder.compute("add", offset, self._first_slot, into=register.file)
        return *to_instrs([number, *scaling, *adding]), Precoloured(
            {register: address}, {register: base}, (register,)
        )

    def _from_word(self, temp: Temp, word: Word) -> Region:
        return instrs_defining(temp, self._builder.load_word(None, word.address, temp.register_class))

    def _core_number(self) -> Operation:
        for instruction in self._machine.instructions:
            match instruction.effects, instruction.operands:
                case (Assign(value=CoreIndex(), guard=None),), (operand,) if isinstance(
                    operand.kind, RegisterKind
                ):
                    return Operation(instruction, {}, {operand.name: (Temp(operand.kind.file, "core"),)}, {})
        raise Diagnostic(f"`{self._machine.name}` has no instruction that does `core()`", self._machine.span)


class StackCall(HostCall):
    """As in C. Upwards from the stack register lie the slots, the local arrays and the caller's arguments."""

    @property
    def frame_fits(self) -> bool:
        return self.spill_bytes <= self._size

    @property
    def on_stack(self) -> dict[str, int]:
        return {array.name: offset - self._depth for array, offset in self._locals.items()}

    def storage(self) -> Iterator[Storage]:
        address = ARRAY_ALIGNMENT
        for array in self._code.arrays:
            if array.role is Role.TABLE or (array.role is Role.LOCAL and array not in self._locals):
                yield evolve(self._storage(array), address=address)
                address += _rounded(self._bytes(array) + GAP)
            elif array not in self._locals:
                yield self._storage(array)

    def _bytes(self, array: ir.Array) -> int:
        return math.prod(array.shape or ()) * self._machine.memory.stride(array.element)

    def _area(self) -> FrameArea:
        stack = self._machine.convention.stack
        assert stack
        self._locals: dict[ir.Array, int] = {}
        self._depth = _rounded(self._size)
        for array in self._code.arrays:
            if array.role is Role.LOCAL and self._depth - self._size + self._bytes(array) <= MOST_ON_STACK:
                self._locals[array] = self._depth
                self._depth += _rounded(self._bytes(array))
        return FrameArea(0, {Temp(stack.file, "frame"): stack})

    def _parameters(self) -> Iterator[tuple[Given, Location]]:
        registers = dict(super()._parameters())
        stacked = [given for given in map(_given, self._code.signature.parameters) if given not in registers]
        yield from registers.items()
        yield from ((given, Word(WORD * n, on_stack=True)) for n, given in enumerate(stacked))

    def _entry(self) -> Region:
        self.start.held |= {register: base for base, register in self.frame.area.base.items()}
        return (self.frame.adjust_base(-self._depth),) if self._depth else ()

    def _received(self, temp: Temp) -> Region:
        what, file = self._code.inputs[temp].what, temp.register_class
        if isinstance(what, int):
            return instrs_defining(temp, self._builder.move(what, file))
        if isinstance(what, str) or what.role not in (Role.TABLE, Role.LOCAL):
            return super()._received(temp)
        if what in self._locals:
            (base,) = self.frame.area.base
            return instrs_defining(temp, self._builder.compute("add", base, self._locals[what], into=file))
        return self._address_of(what, temp)

    def _address_of(self, array: ir.Array, temp: Temp) -> Region:
        """A linker may put it anywhere, so its label takes the place of a full-width constant."""
        anywhere = 0x12345678
        operations, result = self._builder.move(anywhere, temp.register_class)
        first, *rest = (substitute(operation, {result: temp}) for operation in operations)
        moves = self._builder.instr_info.constant(ir.Const(anywhere), temp.register_class)
        if anywhere not in first.immediates.values() or any(move.changes_value for move in moves):
            message = f"`{self._machine.name}` cannot load the address of `{array.name}`"
            raise Diagnostic(message, array.span, "a machine with a stack needs a move of a 32-bit constant")
        others = {name: value for name, value in first.immediates.items() if value != anywhere}
        return Instr(evolve(first, immediates=others), array.name), *to_instrs(rest)

    def _from_word(self, temp: Temp, word: Word) -> Region:
        self.start.saved[temp] = self._depth + word.address
        return ()

    def _exit(self) -> Region:
        return (self.frame.adjust_base(self._depth),) if self._depth else ()


def _given(parameter: Parameter) -> Given:
    return AddressOf(parameter.name) if parameter.sizes else Scalar(parameter.name)


def _rounded(size: int) -> int:
    return -(-size // ARRAY_ALIGNMENT) * ARRAY_ALIGNMENT
