"""A simulated bundle as lines of a trace: when it ran, what it holds, and which registers changed."""

from __future__ import annotations

from asm.printer import format_placed, in_printed_order
from asm.program import Program
from asm.simulator.run import TraceStep


def format_trace_step(program: Program, step: TraceStep) -> str:
    """Return a line for each operation of the bundle, and one for the registers that changed."""
    machine, bundle = program.machine, program.bundles[step.bundle]
    core = f"  core {step.core}" if program.cores > 1 else ""
    place = f"line {bundle.span.line}" if bundle.span else f"bundle {step.bundle}"
    texts = [format_placed(machine, operation) for operation in in_printed_order(machine, bundle)]
    changes = [f"{name}={'?' if value is None else value}" for name, value in step.changes.items()]
    lines = texts or [machine.style.nop]
    if changes:
        lines.append(f"  -> {' '.join(changes)}")
    margin = f"{step.cycle:>6}{core}  {place:<11} "
    return margin + f"\n{' ' * len(margin)}".join(lines)
