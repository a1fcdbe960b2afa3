"""Gathers what the listing shows of each innermost loop."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from asm.printer import format_operation
from backend.result import LoopResult, Slot
from backend.vliw.ddg import label
from backend.vliw.lir import Issue
from backend.vliw.loop_lowering import Decision
from backend.vliw.packetizer import Packed
from backend.vliw.pipeliner import Pipelined, Pipeliner
from backend.vliw.prolog_epilog import Layout
from isa.model import Machine, Pipeline


def evidence(decision: Decision, packed: Packed, pipeliner: Pipeliner, machine: Machine) -> LoopResult:
    if decision.pipelined:
        return _overlapped(decision, decision.pipelined, machine)
    form = pipeliner.form(decision.body, expand=True)
    first, end = packed.labels[f"{decision.name}_loop"], packed.labels[f"{decision.name}_loop_end"]
    issues = [
        evolve(issue, time=stretch.start + issue.time - first)
        for stretch in packed.stretches
        if first <= stretch.start < end
        for issue in stretch.issues
    ]
    nodes = {
        temp: node
        for node, op in enumerate(form.body.operations)
        for temp in (op.access, *op.defines)
        if temp
    }
    keys = (
        issue.bound.operation.access or next(iter(issue.bound.operation.defines), None) for issue in issues
    )
    slots = (
        _slot(issue, nodes.get(key) if key else None, machine)
        for issue, key in zip(issues, keys, strict=True)
    )
    spills = sum(issue.bound.operation.note in ("spill", "reload") for issue in issues)
    notes = (
        [f"not pipelined: {decision.why_not}"] if decision.why_not and end - first > form.bounds.mii else []
    )
    # An interlock holds the next iteration back until its operands are there, however short the code is.
    waits = form.bounds.mii - (end - first) if machine.pipeline is Pipeline.INTERLOCKED else 0
    notes += (
        [f"the code is shorter than its II, by {waits}: the interlock makes it wait"] if waits > 0 else []
    )
    return LoopResult(
        decision.loop,
        form.graph,
        form.bounds,
        ii=end - first + max(0, waits),
        stages=1,
        registers=_registers(issues),
        optimal=end - first <= form.bounds.mii and waits <= 0,
        slots=tuple(sorted(slots, key=lambda slot: slot.time)),
        method="list",
        pipelined=False,
        label=f"{decision.name}_loop",
        notes=(*notes, *([f"{spills} spills and reloads in each iteration"] if spills else [])),
    )


def _overlapped(decision: Decision, found: Pipelined, machine: Machine) -> LoopResult:
    form, schedule, unsplit = found.form, found.schedule, found.unsplit
    layout = Layout(found, decision.name, {}, 0, machine)
    slots = (_slot(layout.issue(node, 0), node, machine) for node in range(len(schedule.times)))
    changed = form.splits or unsplit.bounds.rec_mii != form.bounds.rec_mii
    names = ", ".join(f"`{temp.name}`" if temp.name else "a constant" for temp, _ in found.spilled)
    return LoopResult(
        decision.loop,
        form.graph,
        form.bounds,
        ii=schedule.ii,
        stages=schedule.stages,
        registers=found.colouring.count,
        optimal=found.outcome.optimal,
        slots=tuple(sorted(slots, key=lambda slot: slot.time)),
        method=found.outcome.scheduler,
        attempts=found.outcome.attempts,
        expansion=found.colouring.copies,
        unsplit=(unsplit.graph, unsplit.bounds) if changed else None,
        splits=form.splits,
        label=f"{decision.name}_kernel",
        notes=(f"loaded again in each iteration, to free registers: {names}",) if names else (),
    )


def _slot(issue: Issue, node: int | None, machine: Machine) -> Slot:
    operation = issue.bound.operation
    text = format_operation(machine, issue.bound.assembled())
    units = tuple((use.unit, use.cycle) for use in issue.reservation)
    added = operation.copy and bool(operation.note)
    return Slot(issue.time, label(operation), text, operation.span, node, units, copy=added)


def _registers(issues: Iterable[Issue]) -> int:
    return len({register for issue in issues for register, _, _ in (*issue.bound.reads, *issue.bound.writes)})
