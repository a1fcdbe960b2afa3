"""Whether arrays fit their banks, laid out as the host will: a copied one has one address in all of them."""

from __future__ import annotations

import math
from contextlib import suppress

from asm.program import GAP
from backend.mesh.frame import WORD, elements
from backend.mesh.loop_mapper import Banks
from backend.mesh.target import MeshTarget
from backend.mir import MachineFunction
from lang.diagnostics import Diagnostic
from lang.middle.ir import Array
from lang.sizes import shape_of


class Capacity:
    """Arrays whose sizes depend on parameters are taken to have those of the value `size`, if it is given."""

    def __init__(self, selected: MachineFunction, hardware: MeshTarget, size: int | None = None) -> None:
        self.hardware = hardware
        self.words = selected.free_address + WORD * len(selected.inputs) + 3 * GAP
        lengths = {array.name: elements(array) or 0 for array in selected.arrays}
        parameters = selected.signature.parameters
        scalars = {parameter.name: size for parameter in parameters if size and not parameter.sizes}
        for parameter in parameters if size else ():
            with suppress(Diagnostic):
                lengths[parameter.name] = math.prod(shape_of(parameter, scalars))
        stride = hardware.machine.memory.stride
        self.bytes = {
            array: lengths[array.name] * stride(array.element)
            for array in selected.arrays
            if lengths[array.name] and array not in selected.fixed
        }

    def holds(self, banks: Banks) -> bool:
        return min(self._room(banks).values()) >= 0

    def packed(self) -> Banks:
        """One bank for each array that has a size: the largest first, where most room is left."""
        banks: dict[Array, tuple[int, ...]] = {}
        for array in sorted(self.bytes, key=lambda array: -self.bytes[array]):
            room = self._room(banks)
            banks[array] = (max(room, key=room.__getitem__),)
            if not self.holds(banks):
                raise Diagnostic(
                    f"`{array.name}` takes {self.bytes[array]:,} bytes, and no bank of "
                    f"{self.hardware.machine.name} has more than {max(0, max(room.values()) - GAP):,} left",
                    array.span,
                )
        return banks

    def _room(self, banks: Banks) -> dict[int, int]:
        tops = dict.fromkeys(self.hardware.banks, self.words)
        for array in sorted((a for a in self.bytes if a in banks), key=lambda array: -len(banks[array])):
            end = max(tops[bank] for bank in banks[array]) + GAP + -(-self.bytes[array] // GAP) * GAP
            tops.update(dict.fromkeys(banks[array], end))
        return {bank: self.hardware.machine.memory.banks[bank].size - top for bank, top in tops.items()}
