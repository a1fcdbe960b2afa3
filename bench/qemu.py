"""Links exported kernels into a freestanding C program, and runs that under qemu."""

from __future__ import annotations

import re
import shutil
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lang.signature import Element, Parameter, Role, Signature, Values

CLANG, ASSEMBLER, LINKER, OBJDUMP, OBJCOPY, NM = TOOLS = (
    "clang-22",
    "llvm-mc-22",
    "ld.lld-22",
    "llvm-objdump-22",
    "llvm-objcopy-22",
    "llvm-nm-22",
)
CPU = "hexagonv67"
_GUARD, _GUARD_BYTE = 128, 0xA5  # on each side of every array, and no store may touch them
_LIBRARY = Path(__file__).with_name("hexagon_files") / "library.c"
_PACKING = dict(zip(Element, "bBhHiIqf", strict=True))
_C_TYPES = dict(
    zip(
        Element,
        ("int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "uint32_t", "int64_t", "float"),
        strict=True,
    )
)
SYSTEM = """
static void system_call(int number, int a, const void *b, int c) {
#ifdef __riscv
    register int a7 __asm__("a7") = number, a0 __asm__("a0") = a, a2 __asm__("a2") = c;
    register const void *a1 __asm__("a1") = b;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a7), "r"(a1), "r"(a2) : "memory");
#else
    register int r6 __asm__("r6") = number, r0 __asm__("r0") = a, r2 __asm__("r2") = c;
    register const void *r1 __asm__("r1") = b;
    __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r6), "r"(r1), "r"(r2) : "memory");
#endif
}
#define PRINT(data, bytes) system_call(64, 1, data, bytes)
#define EXIT() system_call(93, 0, 0, 0)
"""


Call = tuple[Signature, Values]


class Processor(NamedTuple):
    """How the outside tools are told of a target."""

    qemu: str
    assembler_flags: tuple[str, ...]
    compiler_flags: tuple[str, ...]


HEXAGON = Processor(
    "qemu-hexagon",
    ("-triple=hexagon", f"-mcpu={CPU}", "-mattr=+hvxv67,+hvx-length128b"),
    ("--target=hexagon", f"-mcpu={CPU}", "-G0"),
)
RV32IM = Processor(
    "qemu-riscv32", ("-triple=riscv32", "-mattr=+m"), ("--target=riscv32", "-march=rv32im", "-mabi=ilp32")
)


class ToolFailed(Exception):
    pass


def missing_tools(on: Processor = HEXAGON) -> list[str]:
    return [tool for tool in (*TOOLS, on.qemu) if not shutil.which(tool)]


def tool(*words: object) -> bytes:
    """Run a program, and return what it prints."""
    done = subprocess.run([str(word) for word in words], capture_output=True, timeout=120, check=False)
    if done.returncode:
        raise ToolFailed(f"{words[0]} exited with {done.returncode}: {done.stderr.decode()[:2000]}")
    return done.stdout


def object_file(source: Path, *flags: str, on: Processor = HEXAGON) -> Path:
    """Assemble or compile a source, and return the object file's path."""
    result = source.with_name(f"{source.name}.o")
    if source.suffix == ".s":
        tool(ASSEMBLER, *on.assembler_flags, *flags, "-filetype=obj", source, "-o", result)
    else:
        tool(CLANG, *on.compiler_flags, "-ffreestanding", *flags, "-c", source, "-o", result)
    return result


def caller(folder: Path, signature: Signature, cases: Sequence[Values], on: Processor = HEXAGON) -> Path:
    """Return an object file that calls the kernel in `folder` for each case, and prints what it gives."""
    return caller_of_many(folder, [(signature, inputs) for inputs in cases], on)


def caller_of_many(folder: Path, calls: Sequence[Call], on: Processor) -> Path:
    """Return an object file that makes each call, to any kernel in `folder`, and prints what it gives."""
    lines = list(dict.fromkeys(f'#include "{signature.name}.h"' for signature, _ in calls))
    lines += (SYSTEM, "void _start(void) {")
    for signature, inputs in calls:
        lines += ("{", *_call(signature, inputs), "}")
    source = folder / "the-caller.c"
    source.write_text("\n".join([*lines, "EXIT();", "}", ""]))
    return with_library(source, on)


def with_library(source: Path, on: Processor = HEXAGON) -> Path:
    """Compile a caller. The library comes first, so that all that a call runs lies before `_start`."""
    library, joined = source.with_name("the-library.c"), source.with_suffix(".o")
    shutil.copyfile(_LIBRARY, library)
    parts = object_file(library, "-O2", on=on), object_file(source, "-O0", on=on)
    tool(LINKER, "--relocatable", *parts, "-o", joined)
    return joined


def link(kernel: Path, *others: Path) -> Path:
    program = kernel.with_suffix(".elf")
    tool(LINKER, kernel, *others, "-o", program)
    return program


def called_code(program: Path) -> tuple[bytes, int]:
    """Return the machine code of the kernel and the library, and its address."""
    symbols = re.findall(r"^(\w+) [Tt] (\S+)", tool(NM, program).decode(), re.M)
    addresses = {name: int(address, 16) for address, name in symbols}
    start = min(addresses.values())
    return section(program, ".text")[: addresses["_start"] - start], start


def section(file: Path, name: str) -> bytes:
    """Return the contents of a section of an object file or a program."""
    return tool(OBJCOPY, "-O", "binary", "-j", name, file, "-")


def trace(program: Path, on: Processor = HEXAGON) -> list[int]:
    """Return the address of each packet that the program runs."""
    log = program.with_suffix(".log")
    tool(on.qemu, "-singlestep", "-d", "exec,nochain", "-D", log, program)
    return [int(address, 16) for address in re.findall(r"^Trace.*?\[\w+/(\w+)/", log.read_text(), re.M)]


def outputs(
    program: Path, signature: Signature, cases: Sequence[Values], on: Processor = HEXAGON
) -> Iterator[Values]:
    """Run the program, and yield the outputs that it prints for each case."""
    return outputs_of_many(program, [(signature, inputs) for inputs in cases], on)


def outputs_of_many(program: Path, calls: Sequence[Call], on: Processor) -> Iterator[Values]:
    """Run the program, and yield the outputs that it prints for each call."""
    data = tool(on.qemu, program)
    at = 0
    for signature, inputs in calls:
        found: Values = {}
        for parameter in _written(signature):
            layout = f"<{len(_elements(inputs, parameter))}{_PACKING[parameter.element]}"
            found[parameter.name] = list(struct.unpack_from(layout, data, at + _GUARD))
            end = at + _GUARD + struct.calcsize(layout)
            if set(data[at : at + _GUARD] + data[end : end + _GUARD]) != {_GUARD_BYTE}:
                raise ToolFailed(f"a store has touched a byte outside `{parameter.name}`")
            at = end + _GUARD
        if signature.returns:
            (found["return"],) = struct.unpack_from(f"<{_PACKING[signature.returns]}", data, at)
            at += signature.returns.size
        yield found


def _written(signature: Signature) -> list[Parameter]:
    return [parameter for parameter in signature.parameters if parameter.role in (Role.OUT, Role.INOUT)]


def _elements(inputs: Values, parameter: Parameter) -> list[int | float]:
    elements = inputs[parameter.name]
    assert isinstance(elements, list)
    return elements


def _call(signature: Signature, inputs: Values) -> Iterator[str]:
    for parameter in (parameter for parameter in signature.parameters if parameter.sizes):
        elements, name = _elements(inputs, parameter), parameter.name
        # An array gets no more alignment than the function was promised.
        skew = 0 if signature.alignment is None else max(signature.alignment, parameter.element.size)
        guard = bytes([_GUARD_BYTE]) * _GUARD
        data = (
            bytes(skew)
            + guard
            + struct.pack(f"<{len(elements)}{_PACKING[parameter.element]}", *elements)
            + guard
        )
        yield f"static _Alignas(128) unsigned char b_{name}[] = {{{','.join(map(str, data))}}};"
        yield f"void *a_{name} = b_{name} + {skew + _GUARD};"
    arguments = (f"a_{p.name}" if p.sizes else str(inputs[p.name]) for p in signature.parameters)
    call = f"{signature.name}({', '.join(arguments)});"
    yield f"{_C_TYPES[signature.returns]} returned = {call}" if signature.returns else call
    for parameter in _written(signature):
        size = len(_elements(inputs, parameter)) * parameter.element.size
        yield f"PRINT((char *)a_{parameter.name} - {_GUARD}, {size + 2 * _GUARD});"
    if signature.returns:
        yield "PRINT(&returned, sizeof returned);"
