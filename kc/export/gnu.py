"""A program as a function for a GNU-style assembler and an ELF linker.

Every label and table is local to the file, under a name that no register or mnemonic can have.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from attrs import evolve

from asm.gnu.reader import interface_comments
from asm.printer import format_bundle
from asm.program import Bundle, Program, Storage
from isa.model import Label, Value
from lang.middle.opcodes import float_bits
from lang.signature import Role, Symbol

_DIRECTIVES = {1: ".byte", 2: ".short", 4: ".long"}
_PER_LINE = 8


def gnu_assembly(program: Program, mangled: str | None = None) -> str:
    """Return the text of a file that defines the kernel as a global function, and as C++ calls it too."""
    symbol = program.signature.name
    own = [array for array in program.arrays if array.role in (Role.TABLE, Role.LOCAL)]
    lines = [
        *interface_comments(program),
        "    .text",
        f"    .globl {symbol}",
        f"    .type {symbol},@function",
        "    .p2align 4",
        f'"{symbol}":',
    ]
    linked = {each.name: each.symbol for each in program.signature.parameters if each.symbol}
    shared = {name: f'"{each.name}"' for name, each in linked.items() if each.name and not each.is_local}
    for bundle in program.bundles:
        lines += format_bundle(program.machine, _with_local_labels(bundle, shared))
    lines.append(f'    .size {symbol},.-"{symbol}"')
    if mangled and mangled != symbol:
        lines += (f"    .globl {mangled}", f'    .set {mangled},"{symbol}"')
    for name, each in linked.items():
        lines += _linked(name, each, program.machine.alignment)
    for array in own:
        lines += _data(array, program.machine.alignment)
    return "\n".join([*lines, '    .section .note.GNU-stack,"",@progbits', ""])


def _local_symbol(name: str) -> str:
    return ".L_" + "".join(c if c.isascii() and (c.isalnum() or c == "_") else f".{ord(c):x}." for c in name)


def _with_local_labels(bundle: Bundle, shared: Mapping[str, str]) -> Bundle:
    """Rename a bundle's labels. Only those of C's globals are `shared` with other files."""

    def renamed(value: Value) -> Value:
        if not isinstance(value, Label):
            return value
        return Label(shared.get(value.name) or _local_symbol(value.name))

    operations = (evolve(op, values=tuple(map(renamed, op.values))) for op in bundle.operations)
    return evolve(bundle, operations=tuple(operations), labels=tuple(map(_local_symbol, bundle.labels)))


def _linked(name: str, symbol: Symbol, alignment: int) -> Iterator[str]:
    """Yield what gives the label of a C global its address. A definition in another file overrides ours."""
    label = _local_symbol(name)
    if not symbol.name:
        yield f"    .set {label},0"
    if symbol.contents is None:
        return
    data = symbol.contents.rstrip(b"\0")
    yield from (f"    .section {'.data' if data else '.bss'}", f"    .balign {alignment}")
    yield from [f"{label}:"] if symbol.is_local else [f'    .weak "{symbol.name}"', f'"{symbol.name}":']
    for start in range(0, len(data), 2 * _PER_LINE):
        yield f"    .byte {', '.join(map(str, data[start : start + 2 * _PER_LINE]))}"
    yield f"    .space {len(symbol.contents) - len(data)}"


def _data(array: Storage, alignment: int) -> Iterator[str]:
    section = ".rodata" if array.role is Role.TABLE else ".bss"
    yield from (f"    .section {section}", f"    .balign {alignment}", f"{_local_symbol(array.name)}:")
    if array.role is Role.LOCAL:
        yield f"    .space {array.entries * array.element.size}"
    numbers = [float_bits(entry) if isinstance(entry, float) else entry for entry in array.data]
    for start in range(0, len(numbers), _PER_LINE):
        row = ", ".join(map(str, numbers[start : start + _PER_LINE]))
        yield f"    {_DIRECTIVES[array.element.size]} {row}"
