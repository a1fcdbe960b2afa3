"""Counts the cycles of a trace of Hexagon packets, with the stalls that LLVM's itineraries give.

qemu models no stalls. LLVM gives each operand a pipeline stage, and two stages pass in a cycle, so a reader
can issue `ceil((written - read) / 2)` packets after the writer. Nothing here knows of `kc`'s own model.
"""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from attrs import define, field, frozen

_SOURCE = Path(__file__).with_name("hexagon_files") / "stages.cpp"


@frozen
class Operand:
    register: str
    stage: int
    bypass: int  # a value is a stage quicker between two operands on the same bypass; 0 is none


@define
class Instruction:
    opcode: str
    reads: list[Operand] = field(factory=list)
    writes: list[Operand] = field(factory=list)


@frozen
class Packet:
    reads: list[Operand]  # only of what earlier packets wrote
    writes: list[Operand]


def missing_tools() -> list[str]:
    missing = [name for name in ("g++", "llvm-config-22") if not shutil.which(name)]
    if not missing and not Path(_llvm_config("--includedir")[0], "llvm").is_dir():
        return ["llvm-22-dev"]
    return missing


def build_stage_reader(folder: Path) -> Path:
    """Compile the program that prints LLVM's stages, and return its path."""
    reader = folder / "stages"
    subprocess.run(
        ["g++", _SOURCE, *_llvm_config("--cxxflags", "--ldflags", "--libs"), "-o", reader], check=True
    )
    return reader


def packets_of(reader: Path, code: bytes, start: int) -> dict[int, Packet]:
    """Return the packets of machine code that is loaded at `start`, by their addresses."""
    printed = subprocess.run([reader], input=code, capture_output=True, check=True).stdout.decode()
    found: dict[int, list[Instruction]] = {}
    instructions: list[Instruction] = []
    for line in printed.splitlines():
        kind, name, *numbers = line.split()
        if kind == "P":
            instructions = found[start + int(name)] = []
        elif kind == "I":
            instructions.append(Instruction(name))
        else:
            operands = instructions[-1].writes if kind == "D" else instructions[-1].reads
            operands += (Operand(register, *map(int, numbers)) for register in _halves(name))
    return {address: _packet(instructions) for address, instructions in found.items()}


def cycles_of_calls(trace: Iterable[int], packets: Mapping[int, Packet]) -> list[int]:
    """Return the cycles of each unbroken run of the trace through `packets`, which is one call."""
    calls: list[int] = []
    latest: dict[str, tuple[int, Operand]] = {}  # each register's last write, with its cycle
    in_call = False
    for address in trace:
        if address not in packets:
            in_call = False
            continue
        if not in_call:
            calls.append(0)
            latest, in_call = {}, True
        now = calls[-1] + 1
        for read in packets[address].reads:
            if read.register in latest:
                issued, written = latest[read.register]
                now = max(now, issued + _delay(written, read))
        for written in packets[address].writes:
            latest[written.register] = now, written
        calls[-1] = now
    return calls


def _delay(written: Operand, read: Operand) -> int:
    stages = written.stage - read.stage + 1
    if written.bypass and written.bypass == read.bypass:
        stages -= 1
    return (stages + 1) // 2


def _llvm_config(*flags: str) -> list[str]:
    return subprocess.run(
        ["llvm-config-22", *flags], capture_output=True, text=True, check=True
    ).stdout.split()


def _halves(register: str) -> list[str]:
    """Return the registers that a name covers: D3 is R6 and R7, and W1 is V2 and V3."""
    pair = re.fullmatch(r"([DW])(\d+)", register)
    if not pair:
        return [register]
    file, low = "R" if pair[1] == "D" else "V", 2 * int(pair[2])
    return [f"{file}{low}", f"{file}{low + 1}"]


def _packet(instructions: list[Instruction]) -> Packet:
    """Return what the instructions take from earlier packets, and what they leave for later ones."""
    written: set[str] = set()
    loaded: set[str] = set()  # vectors that `.cur` or `.tmp` hands to the whole packet
    writes = []
    for instruction in instructions:
        for operand in instruction.writes:
            is_vector = operand.register.startswith("V")
            written.add(operand.register)
            if is_vector and re.search("_(cur|tmp)_", instruction.opcode):
                loaded.add(operand.register)
            if not (is_vector and "_tmp_" in instruction.opcode):
                writes.append(operand)
    reads = []
    for instruction in instructions:
        for operand in instruction.reads:
            is_forwarded = operand.register in written and _is_dot_new(instruction, operand)
            if not is_forwarded and operand.register not in loaded:
                reads.append(operand)
    return Packet(reads, writes)


def _is_dot_new(instruction: Instruction, operand: Operand) -> bool:
    opcode = instruction.opcode
    if operand is instruction.reads[-1] and re.search(r"store.*new|vS32b.*_new", opcode):
        return True
    return "jumpnv" in opcode or (operand.register.startswith("P") and "new" in opcode)
