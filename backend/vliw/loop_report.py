"""Gathers what the listing shows of each innermost loop."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from asm.printer import format_operation
from asm.program import Origin
from backend.result import LoopReport, ScheduledOp
from backend.vliw.ddg import label
from backend.vliw.lir import ScheduledInstr
from backend.vliw.loop_lowering import Decision
from backend.vliw.packetizer import Packed
from backend.vliw.pipeliner import Pipelined, Pipeliner
from backend.vliw.prolog_epilog import ModuloScheduleExpander
from isa.model import HazardPolicy, Machine


def report_loop(decision: Decision, packed: Packed, pipeliner: Pipeliner, machine: Machine) -> LoopReport:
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
    spills = sum(issue.bound.operation.origin in (Origin.SPILL, Origin.RELOAD) for issue in issues)
    notes = (
        [f"not pipelined: {decision.why_not}"] if decision.why_not and end - first > form.bounds.mii else []
    )
    # An interlock holds the next iteration back until its operands are there, however short the code is.
    waits = form.bounds.mii - (end - first) if machine.pipeline is HazardPolicy.INTERLOCKED else 0
    notes += (
        [f"the code is shorter than its II, by {waits}: the interlock makes it wait"] if waits > 0 else []
    )
    return LoopReport(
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


def _overlapped(decision: Decision, found: Pipelined, machine: Machine) -> LoopReport:
    form, schedule, unsplit = found.form, found.schedule, found.unsplit
    layout = ModuloScheduleExpander(found, decision.name, {}, 0, machine)
    slots = (_slot(layout.issue(node, 0), node, machine) for node in range(len(schedule.times)))
    changed = form.splits or unsplit.bounds.rec_mii != form.bounds.rec_mii
    names = ", ".join(f"`{temp.name}`" if temp.name else "a constant" for temp, _ in found.spilled)
    return LoopReport(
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


def _slot(issue: ScheduledInstr, node: int | None, machine: Machine) -> ScheduledOp:
    operation = issue.bound.operation
    text = format_operation(machine, issue.bound.assembled())
    units = tuple((use.unit, use.cycle) for use in issue.reservation)
    added = operation.copy and operation.origin is not Origin.SELECTED
    return ScheduledOp(issue.time, label(operation), text, operation.span, node, units, copy=added)


def _registers(issues: Iterable[ScheduledInstr]) -> int:
    return len({register for issue in issues for register, _, _ in (*issue.bound.reads, *issue.bound.writes)})
