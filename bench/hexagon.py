"""Cycles per iteration on Hexagon, for `kc` and for `clang -O3` on the C that `kc export` writes.

Usage: python bench/hexagon.py [KERNEL.k ...]

qemu logs each packet that runs but models no stalls, so they are added here, from the disassembly and by one
rule for both compilers: a load or a multiply has a latency of 2, or 1 from any multiply to an accumulator.
"""

from __future__ import annotations

import re
import statistics
import sys
import tempfile
from pathlib import Path

from attrs import define, field
from common import SAMPLES, run_kc, table
from qemu import OBJDUMP, QEMU, linked, missing_tools, object_file, outputs, tool

from lang import typed
from lang.check import check
from lang.diagnostics import Source
from lang.interpret import interpret
from lang.outputs import difference
from lang.seeded import seeded_case

SHORT, LONG = 240, 1920  # their difference is a multiple of every likely unroll factor
_SLOW = re.compile(r"\bmem\w+\(|mpy|vrmac|cmac")


@define
class Packet:
    reads: set[int] = field(factory=set)
    accumulates: set[int] = field(factory=set)  # registers that a multiply adds to
    loads: set[int] = field(factory=set)
    products: set[int] = field(factory=set)


def registers(text: str) -> set[int]:
    return {int(n) for match in re.findall(r"\br(\d+)(?::(\d+))?(?!\d|\.new)", text) for n in match if n}


def packets(program: Path, function: str) -> dict[int, Packet]:
    found: dict[int, Packet] = {}
    packet = Packet()
    listing = tool(OBJDUMP, "--no-show-raw-insn", f"--disassemble-symbols={function}", program).decode()
    for address, text in re.findall(r"^ *([0-9a-f]+):(.*)$", listing, re.M):
        if "{" in text:
            packet = found[int(address, 16)] = Packet()
        for instruction in re.split(r"[;\v]", text):
            _add(packet, instruction)
    return found


def _add(packet: Packet, instruction: str) -> None:
    match = re.search(r"\b(r[\d:]+) ([-+&|^]?)= (.*)", instruction)
    if not match:
        packet.reads |= registers(instruction)
        return
    targets, accumulating, right = registers(match[1]), match[2], match[3]
    multiplies = bool(_SLOW.search(right)) and "mem" not in right
    packet.reads |= registers(right)
    if accumulating:
        (packet.accumulates if multiplies else packet.reads).update(targets)
    if _SLOW.search(right):
        (packet.products if multiplies else packet.loads).update(targets)


def cost(code: Path, kernel: typed.Kernel, n: int) -> tuple[int, int]:
    """The packets that one call runs, and its stalls."""
    signature = kernel.signature
    inputs = seeded_case(signature, {"n": str(n)}, 0).inputs
    program, log = linked(code, signature, [inputs]), code.with_suffix(".log")
    (got,) = outputs(program, signature, [inputs])
    if wrong := difference(signature, inputs, got, interpret(kernel, inputs)):
        sys.exit(f"{code.name}: {wrong}")
    tool(QEMU, "-singlestep", "-d", "exec,nochain", "-D", log, program)
    known = packets(program, signature.name)
    addresses = (int(address, 16) for address in re.findall(r"^Trace.*?\[\w+/(\w+)/", log.read_text(), re.M))
    trace = [known[address] for address in addresses if address in known]
    stalls = sum(
        bool(after.reads & (before.loads | before.products) or after.accumulates & before.loads)
        for before, after in zip([Packet(), *trace], trace, strict=False)
    )
    return len(trace), stalls


def rates(code: Path, kernel: typed.Kernel) -> tuple[float, float]:
    """Packets per iteration, and then with the stalls."""
    (few, few_stalls), (many, many_stalls) = cost(code, kernel, SHORT), cost(code, kernel, LONG)
    return (many - few) / (LONG - SHORT), (many + many_stalls - few - few_stalls) / (LONG - SHORT)


def row(path: Path) -> tuple[str, float, float, float, float, float]:
    kernel = check(Source(str(path), path.read_text()))
    with tempfile.TemporaryDirectory() as folder:
        run_kc("export", path, "--target", "hexagon", "-o", folder)
        stem = Path(folder, kernel.signature.name)
        ours = rates(object_file(stem.with_suffix(".s")), kernel)
        theirs = rates(object_file(stem.with_suffix(".c"), "-O3"), kernel)
    return path.stem, *ours, *theirs, theirs[1] / ours[1]


def main() -> None:
    if missing := missing_tools():
        sys.exit(f"this benchmark needs {', '.join(missing)}")
    rows = [row(path) for path in [Path(name) for name in sys.argv[1:]] or sorted(SAMPLES.glob("dsp/*.k"))]
    table(("kernel", "kc packets", "kc cycles", "clang packets", "clang cycles", "clang / kc"), rows)
    print(f"\nGeometric mean: {statistics.geometric_mean(found[-1] for found in rows):.2f}")
    print("clang wins on:", ", ".join(found[0] for found in rows if found[-1] < 1) or "none")


if __name__ == "__main__":
    main()
