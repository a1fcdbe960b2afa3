"""Where each part of an instruction goes in its word, from the file's `[encoding]`.

Opcodes that the file does not number take the lowest unused numbers, in order; 0 is the `nop`. Operands that
it does not place take the lowest free bits. On a mesh, every immediate goes in the one shared field.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

from attrs import evolve

from isa.document import TomlNode
from isa.forms import BuiltForm
from isa.model import (
    BitField,
    ImmediateKind,
    Instruction,
    LabelKind,
    Machine,
    OperandKind,
    Register,
    RegisterKind,
    ResultKind,
    SourceKind,
    Value,
)
from lang.diagnostics import Diagnostic, Note, suggestion

IMMEDIATE = "#"  # the content of a mesh's shared field


def source_codes(machine: Machine, kind: SourceKind) -> list[Value | None]:
    """What each code of a source selects: zero, the outputs, the registers, then the immediate as None."""
    assert machine.grid
    registers = (
        [Register(kind.file, n) for n in range(machine.registers[kind.file].count)] if kind.file else []
    )
    return [*[0] * kind.free_zero, *machine.grid.outputs, *registers, *[None] * bool(kind.immediate)]


def width(machine: Machine, kind: OperandKind) -> int:
    match kind:
        case RegisterKind():
            return (machine.registers[kind.file].count // kind.lanes - 1).bit_length()
        case ImmediateKind():
            low, high = kind.low // kind.scale, kind.high // kind.scale
            return high.bit_length() if low >= 0 else 1 + max(~low, high).bit_length()
        case LabelKind():
            return (machine.max_bundles - 1).bit_length()
        case SourceKind():
            return (len(source_codes(machine, kind)) - 1).bit_length()
        case ResultKind():  # a register's number above a write enable
            return 1 + (machine.registers[kind.file].count - 1).bit_length() if kind.file else 0


def uses_shared_field(machine: Machine, kind: OperandKind) -> bool:
    is_immediate = isinstance(kind, ImmediateKind) or (isinstance(kind, LabelKind) and kind.takes_immediate)
    return is_immediate and machine.grid is not None


def assign_encodings(
    machine: Machine, encoding: TomlNode, built: Sequence[BuiltForm]
) -> Iterator[Instruction]:
    layout = _Layout(machine, encoding)
    numbered = {form.whole("opcode", 1) for form, _ in built if "opcode" in form.settings}
    unused = (number for number in count(1) if number not in numbered)
    for form, instruction in built:
        opcode = form.whole("opcode", 1) if "opcode" in form.settings else next(unused)
        fixed = dict(form.settings["fixed"].items()) if "fixed" in form.settings else {}
        yield evolve(instruction, encoding=layout.fields(instruction, opcode, fixed))


class _Layout:
    def __init__(self, machine: Machine, encoding: TomlNode) -> None:
        self.machine = machine
        self.bits = encoding["bits"]
        self.named = {key: encoding[key] for key in ("opcode", "immediate") if key in encoding}
        self.named |= encoding.table("fields").value
        for name, node in self.named.items():
            if not 0 <= node.value[1].value <= node.value[0].value < self.bits.value:
                message = f"`{name}` must be [highest, lowest] within the word's {self.bits.value} bits"
                raise Diagnostic(message, node.span)
        self.widths: dict[OperandKind, int] = {}

    def fields(
        self, instruction: Instruction, opcode: int, fixed: dict[str, TomlNode]
    ) -> tuple[BitField, ...]:
        wanted: list[tuple[str, str | int, int]] = [("opcode", opcode, opcode.bit_length())]
        for name, node in fixed.items():
            if name not in self.named:
                raise Diagnostic(f"[encoding] has no field `{name}`", node.key, suggestion(name, self.named))
            wanted.append((name, node.value, node.value.bit_length()))
        shared = 0
        for operand in instruction.operands:
            if uses_shared_field(self.machine, operand.kind):
                shared = max(shared, self._width(operand.kind))
            elif self._width(operand.kind):
                wanted.append((operand.name, operand.name, self._width(operand.kind)))
            if isinstance(operand.kind, SourceKind) and operand.kind.immediate:
                shared = max(shared, self._width(operand.kind.immediate))
        if shared and "immediate" not in fixed:
            wanted.append(("immediate", IMMEDIATE, shared))
        fields, taken = [], 0
        for name, content, bits in sorted(wanted, key=lambda want: want[0] not in self.named):
            low, bits = self._place(instruction, name, bits, taken)
            taken |= (1 << bits) - 1 << low
            fields.append(BitField(low, bits, content))
        return tuple(fields)

    def _width(self, kind: OperandKind) -> int:
        if kind not in self.widths:
            self.widths[kind] = width(self.machine, kind)
        return self.widths[kind]

    def _place(self, instruction: Instruction, name: str, bits: int, taken: int) -> tuple[int, int]:
        if name not in self.named:
            for low in range(self.bits.value - bits + 1):
                if not taken >> low & (1 << bits) - 1:
                    return low, bits
            message, rule = f"there is no room for the {bits} bits of `{name}`", self.bits
        else:
            rule = self.named[name]
            high, low = rule.value[0].value, rule.value[1].value
            room = high - low + 1
            if bits <= room and not taken >> low & (1 << room) - 1:
                return low, room
            fault = (
                f"needs {bits} bits, but its field has {room}" if bits > room else "overlaps another field"
            )
            message = f"`{name}` {fault}"
        raise Diagnostic(
            f"in `{instruction.text}`, {message}", instruction.span, notes=[Note("see", rule.span)]
        )
