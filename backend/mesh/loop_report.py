"""What the listing and the report say about each innermost loop."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from asm.printer import format_operation
from backend.mesh.loop_body import MeshLoopBody
from backend.mesh.mapping.bounds import dependence_graph
from backend.mesh.mapping.model import METHOD, MappingResult
from backend.mesh.prolog_epilog import MappedLoop
from backend.mesh.stalls import stalls
from backend.mesh.target import MeshTarget
from backend.mesh.timeline import PlacedInstr, Timeline
from backend.result import LoopReport, ScheduledOp
from backend.schedule.bounds import compute_bounds
from backend.schedule.graph import DependenceGraph
from isa.model import Register


def pipelined(pipeline: MappedLoop, overlapped: bool) -> LoopReport:
    body, outcome = pipeline.body, pipeline.outcome
    graph = _graph(body)
    plain = compute_bounds(graph)
    stronger = outcome.bounds.lower_bound > plain.mii
    return LoopReport(
        body.loop,
        graph,
        plain,
        pipeline.ii,
        pipeline.stages,
        len(pipeline.registers),
        outcome.optimal,
        _slots(pipeline.hardware, body, pipeline.issues),
        METHOD,
        outcome.attempts,
        pipelined=overlapped,
        stalls=pipeline.stalls,
        bound_note=outcome.bounds.cause if stronger else None,
        lower_bound=outcome.bounds.lower_bound if stronger else 0,
        notes=(outcome.note,) if outcome.note else (),
    )


def sequential(body: MeshLoopBody, timeline: Timeline, outcome: MappingResult | None) -> LoopReport:
    """`outcome` is the mapper's, if it was asked."""
    graph = _graph(body)
    fallback = body.obstacle if body.operations else None
    if outcome:
        cause = outcome.attempts[-1].reason if outcome.attempts else outcome.bounds.cause
        fallback = f"no mapping was found: {cause}"
    registers = {
        (i.pe, value) for i in timeline.issues for value in i.values.values() if isinstance(value, Register)
    }
    return LoopReport(
        body.loop,
        graph,
        compute_bounds(graph),
        max(1, timeline.end),
        1,
        len(registers),
        False,
        _slots(timeline.hardware, body, timeline.issues),
        "list scheduling",
        outcome.attempts if outcome else (),
        pipelined=False,
        stalls=stalls(
            timeline.hardware.machine, ((issue.time, issue.operation) for issue in timeline.issues)
        ),
        fallback=fallback,
    )


def _graph(body: MeshLoopBody) -> DependenceGraph:
    """The mapper's graph, with the source's names and what is known of each memory edge."""
    graph = dependence_graph(body.problem)
    arrays, routed = body.arrays, len(body.routed)
    assumed = {(edge.source, edge.sink, edge.distance) for edge in body.loop.block.memory if not edge.proven}
    edges = [
        evolve(edge, label=body.operations[node].reads[name][0].name)
        for edge, (node, name) in zip(graph.edges, body.routed, strict=False)
    ]
    for edge in graph.edges[routed:]:
        array = arrays[edge.source]
        ends = body.operations[edge.source].access, body.operations[edge.sink].access
        edges.append(
            evolve(edge, label=array.name if array else "", proven=(*ends, edge.distance) not in assumed)
        )
    return evolve(graph, edges=tuple(edges))


def _slots(
    hardware: MeshTarget, body: MeshLoopBody, issues: Sequence[PlacedInstr]
) -> tuple[ScheduledOp, ...]:
    nodes = {operation: n for n, operation in enumerate(body.operations)}

    def slot(issue: PlacedInstr) -> ScheduledOp:
        instruction, node = issue.operation.instruction, nodes.get(issue.operation)
        return ScheduledOp(
            issue.time,
            issue.note or instruction.mnemonic if node is None else body.problem.nodes[node].name,
            format_operation(hardware.machine, issue.assembled(hardware)),
            issue.operation.span,
            node,
            pe=hardware.position(issue.pe),
            sources=tuple(hardware.position(pe) for pe in dict.fromkeys(issue.sources) if pe != issue.pe),
            bank=hardware.fabric.bank_of[issue.pe] if instruction.loads or instruction.stores else None,
            copy=node is None,
        )

    return tuple(map(slot, issues))
