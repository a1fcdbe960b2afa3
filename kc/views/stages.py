"""The kernel as it stood after one of the compiler's passes, for `--emit`. These are for people to read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from backend.result import LoopReport
from kc.build import Build

Stage = Literal["lowered", "ir", "selected", "ddg", "schedule", "asm"]


def dump(built: Build, stage: Stage) -> str:
    """Return the kernel at one stage as text."""
    # Every compiling command imports this module for `Stage`, so the printers wait until they are needed.
    from backend.mir_printer import format_mir
    from lang.middle.printer import format_kernel

    compilation = built.compilation
    if stage in ("lowered", "ir"):
        return format_kernel(compilation.optimised if stage == "ir" else compilation.lowered)
    if stage == "selected":
        return format_mir(compilation.code)
    if stage == "asm":
        return built.assembly
    lines = []
    for result in compilation.generated.loops:
        lines.append(f"loop at line {result.loop.info.span.line}: MII {result.bounds.mii}, II {result.ii}")
        lines += _ddg(result) if stage == "ddg" else _schedule(result)
    return "\n".join(lines) or "no loops"


def _ddg(result: LoopReport) -> Iterator[str]:
    for number, node in enumerate(result.graph.nodes):
        yield f"  n{number}: {node.label}"
        for edge in result.graph.outgoing[number]:
            kind = edge.kind.value if edge.proven else f"assumed {edge.kind.value}"
            yield f"      -> n{edge.sink}  {kind}, delay {edge.delay}, distance {edge.distance}"


def _schedule(result: LoopReport) -> Iterator[str]:
    for slot in sorted(result.slots, key=lambda slot: slot.time):
        yield f"  cycle {slot.time:>3}, stage {slot.time // result.ii}:  {slot.text:<40}  {slot.label}"
