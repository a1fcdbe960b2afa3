"""Gathers what the listing shows of each innermost loop."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from asm.printer import format_operation
from asm.program import Origin
from backend.result import LoopReport, ScheduledOp
from backend.vliw.ddg import label
from backend.vliw.lir import ScheduledInstr
from backend.vliw.loop_lowering import LoopDecision
from backend.vliw.packetizer import PackedCode
from backend.vliw.pipeliner import PipelinedLoop, Pipeliner
from backend.vliw.prolog_epilog import ModuloScheduleExpander
from isa.model import HazardPolicy, Machine


def report_loop(
    decision: LoopDecision, packed: PackedCode, pipeliner: Pipeliner, machine: Machine
) -> LoopReport:
    if decision.pipelined:
        return _overlapped(decision, decision.pipelined, machine)
    candidate = pipeliner.candidate_for(decision.body, expand=True)
    first, end = packed.labels[f"{decision.name}_loop"], packed.labels[f"{decision.name}_loop_end"]
    instrs = [
        evolve(scheduled, time=block.start + scheduled.time - first)
        for block in packed.blocks
        if first <= block.start < end
        for scheduled in block.instrs
    ]
    nodes = {
        temp: node
        for node, op in enumerate(candidate.body.operations)
        for temp in (op.access, *op.defines)
        if temp
    }
    keys = (
        scheduled.operation.access or next(iter(scheduled.operation.defines), None) for scheduled in instrs
    )
    slots = (
        _slot(scheduled, nodes.get(key) if key else None, machine)
        for scheduled, key in zip(instrs, keys, strict=True)
    )
    spills = sum(scheduled.operation.origin in (Origin.SPILL, Origin.RELOAD) for scheduled in instrs)
    notes = (
        [f"not pipelined: {decision.why_not}"]
        if decision.why_not and end - first > candidate.bounds.mii
        else []
    )
    # An interlock holds the next iteration back until its operands are there, however short the code is.
    waits = candidate.bounds.mii - (end - first) if machine.pipeline is HazardPolicy.INTERLOCKED else 0
    notes += (
        [f"the code is shorter than its II, by {waits}: the interlock makes it wait"] if waits > 0 else []
    )
    return LoopReport(
        decision.loop,
        candidate.graph,
        candidate.bounds,
        ii=end - first + max(0, waits),
        stages=1,
        registers=_registers(instrs),
        optimal=end - first <= candidate.bounds.mii and waits <= 0,
        slots=tuple(sorted(slots, key=lambda slot: slot.time)),
        method="list",
        pipelined=False,
        label=f"{decision.name}_loop",
        notes=(*notes, *([f"{spills} spills and reloads in each iteration"] if spills else [])),
    )


def _overlapped(decision: LoopDecision, found: PipelinedLoop, machine: Machine) -> LoopReport:
    candidate, schedule, unsplit = found.candidate, found.schedule, found.unsplit
    expander = ModuloScheduleExpander(found, decision.name, {}, 0, machine)
    slots = (_slot(expander.instantiate(node, 0), node, machine) for node in range(len(schedule.times)))
    changed = candidate.splits or unsplit.bounds.rec_mii != candidate.bounds.rec_mii
    names = ", ".join(f"`{temp.name}`" if temp.name else "a constant" for temp, _ in found.spilled)
    return LoopReport(
        decision.loop,
        candidate.graph,
        candidate.bounds,
        ii=schedule.ii,
        stages=schedule.stages,
        registers=found.colouring.count,
        optimal=found.outcome.optimal,
        slots=tuple(sorted(slots, key=lambda slot: slot.time)),
        method=found.outcome.scheduler,
        attempts=found.outcome.attempts,
        expansion=found.colouring.copies,
        unsplit=(unsplit.graph, unsplit.bounds) if changed else None,
        splits=candidate.splits,
        label=f"{decision.name}_kernel",
        notes=(f"loaded again in each iteration, to free registers: {names}",) if names else (),
    )


def _slot(scheduled: ScheduledInstr, node: int | None, machine: Machine) -> ScheduledOp:
    operation = scheduled.operation
    text = format_operation(machine, scheduled.allocated.assemble())
    units = tuple((use.unit, use.cycle) for use in scheduled.reservation)
    added = operation.copy and operation.origin is not Origin.SELECTED
    return ScheduledOp(scheduled.time, label(operation), text, operation.span, node, units, copy=added)


def _registers(instrs: Iterable[ScheduledInstr]) -> int:
    return len(
        {
            register
            for scheduled in instrs
            for register, _, _ in (*scheduled.allocated.reads, *scheduled.allocated.writes)
        }
    )
