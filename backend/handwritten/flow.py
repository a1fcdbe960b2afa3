"""Control and data flow of an assembly program: its hardware loops, and which registers are live where."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import frozen

from asm.program import Bundle, Operation, Program
from backend.vliw.form import lanes
from isa.meaning import Branch, Halt, SkipLoop
from isa.model import Label, Operand, Register, RegisterKind


@frozen
class Extent:
    """A hardware loop, by the positions of its first and last bundles."""

    level: int
    first: int
    last: int


def hardware_loops(bundles: Sequence[Bundle]) -> Iterator[Extent]:
    """Inner loops come before those around them."""
    began: dict[int, int] = {}
    for position, bundle in enumerate(bundles):
        began.update(dict.fromkeys(bundle.starts, position))
        yield from (Extent(level, began[level], position) for level in bundle.ends)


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


def live_after(program: Program, loop: Extent) -> set[Register]:
    """The registers that may be read, once the loop has ended, before they are written."""
    bundles = program.bundles
    position = {label: k for k, bundle in enumerate(bundles) for label in bundle.labels}
    following = [[k + 1, *(position[label] for label in targets(b))] for k, b in enumerate(bundles)]
    for extent in hardware_loops(bundles):
        following[extent.last].append(extent.first)
        following[extent.first - 1 if extent.first else -1].append(extent.last + 1)  # a count of zero
    used = [reads(*bundle.operations) | _handed_back(program, bundle) for bundle in bundles]
    killed = [_always_written(bundle) for bundle in bundles]
    live: list[set[Register]] = [set() for _ in range(len(bundles) + 1)]
    changed = True
    while changed:
        changed = False
        for k in reversed(range(len(bundles))):
            now = used[k] | (set().union(*(live[after] for after in following[k])) - killed[k])
            changed, live[k] = changed or now != live[k], now
    return live[loop.last + 1]


def _always_written(bundle: Bundle) -> set[Register]:
    operands = (pair for operation in bundle.operations for pair in registers(operation))
    return {r for operand, held in operands if operand.written and not operand.conditional for r in held}


def _handed_back(program: Program, bundle: Bundle) -> set[Register]:
    if not any(isinstance(effect, Halt) for op in bundle.operations for effect in op.instruction.effects):
        return set()
    result = [program.result] if isinstance(program.result, Register) else []
    return {*result, *program.machine.convention.preserved}
