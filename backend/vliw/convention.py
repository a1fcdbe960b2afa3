"""How a kernel meets its caller: where arguments arrive, where the result goes, and where arrays lie."""

from __future__ import annotations

import math
from collections.abc import Iterator

from asm.program import GAP, AddressOf, Argument, Location, Scalar, Storage, Word
from backend.code import Code, Temp
from backend.select import Toolbox
from backend.vliw.control import steps
from backend.vliw.form import Fixed, Plan, substituted
from backend.vliw.frame import WORD, Area, Frame
from backend.vliw.registers import State
from isa.model import Machine, Register
from lang.middle import ir
from lang.signature import Element, Role

Given = Scalar | AddressOf | int


class Call:
    """Parameters take the convention's registers in order. The rest is in words below the spill slots."""

    def __init__(self, selected: Code, machine: Machine, toolbox: Toolbox) -> None:
        self._code, self._machine, self._toolbox = selected, machine, toolbox
        self.frame = Frame(machine, toolbox, Area(-(-selected.free_address // WORD) * WORD))
        self.start = State()
        self._locations: dict[Given, Location] = dict(self._in_registers())
        self.prologue = tuple(node for temp in selected.inputs for node in self._received(temp))
        self.result, self.epilogue = self._returned()
        self.frame.top += GAP
        self._first_slot = self.frame.top

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return tuple(Argument(value, location) for value, location in self._locations.items())

    @property
    def slots(self) -> int:
        return (self.frame.top - self._first_slot) // WORD

    def storage(self) -> Iterator[Storage]:
        for array in self._code.arrays:
            own = array.role in (Role.TABLE, Role.LOCAL)
            length = math.prod(array.shape or ()) if own else None
            address = self._code.fixed.get(array)
            yield Storage(array.name, array.element, array.role, (0,), address, length, array.data or ())
        if self.slots:
            name = "spill"
            while any(array.name == name for array in self._code.arrays) or self._is_parameter(name):
                name += "_"
            yield Storage(name, Element.I32, Role.LOCAL, (0,), self._first_slot, self.slots)

    def _is_parameter(self, name: str) -> bool:
        return any(parameter.name == name for parameter in self._code.signature.parameters)

    def _in_registers(self) -> Iterator[tuple[Given, Register]]:
        convention, taken = self._machine.convention, set()
        for parameter in self._code.signature.parameters:
            choices = convention.addresses if parameter.sizes else convention.scalars
            free = (r for r in choices if r not in taken and r.index in self.frame.usable[r.file])
            if register := next(free, None):
                taken.add(register)
                yield AddressOf(parameter.name) if parameter.sizes else Scalar(parameter.name), register

    def _received(self, temp: Temp) -> Plan:
        what = self._code.inputs[temp].what
        given = (
            Scalar(what)
            if isinstance(what, str)
            else AddressOf(what.name)
            if isinstance(what, ir.Array)
            else what
        )
        if given not in self._locations:
            self._locations[given] = Word(self.frame.new_slot())
        location = self._locations[given]
        if isinstance(location, Word):
            self.start.saved[temp] = location.address
            return ()
        assert isinstance(location, Register)
        same = location.file == temp.register_class
        arrived = self.start.held.setdefault(location, temp if same else Temp(location.file, temp.name))
        if arrived is temp:
            return ()
        operations, moved = self._toolbox.move(arrived, temp.register_class)
        return steps(substituted(operation, {moved: temp}) for operation in operations)

    def _returned(self) -> tuple[Location | None, Plan]:
        result, register = self._code.result, self._machine.convention.result
        if result is None:
            return None, ()
        if register is None or register.index not in self.frame.usable[register.file]:
            word = Word(self.frame.new_slot())
            return word, steps(self.frame.store(result, word.address))
        operations, moved = self._toolbox.move(result, register.file)
        return register, (*steps(operations), Fixed({register: moved}))
