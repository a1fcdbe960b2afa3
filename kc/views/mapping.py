"""The listing for a bare data-flow graph on a mesh: verdict, bounds, each cycle's grid, and the slots."""

from __future__ import annotations

from collections import defaultdict

from backend.mesh.mapping.bounds import dependence_graph
from backend.mesh.mapping.model import METHOD, Mapping, MappingProblem, MappingResult, OperandSource
from backend.result import ScheduledOp
from isa.model import Machine
from kc.views.grid import render_grids
from kc.views.pressure import render_attempts, render_pressure
from kc.views.recurrence import render_cycle
from kc.views.text import Lines, banner, columns, count, fact, heading
from kc.views.verdict import render_bounds, render_graph_verdict


def render_mapping(
    name: str, problem: MappingProblem, outcome: MappingResult, machine: Machine, proviso: str | None = None
) -> Lines:
    """Yield all that `kc map` prints."""
    mapping, bounds = outcome.mapping, outcome.bounds
    least = bounds.lower_bound
    assert mapping
    graph = dependence_graph(problem)
    ii = mapping.ii
    yield from banner(f"{name} on {machine.name}: {count(len(problem.nodes), 'operation')}")
    yield from render_graph_verdict(ii, least, outcome.optimal, proviso)
    yield from render_bounds(bounds, least, bounds.cause)
    copies = count(mapping.copies, "routing copy", "routing copies")
    slots = ii * problem.fabric.size
    yield from fact(
        "mapping", f"{count(mapping.stages, 'stage')}, {copies}, {len(mapping.slots)} of {slots} slots"
    )
    if bounds.cycle:
        yield from render_cycle("Critical recurrence", graph, bounds.cycle, bounds.rec_mii)
    yield from render_pressure(bounds, ii)
    yield from render_attempts(outcome.attempts, ii, METHOD)
    operands = _operands(problem, mapping)
    yield from render_grids(_scheduled_ops(problem, mapping, operands), ii, machine)
    yield from heading("One iteration", "an operand is a PE's output register, or a private register")
    yield from columns(
        ("cycle", "PE", "value", "kept in", "operands"), _rows(problem, mapping, operands), (0,)
    )


def _operands(problem: MappingProblem, mapping: Mapping) -> dict[int, list[OperandSource]]:
    """Return where each slot finds its operands, by the slot's number."""
    operands = defaultdict(list, {k: [slot.copy_of] for k, slot in enumerate(mapping.slots) if slot.copy_of})
    for edge, read in zip(problem.edges, mapping.reads, strict=True):
        operands[edge.sink].append(read)
    return operands


def _scheduled_ops(
    problem: MappingProblem, mapping: Mapping, operands: dict[int, list[OperandSource]]
) -> list[ScheduledOp]:
    """Return the mapping's slots in the form that the picture of the grid takes."""
    fabric = problem.fabric
    drawn = []
    for number, slot in enumerate(mapping.slots):
        node = problem.nodes[slot.value]
        copy = slot.copy_of is not None
        sources = sorted({mapping.slots[read.slot].pe for read in operands[number]} - {slot.pe})
        bank = fabric.bank_of[slot.pe] if (node.reads or node.writes) and not copy else None
        pe = fabric.position(slot.pe)
        near = tuple(map(fabric.position, sources))
        drawn.append(ScheduledOp(slot.time, node.name, "", pe=pe, sources=near, bank=bank, copy=copy))
    return drawn


def _rows(
    problem: MappingProblem, mapping: Mapping, operands: dict[int, list[OperandSource]]
) -> list[tuple[str, ...]]:
    def place(pe: int, register: int | None = None) -> str:
        return "{},{}".format(*problem.fabric.position(pe)) if register is None else f"r{register}"

    rows: list[tuple[str, ...]] = []
    for number, slot in sorted(enumerate(mapping.slots), key=lambda pair: (pair[1].time, pair[1].pe)):
        name = problem.nodes[slot.value].name
        writers = [(mapping.slots[read.slot], read.register) for read in operands[number]]
        read = "  ".join(f"{problem.nodes[w.value].name} from {place(w.pe, r)}" for w, r in writers)
        kept = "" if slot.register is None else place(slot.pe, slot.register)
        rows.append((str(slot.time), place(slot.pe), f"({name})" if slot.copy_of else name, kept, read))
    return rows
