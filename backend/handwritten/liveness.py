"""Finds which registers of an assembly program are live after a loop, by backward dataflow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain

from asm import def_use
from asm.flow import HardwareLoop, control_flow, successors
from asm.program import Bundle, Operation, Program
from isa.model import Machine, Operand, Register


def operand_registers(machine: Machine, operation: Operation, operand: Operand) -> list[Register]:
    """Return the registers that one operand names: none, one, or a pair or a quad."""
    cells = def_use.cells_of(machine, operation.pe, operand, operation[operand.name])
    return [cell.register for cell in cells if cell.register]


def registers_read(machine: Machine, operations: Iterable[Operation]) -> set[Register]:
    """Return the registers that any of the operations reads."""
    return _registers(chain.from_iterable(def_use.reads(machine, op) for op in operations))


def registers_written(machine: Machine, operations: Iterable[Operation]) -> set[Register]:
    """Return the registers that any of the operations may write."""
    return _registers(chain.from_iterable(def_use.writes(machine, op) for op in operations))


def operations_in(bundles: Iterable[Bundle]) -> list[Operation]:
    return [operation for bundle in bundles for operation in bundle.operations]


def live_after(program: Program, loop: HardwareLoop) -> set[Register]:
    """Return the registers that may be read, once the loop has ended, before they are written."""
    bundles = program.bundles
    flow = control_flow(program)
    following = successors(program)
    used = [
        registers_read(program.machine, bundle.operations) | _live_at_halt(program, bundle)
        for bundle in bundles
    ]
    killed = [_killed(program.machine, bundle) for bundle in bundles]
    live: list[set[Register]] = [set() for _ in range(len(bundles) + 1)]
    changed = True
    while changed:
        changed = False
        for k in reversed(range(len(bundles))):
            now = used[k] | ({r for after in following[k] for r in live[after]} - killed[k])
            if now != live[k]:
                live[k] = now
                changed = True
    # An outer loop that ends in the same bundle may go round again.
    again = [outer.first for outer in flow.around[loop.last][:-1] if outer.last == loop.last]
    return {register for position in (loop.last + 1, *again) for register in live[position]}


def upward_exposed(machine: Machine, bundles: Sequence[Bundle]) -> set[Register]:
    """Return the registers whose earlier contents straight-line code may read, or may leave in place."""
    needed: set[Register] = set()
    for bundle in reversed(bundles):
        needed |= registers_written(machine, bundle.operations)
        needed -= _killed(machine, bundle)
        needed |= registers_read(machine, bundle.operations)
    return needed


def _registers(accesses: Iterable[tuple[Operand, def_use.Cell]]) -> set[Register]:
    return {cell.register for _, cell in accesses if cell.register}


def _killed(machine: Machine, bundle: Bundle) -> set[Register]:
    """Return the registers that a bundle writes whatever its guards say."""
    written = chain.from_iterable(def_use.writes(machine, op) for op in bundle.operations)
    return _registers((operand, cell) for operand, cell in written if not operand.conditional)


def _live_at_halt(program: Program, bundle: Bundle) -> set[Register]:
    """Return the registers that the caller reads, if this bundle halts."""
    if not any(op.instruction.halts for op in bundle.operations):
        return set()
    result = [word for word in program.result_words if isinstance(word, Register)]
    return {*result, *program.machine.convention.preserved}
