"""Random C functions, exported and called under qemu with pointers that overlap, against `gcc -m32`."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from random import Random

from backend.options import Options
from fuzz.c import EXTENTS, Case
from fuzz.c_expressions import LENGTH
from fuzz.c_functions import MOST_COUNT, random_function
from fuzz.verdicts import Kind, Verdict, run_guarded
from isa.load import load_machine
from kc.build import build
from kc.export.drop_in import linked_unit
from kc.export.elf import elf_object
from kc.export.gnu import gnu_assembly
from lang.diagnostics import Diagnostic
from lang.front_ends import check_unit
from lang.translation import CChoices, Unit

TARGETS = ("hexagon", "rv32im")
_CALLS = 8
_ROOM = 8 * (LENGTH + 8)  # bytes, for an array of any type at any alignment
_TIMEOUT = 60
# The same caller serves both builds, whose structs are laid out alike. It needs no library.
_CALLER = """
static _Alignas(128) unsigned char memory[%d];
static void system_call(int generic, int x86, int a, const void *b, int c) {
#ifdef __hexagon__
    __asm__ volatile("r6=%%0;r0=%%1;r1=%%2;r2=%%3;trap0(#1)" :: "r"(generic), "r"(a), "r"(b), "r"(c)
                     : "r0", "r1", "r2", "r6", "memory");
#elif defined __riscv
    __asm__ volatile("mv a7,%%0;mv a0,%%1;mv a1,%%2;mv a2,%%3;ecall" :: "r"(generic), "r"(a), "r"(b), "r"(c)
                     : "a0", "a1", "a2", "a7", "memory");
#else
    __asm__ volatile("int $0x80" : "+a"(x86) : "b"(a), "c"(b), "d"(c) : "memory");
#endif
}
static void fill(unsigned seed, unsigned mask) {
    for (unsigned i = 0; i < sizeof memory; i++)
        memory[i] = (seed = seed * 1664525 + 1013904223) >> 24 & mask;
}
static void show(state *s, long long result) {
    s->data = 0;
    system_call(64, 4, 1, memory, sizeof memory);
    system_call(64, 4, 1, &result, sizeof result);
}
void ENTRY(void) {
%s
    system_call(93, 1, 0, 0, 0);
}
"""


def random_case(seed: int, targets: Sequence[str] = TARGETS, small: bool = False) -> Case:
    random = Random(f"linked c {seed}")
    return Case(seed, random_function(random, floats=False, small=True, padded=False), random.choice(targets))


def judge(case: Case) -> Verdict:
    with tempfile.TemporaryDirectory() as folder:
        return run_guarded(lambda: _judge(case, Path(folder)))


def _judge(case: Case, folder: Path) -> Verdict:
    assert case.target
    extents = EXTENTS if case.seed % 2 else ()
    unit = Unit("fuzzed.c", case.function.text.encode(), kernel="f", c=CChoices(extents=extents))
    machine = load_machine(case.target)
    try:
        built = build(check_unit(linked_unit(unit, machine)), machine, Options(effort="low"))
    except Diagnostic as problem:
        return Verdict.of(Kind.LOST, problem)
    (folder / "f.s").write_text(gnu_assembly(built.program))
    if machine.elf:
        (folder / "f.o").write_bytes(elf_object(built.program))
    (folder / "f.c").write_text(case.function.text)
    (folder / "caller.c").write_text(_caller(case))
    try:
        ours, theirs = run_exported(folder, case.target), run_reference(folder, case.target)
    except subprocess.CalledProcessError as failure:
        return Verdict(Kind.STOPPED, f"{failure.cmd[0]}: {failure.stderr.decode()[:300]}", failure.cmd[0])
    if ours == theirs:
        return Verdict(Kind.PASSED)
    first = next((at for at, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), 0)
    return Verdict(Kind.WRONG, "call {}, byte {}".format(*divmod(first, len(theirs) // _CALLS)))


def _caller(case: Case) -> str:
    """Return calls whose arrays lie apart, in one place, or nearly so, at any alignment that C allows."""
    random, calls = Random(f"calls {case.seed}"), []
    for _ in range(_CALLS):
        rooms = range(5) if random.random() < 0.4 else random.choices(range(3), k=5)
        shifts = random.choice([(0,), (0, 8), range(3), range(8)])
        places = {
            name: f"({own} *)(memory + {room * _ROOM}) + {random.choice(shifts)}"
            for room, (name, own) in zip(rooms, case.function.types.items(), strict=True)
        }
        numbers = (random.randint(0, MOST_COUNT), random.randint(0, MOST_COUNT), random.randint(-9, 99))
        arguments = ", ".join((*map(str, numbers), *(places[name] for name in "abyz"), "s"))
        opening = f"fill({random.getrandbits(30)}, {random.choice([255, 7])}); "
        opening += f"state *s = (state *)(memory + {5 * _ROOM});"
        calls.append(f"    {{ {opening} s->data = {places['data']}; show(s, f({arguments})); }}")
    return case.function.declarations + caller_text(6 * _ROOM, calls)


def caller_text(memory_bytes: int, calls: Sequence[str]) -> str:
    return _CALLER % (memory_bytes, "\n".join(calls))


def _tool(folder: Path, command: str) -> bytes:
    return subprocess.run(
        command.split(), cwd=folder, capture_output=True, timeout=_TIMEOUT, check=True
    ).stdout


def run_exported(folder: Path, target: str = "hexagon") -> bytes:
    """Link `f.s`, or for RISC-V `f.o`, with `caller.c`, and return what that prints under qemu."""
    if target == "rv32im":
        flags = "--target=riscv32 -march=rv32im -ffreestanding -w -DENTRY=_start"
        _tool(folder, f"clang-22 {flags} -c caller.c")
        _tool(folder, "ld.lld-22 f.o caller.o -o ours")
        return _tool(folder, "qemu-riscv32 ours")
    machine = "-triple=hexagon -mcpu=hexagonv67 -mattr=+hvxv67,+hvx-length128b"
    _tool(folder, f"llvm-mc-22 {machine} -filetype=obj f.s -o f.o")
    _tool(
        folder, "clang-22 --target=hexagon -mcpu=hexagonv67 -ffreestanding -G0 -w -DENTRY=_start -c caller.c"
    )
    _tool(folder, "ld.lld-22 f.o caller.o -o ours")
    return _tool(folder, "qemu-hexagon ours")


def run_reference(folder: Path, target: str = "hexagon") -> bytes:
    """Build `f.c` with `caller.c` for this machine, and return what that prints."""
    flags = "-m32 -malign-double -fwrapv -fno-strict-aliasing -fno-pie -no-pie -w -DENTRY=main"
    flags += " -funsigned-char" if target == "rv32im" else " -funsigned-char -fshort-enums"
    _tool(folder, f"gcc {flags} f.c caller.c -o theirs")
    return _tool(folder, "./theirs")
