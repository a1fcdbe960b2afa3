"""Which registers an assembly program reads and writes, and which are live after a loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from asm.flow import HardwareLoop, control_flow
from asm.program import Bundle, Operation, Program
from backend.vliw.lir import lanes
from isa.meaning import Branch, Halt, SkipLoop
from isa.model import Label, Operand, Register, RegisterKind


def registers(operation: Operation) -> Iterator[tuple[Operand, list[Register]]]:
    for operand, value in zip(operation.instruction.operands, operation.values, strict=True):
        if isinstance(operand.kind, RegisterKind) and isinstance(value, Register):
            yield operand, lanes(value, operand.kind.lanes)


def reads(*operations: Operation) -> set[Register]:
    return {r for op in operations for operand, held in registers(op) if operand.read for r in held}


def writes(*operations: Operation) -> set[Register]:
    return {r for op in operations for operand, held in registers(op) if operand.written for r in held}


def targets(bundle: Bundle) -> Iterator[str]:
    """The labels that the bundle may branch to."""
    for operation in bundle.operations:
        for effect in operation.instruction.effects:
            if isinstance(effect, Branch | SkipLoop) and isinstance(label := operation[effect.label], Label):
                yield label.name


def successors(program: Program) -> list[list[int]]:
    """For each bundle, those that may run next."""
    bundles, flow = program.bundles, control_flow(program)
    following = [[k + 1, *(flow.labels[label] for label in targets(b))] for k, b in enumerate(bundles)]
    for extent in {extent for around in flow.around for extent in around}:
        following[extent.last].append(extent.first)
        if program.machine.loops.skips_empty:
            following[extent.first - 1].append(extent.last + 1)
    for k, bundle in enumerate(bundles):
        effects = [effect for op in bundle.operations for effect in op.instruction.effects]
        if Halt() in effects:
            following[k] = []
        elif any(isinstance(effect, Branch) and not effect.guard for effect in effects):
            following[k] = [flow.labels[label] for label in targets(bundle)]
    return following


def live_after(program: Program, loop: HardwareLoop) -> set[Register]:
    """The registers that may be read, once the loop has ended, before they are written."""
    bundles, flow, following = program.bundles, control_flow(program), successors(program)
    used = [reads(*bundle.operations) | _handed_back(program, bundle) for bundle in bundles]
    killed = [_always_written(bundle) for bundle in bundles]
    live: list[set[Register]] = [set() for _ in range(len(bundles) + 1)]
    changed = True
    while changed:
        changed = False
        for k in reversed(range(len(bundles))):
            now = used[k] | ({r for after in following[k] for r in live[after]} - killed[k])
            changed, live[k] = changed or now != live[k], now
    again = [outer.first for outer in flow.around[loop.last][:-1] if outer.last == loop.last]
    return {register for position in (loop.last + 1, *again) for register in live[position]}


def exposed(bundles: Sequence[Bundle]) -> set[Register]:
    """The registers whose earlier contents straight-line code may read, or may leave in place."""
    needed: set[Register] = set()
    for bundle in reversed(bundles):
        needed = (needed | writes(*bundle.operations)) - _always_written(bundle) | reads(*bundle.operations)
    return needed


def _always_written(bundle: Bundle) -> set[Register]:
    operands = (pair for operation in bundle.operations for pair in registers(operation))
    return {r for operand, held in operands if operand.written and not operand.conditional for r in held}


def _handed_back(program: Program, bundle: Bundle) -> set[Register]:
    if not any(isinstance(effect, Halt) for op in bundle.operations for effect in op.instruction.effects):
        return set()
    result = [program.result] if isinstance(program.result, Register) else []
    return {*result, *program.machine.convention.preserved}
