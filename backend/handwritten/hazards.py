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
from asm.program import Bundle, Program
from backend.handwritten.liveness import successors, targets
from isa.meaning import Halt
from isa.model import HazardPolicy, Machine, delay
from lang.diagnostics import Diagnostic

_BEFORE, _AFTER = "before", "after"
_Gap = tuple[str, int]  # a side of a bundle, and its number


def insert_nops(program: Program) -> Program:
    machine, bundles = program.machine, program.bundles
    if machine.grid or machine.pipeline is not HazardPolicy.STRICT:
        return program
    following = successors(program)
    lead = max([0, *(operand.lead for form in machine.instructions for operand in form.operands)])
    waits: Counter[_Gap] = Counter()
    settled = False
    while not settled:  # a wait can bring two results to one bus together
        settled = True
        for first in reversed(range(len(bundles))):  # a later wait may serve an earlier bundle too
            horizon = 1 + under_way([bundles[first]]) + lead
            while gap := _short_gap(program, following, waits, first, horizon):
                waits[gap] += 1
                settled = False
    spaced = (_spaced(bundle, waits[_BEFORE, k], waits[_AFTER, k]) for k, bundle in enumerate(bundles))
    return evolve(program, bundles=tuple(bundle for group in spaced for bundle in group))


def under_way(bundles: Sequence[Bundle]) -> int:
    """The cycles after these bundles until every result has landed and every unit is free."""
    waits = [0]
    for elapsed, bundle in enumerate(reversed(bundles), 1):
        for instruction in (operation.instruction for operation in bundle.operations):
            waits += (operand.latency - elapsed for operand in instruction.operands if operand.written)
            waits += (use.cycle + 1 - elapsed for uses in instruction.reservations for use in uses)
    return max(waits)


def _short_gap(
    program: Program, following: list[list[int]], waits: Counter[_Gap], first: int, horizon: int
) -> _Gap | None:
    """Where the nearest bundle that comes too soon after `first` can be held back."""
    machine, bundles = program.machine, program.bundles
    reached = [(first, 0, unit_automaton.issued(machine, unit_automaton.IDLE, bundles[first].operations))]
    for here, elapsed, held in reached:
        for there in (k for k in following[here] if k < len(bundles)):
            idle = waits[_AFTER, here] * (not _branches_to(bundles[here], bundles[there]))
            idle += waits[_BEFORE, there]
            if (now := elapsed + 1 + idle) >= horizon:
                continue
            state = _issued(machine, unit_automaton.advanced(held, idle), bundles[there])
            if state is None or now < max(_delays(program, bundles[first], bundles[there]), default=0):
                return (_BEFORE, there) if _branches_to(bundles[here], bundles[there]) else (_AFTER, here)
            if (there, now, state) not in reached:
                reached.append((there, now, state))
    return None


def _branches_to(bundle: Bundle, other: Bundle) -> bool:
    return any(label in other.labels for label in targets(bundle))


def _issued(machine: Machine, held: unit_automaton.State, bundle: Bundle) -> unit_automaton.State | None:
    """None if a unit is still held. A bundle that no wait can help is an error."""
    unit_automaton.issued(machine, unit_automaton.IDLE, bundle.operations)
    try:
        return unit_automaton.issued(machine, held, bundle.operations)
    except Diagnostic:
        return None


def _delays(program: Program, earlier: Bundle, later: Bundle) -> Iterator[int]:
    """The cycles that must lie between the two: a read follows a result, and no result overtakes another."""
    machine = program.machine
    results = {cell: operand for op in earlier.operations for operand, cell in writes(machine, op)}
    for op in later.operations:
        if any(isinstance(effect, Halt) for effect in op.instruction.effects):
            yield from (made.latency - 1 for cell, made in results.items() if cell.register == program.result)
        yield from (delay(results[cell], read) for read, cell in reads(machine, op) if cell in results)
        again = (pair for pair in writes(machine, op) if pair[1] in results)
        yield from (results[cell].latency - written.latency + 1 for written, cell in again)


def _spaced(bundle: Bundle, before: int, after: int) -> list[Bundle]:
    """Labels and the marks of loops stay at the ends of the group."""
    empty = Bundle(span=bundle.span)
    group = [*[empty] * before, evolve(bundle, labels=(), starts=(), ends=()), *[empty] * after]
    group[0] = evolve(group[0], labels=bundle.labels, starts=bundle.starts)
    group[-1] = evolve(group[-1], ends=bundle.ends)
    return group
