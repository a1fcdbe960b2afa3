"""Cycles of C functions on Hexagon, exported by `kc` and built by clang from the same file.

Usage: python bench/c_functions.py [NAME ...]

Each function of `samples/c` is called on 64 elements, under qemu with LLVM's stalls. clang's figure is the
best of its scalar builds. Every build must leave memory as the others do.
"""

from __future__ import annotations

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import qemu
import stalls
from common import SAMPLES, run_kc, table

BUILDS = (("-O3",), ("-O2", "-fno-unroll-loops"))
CALLS = {
    "mix": "mix(m.a, m.b, m.y, 64)",
    "correlate": "m.result = correlate(m.a, m.b, 64)",
    "fir": "fir(&(fir_filter){16, m.b}, m.a, m.y, 64)",
    "cascade": "cascade(m.sections, 3, m.words, m.words + 64, 64)",
    "peak": "peak(m.a, 64, m.y, (uint32_t *)m.words)",
    "rescale": "rescale((int8_t *)m.a, (int8_t *)m.y, 64, 1500000000, 7)",
    "checksum": "m.result = checksum((uint8_t *)m.a, 64)",
}
_CALLER = """#include "dsp.h"
%s
static struct { int64_t result; int16_t a[80], b[80], y[80]; int32_t words[128]; section sections[3]; } m;
void _start(void) {
    for (unsigned i = 0, seed = 1; i < sizeof m; i++)
        ((char *)&m)[i] = (seed = seed * 1664525 + 1013904223) >> 24;
    %s;
    PRINT(&m, sizeof m);
    EXIT();
}
"""


def compare(name: str, folder: Path, reader: Path) -> list[int]:
    """Return the cycles of `kc`, of `kc --no-alias`, and of clang."""
    shutil.copytree(SAMPLES / "c", folder)
    source, main = folder / f"{name}.c", folder / "the-caller.c"
    main.write_text(_CALLER % (qemu.SYSTEM, CALLS[name]))
    caller = qemu.with_library(main)
    printed = set()

    def cycles(code: Path) -> int:
        program = qemu.link(code, caller)
        printed.add(qemu.tool(qemu.HEXAGON.qemu, program))
        packets = stalls.packets_of(reader, *qemu.called_code(program))
        return sum(stalls.cycles_of_calls(qemu.trace(program), packets))

    counts = []
    for flags in ((), ("--no-alias",)):
        run_kc("export", source, "--target", "hexagon", "-o", folder, *flags)
        counts.append(cycles(qemu.object_file(source.with_suffix(".s"))))
    counts.append(min(cycles(qemu.object_file(source, "-fwrapv", *flags)) for flags in BUILDS))
    if len(printed) > 1:
        sys.exit(f"the builds of {name} disagree")
    return counts


def main() -> None:
    if missing := qemu.missing_tools() + stalls.missing_tools():
        sys.exit(f"this benchmark needs {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as folder:
        reader = stalls.build_stage_reader(Path(folder))
        rows = {name: compare(name, Path(folder, name), reader) for name in sys.argv[1:] or CALLS}
    means = [statistics.geometric_mean(row[2] / row[column] for row in rows.values()) for column in (0, 1)]
    summary = ["clang's over `kc`'s, geometric mean", *(f"{mean:.2f}" for mean in means), ""]
    table(
        ["Function", "`kc`", "`kc --no-alias`", "clang"],
        [*([name, *row] for name, row in rows.items()), summary],
    )


if __name__ == "__main__":
    main()
