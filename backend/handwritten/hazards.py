"""Gives sequential code the empty bundles that a strict pipeline needs, so that its author need not.

On such a machine a wait never changes what a program computes. Every path is followed from every bundle while
that bundle has a result under way or a unit held, and a wait goes in wherever another comes too soon.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import evolve

from asm import unit_automaton
from asm.def_use import reads, writes
from asm.flow import successors, targets
from asm.program import Bundle, Program
from backend.vliw.ddg import output_delay
from isa.model import HazardPolicy, Machine, delay

_BEFORE, _AFTER = "before", "after"
_Gap = tuple[str, int]  # a side of a bundle, and its number


def insert_nops(program: Program) -> Program:
    """Return the program with an empty bundle wherever a strict pipeline would object."""
    machine, bundles = program.machine, program.bundles
    if machine.grid or machine.pipeline is not HazardPolicy.STRICT:
        return program
    following = successors(program)
    leads = [operand.lead for instruction in machine.instructions for operand in instruction.operands]
    lead = max([0, *leads])
    waits: Counter[_Gap] = Counter()
    settled = False
    while not settled:  # a wait can bring two results to one bus together
        settled = True
        for first in reversed(range(len(bundles))):  # a later wait may serve an earlier bundle too
            horizon = 1 + cycles_to_drain([bundles[first]]) + lead
            while gap := _find_hazard(program, following, waits, first, horizon):
                waits[gap] += 1
                settled = False
    spaced = (_pad(bundle, waits[_BEFORE, k], waits[_AFTER, k]) for k, bundle in enumerate(bundles))
    return evolve(program, bundles=tuple(bundle for group in spaced for bundle in group))


def cycles_to_drain(bundles: Sequence[Bundle]) -> int:
    """Return the cycles after these bundles until every result has landed and every unit is free."""
    waits = [0]
    for elapsed, bundle in enumerate(reversed(bundles), 1):
        for instruction in (operation.instruction for operation in bundle.operations):
            waits += (operand.latency - elapsed for operand in instruction.operands if operand.written)
            waits += (use.cycle + 1 - elapsed for uses in instruction.reservations for use in uses)
    return max(waits)


def _find_hazard(
    program: Program, following: list[list[int]], waits: Counter[_Gap], first: int, horizon: int
) -> _Gap | None:
    """Return where to hold back the nearest bundle that comes too soon after `first`, if one does."""
    machine, bundles = program.machine, program.bundles
    reached = [(first, 0, unit_automaton.issue(machine, unit_automaton.IDLE, bundles[first].operations))]
    for here, elapsed, held in reached:
        for there in following[here]:
            if there == len(bundles):
                continue
            taken = _branches_to(bundles[here], bundles[there])
            idle = waits[_BEFORE, there]
            if not taken:  # a branch jumps over the waits that follow it
                idle += waits[_AFTER, here]
            now = elapsed + 1 + idle
            if now >= horizon:
                continue
            state = _try_issue(machine, unit_automaton.advance(held, idle), bundles[there])
            earliest = max(_required_delays(program, bundles[first], bundles[there]), default=0)
            if state is None or now < earliest:
                return (_BEFORE, there) if taken else (_AFTER, here)
            if (there, now, state) not in reached:
                reached.append((there, now, state))
    return None


def _branches_to(bundle: Bundle, other: Bundle) -> bool:
    return any(label in other.labels for label in targets(bundle))


def _try_issue(machine: Machine, held: unit_automaton.State, bundle: Bundle) -> unit_automaton.State | None:
    """Return the units' state after a bundle, or None if one is still held.

    A bundle that no wait can help is an error.
    """
    unit_automaton.issue(machine, unit_automaton.IDLE, bundle.operations)
    return unit_automaton.try_issue(machine, held, bundle.operations)


def _required_delays(program: Program, earlier: Bundle, later: Bundle) -> Iterator[int]:
    """Yield the cycles that must lie between two bundles, so that reads and writes follow results."""
    machine = program.machine
    results = {cell: operand for op in earlier.operations for operand, cell in writes(machine, op)}
    for op in later.operations:
        if op.instruction.halts:
            yield from (
                made.latency - 1 for cell, made in results.items() if cell.register in program.result_words
            )
        yield from (delay(results[cell], read) for read, cell in reads(machine, op) if cell in results)
        for written, cell in writes(machine, op):
            if cell in results:
                yield output_delay(results[cell], written, machine)


def _pad(bundle: Bundle, before: int, after: int) -> list[Bundle]:
    """Return a bundle with empty ones around it. Labels and loop marks stay at the ends of the group."""
    empty = Bundle(span=bundle.span)
    group = [*[empty] * before, evolve(bundle, labels=(), starts=(), ends=()), *[empty] * after]
    group[0] = evolve(group[0], labels=bundle.labels, starts=bundle.starts)
    group[-1] = evolve(group[-1], ends=bundle.ends)
    return group
