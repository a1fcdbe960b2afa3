"""An instruction and its operands' values to a word, and back.

A label travels as the number of its bundle. Decoding is exact: it accepts only words that encoding can make.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from isa.model import (
    OWN,
    BitField,
    ImmediateKind,
    Instruction,
    Machine,
    OperandKind,
    Register,
    RegisterKind,
    ResultKind,
    SourceKind,
    Value,
)
from isa.word_layout import IMMEDIATE, source_codes, uses_shared_field


def encode(machine: Machine, instruction: Instruction, values: Sequence[Value]) -> int:
    """The values must suit their operands, with labels already turned into numbers."""
    codes: dict[str | int, int] = {}
    for operand, value in zip(instruction.operands, values, strict=True):
        kind = operand.kind
        if isinstance(kind, SourceKind):
            choices = source_codes(machine, kind)
            codes[operand.name] = choices.index(value if value in choices else None)
            if value not in choices and kind.immediate:
                codes[IMMEDIATE] = _code(kind.immediate, value)
        else:
            codes[IMMEDIATE if uses_shared_field(machine, kind) else operand.name] = _code(kind, value)
    return sum(
        _placed(f, f.content if isinstance(f.content, int) else codes.get(f.content, 0))
        for f in instruction.encoding
    )


def decode(machine: Machine, word: int) -> tuple[Instruction, tuple[Value, ...]] | None:
    """Where one instruction is a special case of another, the special one is chosen."""
    for mask, by_bits in _by_constants(machine):
        for instruction in by_bits.get(word & mask, ()):
            codes = {f.content: (word >> f.low & (1 << f.width) - 1, f.width) for f in instruction.encoding}
            found = [_value(machine, operand.kind, operand.name, codes) for operand in instruction.operands]
            values = tuple(value for value in found if value is not None)
            if len(values) == len(found) and encode(machine, instruction, values) == word:
                return instruction, values
    return None


def constant_bits(instruction: Instruction) -> tuple[int, int]:
    """A mask of the bits that the opcode and the fixed fields take, and their values."""
    constants = [(field, field.content) for field in instruction.encoding if isinstance(field.content, int)]
    return sum(_placed(field, -1) for field, _ in constants), sum(_placed(*pair) for pair in constants)


@lru_cache(maxsize=16)
def _by_constants(machine: Machine) -> list[tuple[int, dict[int, list[Instruction]]]]:
    tables: dict[int, dict[int, list[Instruction]]] = {}
    for instruction in machine.instructions:
        mask, bits = constant_bits(instruction)
        tables.setdefault(mask, {}).setdefault(bits, []).append(instruction)
    return sorted(tables.items(), key=lambda table: -table[0].bit_count())


def _placed(field: BitField, code: int) -> int:
    return (code & (1 << field.width) - 1) << field.low


def _code(kind: OperandKind, value: Value) -> int:
    if isinstance(value, Register):
        return value.index // kind.lanes if isinstance(kind, RegisterKind) else 2 * value.index + 1
    if isinstance(value, int):
        return value // kind.scale if isinstance(kind, ImmediateKind) else value
    return 0  # a result that goes only to the output register


def _value(
    machine: Machine, kind: OperandKind, name: str, codes: dict[str | int, tuple[int, int]]
) -> Value | None:
    code, width = codes.get(IMMEDIATE if uses_shared_field(machine, kind) else name, (0, 0))
    match kind:
        case RegisterKind(file, lanes):
            return (
                Register(file, code * lanes) if (code + 1) * lanes <= machine.registers[file].count else None
            )
        case ResultKind(file):
            return (
                Register(file, code >> 1)
                if file and code & 1 and code >> 1 < machine.registers[file].count
                else OWN
            )
        case ImmediateKind():
            value = (code - (code >> width - 1 << width) if kind.low < 0 else code) * kind.scale
            return value if kind.holds(value) else None
        case SourceKind():
            choices = source_codes(machine, kind)
            if code == len(choices) - 1 and kind.immediate:
                return _value(machine, kind.immediate, name, codes)
            return choices[code] if code < len(choices) else None
    return code
