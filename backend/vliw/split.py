"""Recurrence splitting: spends idle slots to shorten the cycles that set RecMII.

Without rotating registers a value must be read before the next iteration overwrites it, and that
anti-dependence closes a cycle. A copy for the late readers gives the cycle one more iteration to complete in.
Two relatives are taking a fused accumulation apart and cloning an induction. The pass finds the critical
cycle, tries each remedy on it, keeps the best, and stops at ResMII. It never returns a body with a higher
MII.
"""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

from attrs import evolve, frozen

from backend.code import Carried
from backend.result import Split
from backend.schedule.bounds import Bounds, bounds
from backend.schedule.graph import Edge, Graph, Kind
from backend.select import Toolbox
from backend.vliw.body import Body, Read, copied, redirected
from backend.vliw.ddg import dependence_graph
from backend.vliw.flags import is_flag
from backend.vliw.form import fresh, substituted
from backend.vliw.sharing import legalised, overwrites
from isa.model import Machine

BUDGET = 12_000  # operations in all the graphs that one loop may have rebuilt


@frozen(eq=False)
class Form:
    """A legal body with its graph, and the splits that led to it."""

    body: Body
    expand: bool  # whether a value may have a register for each iteration in flight
    graph: Graph
    bounds: Bounds
    splits: tuple[Split, ...] = ()

    @property
    def ratio(self) -> Fraction:
        return self.bounds.cycle.ratio if self.bounds.cycle else Fraction(0)


def form_of(body: Body, expand: bool, machine: Machine, toolbox: Toolbox) -> Form:
    body = legalised(body, expand, toolbox)
    graph = dependence_graph(body, expand, machine)
    return Form(body, expand, graph, bounds(graph))


def split_recurrences(form: Form, machine: Machine, toolbox: Toolbox) -> Form:
    best, budget = form, BUDGET
    while form.bounds.rec_mii > form.bounds.res_mii and budget > 0:
        options = []
        for what, body in _remedies(form, machine, toolbox):
            option = form_of(body, form.expand, machine, toolbox)
            budget -= len(body.operations)
            # An equal ratio is progress too, since an unrolled loop has many cycles alike.
            if option.ratio <= form.ratio and option.bounds.res_mii < best.bounds.mii:
                split = Split(what, form.bounds.rec_mii, option.bounds.rec_mii)
                options.append(evolve(option, splits=(*form.splits, split)))
        if not options:
            break
        form = min(options, key=lambda option: (option.bounds.mii, option.ratio, len(option.graph.nodes)))
        if form.bounds.mii < best.bounds.mii:
            best = form
    return best


def _remedies(form: Form, machine: Machine, toolbox: Toolbox) -> Iterator[tuple[str, Body]]:
    assert form.bounds.cycle
    body, edges = form.body, form.bounds.cycle.edges
    reuses = [edge for edge in edges if edge.kind in (Kind.ANTI, Kind.OUTPUT)]
    for edge in reuses:
        yield from _renamed(form, edge, machine)
        if edge.kind is Kind.ANTI and (reads := _late_reads(form, edge.source, edge, machine)):
            yield from _cloned(body, reads)
            yield _copied(form, reads, edge, toolbox)
    # The value that an operation overwrites may reach it by an edge beside the cycle.
    for edge in (beside for on_cycle in edges for beside in form.graph.incoming[on_cycle.sink]):
        if edge.kind is Kind.TRUE and reuses:
            reads = _late_reads(form, edge.sink, edge, machine)
            if any(read.tied and read.node == edge.sink for read in reads):
                yield _copied(form, reads, reuses[0], toolbox)
    for edge in edges:
        if edge.kind is Kind.TRUE and body.operations[edge.sink].apart:
            yield f"took `{form.graph.nodes[edge.sink].label}` apart", _taken_apart(body, edge.sink)


def _late_reads(form: Form, node: int, edge: Edge, machine: Machine) -> list[Read]:
    """The reads of the edge's value by `node`, and by whatever can start no earlier."""
    reads = next(reads for temp, reads in form.body.readers.items() if temp is edge.value)
    own = next(read for read in reads if read.node == node)
    if is_flag(own.temp, machine):
        return []
    start = [0] * len(form.graph.nodes)
    for sink in form.graph.order:
        flows = (e for e in form.graph.incoming[sink] if not e.distance and e.kind is not Kind.ANTI)
        start[sink] = max((start[e.source] + e.delay for e in flows), default=0)
    return [
        read
        for read in reads
        if read.name is own.name
        and start[read.node] >= start[node]
        and (read.node == node or not (read.tied and read.distance))
    ]


def _copied(form: Form, reads: list[Read], edge: Edge, toolbox: Toolbox) -> tuple[str, Body]:
    nodes = form.graph.nodes
    name = reads[0].name.name or edge.label or nodes[form.body.writer[reads[0].temp]].label
    note = f"splits the {edge.kind.value} edge {nodes[edge.source].label} -> {nodes[edge.sink].label}"
    return f"copied `{name}`, which {note}", copied(form.body, [reads], toolbox, note)


def _renamed(form: Form, edge: Edge, machine: Machine) -> Iterator[tuple[str, Body]]:
    """Two unrelated values that merely have the same home need no copy."""
    body = form.body
    for temp, (new, _) in overwrites(body, form.expand).items():
        if temp is edge.value and new in body.homes and not is_flag(temp, machine):
            chain = body.evicted(new)
            if temp in chain.homes and not any(read.tied for read in body.readers[temp]):
                yield f"gave the second value in `{edge.label}` a register of its own", chain


def _cloned(body: Body, reads: list[Read]) -> Iterator[tuple[str, Body]]:
    """A second induction serves late readers however late they are, where a copy buys one iteration."""
    operation = body.operations[body.writer[reads[0].temp]]
    varying = [temp for temp in operation.uses if temp not in body.invariants]
    if operation.access or len(operation.defines) != 1 or len(varying) != 1:
        return
    variable = body.variables.get(varying[0])
    reads = [read for read in reads if body.operations[read.node] is not operation]
    if not reads or not variable or variable.next is not reads[0].temp:
        return
    names = {variable.value: fresh(variable.value), variable.next: fresh(variable.next)}
    if reads[0].name in names:
        clone = evolve(substituted(operation, names), note="a clone for late readers")
        body = redirected(body, [(reads, [clone], names[reads[0].name])])
        twin = Carried(names[variable.value], variable.init, names[variable.next], None)
        yield f"cloned the induction `{variable.value.name}`", evolve(body, carried=(*body.carried, twin))


def _taken_apart(body: Body, node: int) -> Body:
    whole = body.operations[node]
    parts = (evolve(part, note=f"part of a {whole.instruction.mnemonic}") for part in whole.apart)
    return evolve(body, operations=(*body.operations[:node], *parts, *body.operations[node + 1 :]))
