"""A program as a function for a GNU-style assembler and an ELF linker.

Every label and table is local to the file, under a name that no register or mnemonic can have.
"""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from asm.printer import format_bundle
from asm.program import Bundle, Program, Storage
from isa.model import Label
from lang.middle.opcodes import float_bits
from lang.signature import Role

_DIRECTIVES = {1: ".byte", 2: ".short", 4: ".long"}
_PER_LINE = 8


def gnu_assembly(program: Program) -> str:
    """Return the text of a file that defines the kernel as a global function."""
    symbol = program.signature.name
    own = [array for array in program.arrays if array.role in (Role.TABLE, Role.LOCAL)]
    lines = [
        "    .text",
        f"    .globl {symbol}",
        f"    .type {symbol},@function",
        "    .p2align 4",
        f'"{symbol}":',
    ]
    for bundle in program.bundles:
        lines += format_bundle(program.machine, _with_local_labels(bundle))
    lines.append(f'    .size {symbol},.-"{symbol}"')
    for array in own:
        lines += _data(array, program.machine.alignment)
    return "\n".join([*lines, '    .section .note.GNU-stack,"",@progbits', ""])


def _local_symbol(name: str) -> str:
    return ".L_" + "".join(c if c.isascii() and (c.isalnum() or c == "_") else f".{ord(c):x}." for c in name)


def _with_local_labels(bundle: Bundle) -> Bundle:
    operations = (
        evolve(
            op, values=tuple(Label(_local_symbol(v.name)) if isinstance(v, Label) else v for v in op.values)
        )
        for op in bundle.operations
    )
    return evolve(bundle, operations=tuple(operations), labels=tuple(map(_local_symbol, bundle.labels)))


def _data(array: Storage, alignment: int) -> Iterator[str]:
    section = ".rodata" if array.role is Role.TABLE else ".bss"
    yield from (f"    .section {section}", f"    .balign {alignment}", f"{_local_symbol(array.name)}:")
    if array.role is Role.LOCAL:
        yield f"    .space {array.entries * array.element.size}"
    numbers = [float_bits(entry) if isinstance(entry, float) else entry for entry in array.data]
    for start in range(0, len(numbers), _PER_LINE):
        row = ", ".join(map(str, numbers[start : start + _PER_LINE]))
        yield f"    {_DIRECTIVES[array.element.size]} {row}"
