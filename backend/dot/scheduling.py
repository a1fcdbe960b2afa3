"""A dependence graph from DOT: `graph [units="mem:2"]`, `node [unit=mem]`, `edge [delay=1, distance=0]`.

What the file leaves out comes from a machine, if there is one. Whatever this accepts has a schedule at
some II.
"""

from __future__ import annotations

import re

from attrs import evolve, frozen

from backend.dot.dataflow import PLAIN, DataFlowGraph, Overrides, Remarks, format_count, read_dataflow
from backend.dot.dialects import Dependence
from backend.dot.instructions import latency, least_delay, select_instructions
from backend.dot.mapping import place_operations
from backend.dot.syntax import MAX_NODES, MAX_NUMBER, Dot, DotEdge, DotNode, read_dot, text_of, whole_number
from backend.mesh.mapping.bounds import dependence_graph
from backend.schedule.bounds import critical_cycle
from backend.schedule.graph import DependenceGraph, Edge, Node
from backend.schedule.list_scheduler import find_unplaceable
from isa.model import Machine, Reservation, UnitUse
from lang.diagnostics import Diagnostic, Source, suggestion

_UNITS_HINT = 'declare units as in `graph [units="mem:2,mul:1"]`'


@frozen
class _Costs:
    """What the graph's nodes and edges take, in their order, where the file does not say."""

    units: dict[str, int]
    nodes: list[Node]
    delays: list[int]
    remarks: Remarks


def read_graph(
    source: Source, machine: Machine | None = None, overrides: Overrides = ()
) -> tuple[DependenceGraph, Remarks]:
    """Return the graph to schedule, and what is to be said of how it was read."""
    dot = read_dot(source)
    # Whoever gives every delay has written a dependence graph, in which a cycle may well have no distance.
    timed = all(text_of(edge.attributes, "delay") for edge in dot.edges)
    if timed and machine is None and not overrides:
        flow = _as_written(dot)
    else:
        flow = read_dataflow(dot, overrides, break_cycles=not timed)
    if not 0 < len(flow.operations) <= MAX_NODES:
        message = f"the graph has {len(flow.operations):,} nodes, and needs from 1 to {MAX_NODES:,}"
        raise Diagnostic(message, dot.span)
    costs = _costs(flow, machine)
    units = _units(dot) | costs.units  # a machine has the last word on its own units
    nodes = tuple(_with_stated_unit(node, dot.nodes[node.label], units) for node in costs.nodes)
    number = {name: k for k, name in enumerate(flow.operations)}
    edges = []
    for edge, default in zip(flow.edges, costs.delays, strict=True):
        delay = whole_number(edge.written.attributes, "delay", default, -MAX_NUMBER)
        edges.append(Edge(number[edge.source], number[edge.sink], delay, edge.distance or 0))
    graph = DependenceGraph(units, nodes, tuple(edges))
    _check_cycles(graph, dot, [edge.written for edge in flow.edges])

    remarks = flow.remarks + costs.remarks
    untimed = sum(1 for edge in flow.edges if not text_of(edge.written.attributes, "delay"))
    if untimed and machine is None:
        clause = (
            f"delay 1 for {format_count(untimed, 'edge')} with no `delay` (`--target` gives a machine's own)"
        )
        remarks += Remarks(clauses=(clause,))
    return graph, remarks


def _as_written(dot: Dot) -> DataFlowGraph:
    """Return a graph in which every node and edge counts, and nothing is inferred."""
    edges = [Dependence(e.source, e.sink, e, whole_number(e.attributes, "distance", 0)) for e in dot.edges]
    return DataFlowGraph(dot, dict.fromkeys(dot.nodes, PLAIN), edges, Remarks())


def _costs(flow: DataFlowGraph, machine: Machine | None) -> _Costs:
    if machine is None:
        return _Costs({}, [Node(name) for name in flow.operations], [1] * len(flow.edges), Remarks())
    costs = _mesh_costs(flow, machine) if machine.grid else _vliw_costs(flow, machine)
    origin = Remarks(clauses=(f"delays and units are those of {machine.name}, unless stated",))
    with_units = {name for name, node in flow.dot.nodes.items() if text_of(node.attributes, "unit")}
    return evolve(costs, remarks=origin + flow.unnamed_warning(excused=with_units) + costs.remarks)


def _mesh_costs(flow: DataFlowGraph, machine: Machine) -> _Costs:
    """Return the costs on a mesh, where each set of PEs that some operation needs is a unit."""
    problem, remarks = place_operations(flow, machine)
    graph = dependence_graph(problem)
    latencies = {node.name: node.latency for node in problem.nodes}
    delays = [latencies[edge.source] if edge.carries_value else 1 for edge in flow.edges]
    return _Costs(dict(graph.units), list(graph.nodes), delays, remarks)


def _vliw_costs(flow: DataFlowGraph, machine: Machine) -> _Costs:
    """Return the costs on a VLIW, where each operation may take any of its fastest instructions."""
    selected, remarks = select_instructions(flow, machine)
    nodes = []
    fastest = {}
    for name, instructions in selected.items():
        least = min(map(latency, instructions), default=1)
        fastest[name] = [instruction for instruction in instructions if latency(instruction) == least]
        alternatives: list[Reservation] = []
        for instruction in fastest[name]:
            alternatives += instruction.reservations
        nodes.append(Node(name, tuple(dict.fromkeys(alternatives)) or ((),)))
    delays = []
    for edge in flow.edges:
        writers, readers = fastest[edge.source], fastest[edge.sink]
        if not edge.carries_value or not writers:
            delays.append(1)
        elif not readers:
            delays.append(latency(writers[0]))
        else:
            delays.append(min(least_delay(writers[0], reader) for reader in readers))
    return _Costs(dict(machine.units), nodes, delays, remarks)


def _units(dot: Dot) -> dict[str, int]:
    """Return the units that the file declares, with the number of each."""
    if "units" not in dot.attributes:
        return {}
    attribute = dot.attributes["units"]
    units: dict[str, int] = {}
    for entry in filter(None, map(str.strip, attribute.text.split(","))):
        match = re.fullmatch(r"([^:]*[^:\s])\s*:\s*([0-9]{1,9})", entry)
        if not match:
            raise Diagnostic(f"`{entry[:40]}` is not a unit and its count", attribute.span, _UNITS_HINT)
        if match[1] in units:
            raise Diagnostic(f"unit `{match[1]}` is declared twice", attribute.span)
        units[match[1]] = int(match[2])
    return units


def _with_stated_unit(node: Node, written: DotNode, units: dict[str, int]) -> Node:
    unit = written.attributes.get("unit")
    if unit is None or not unit.text:
        return node
    if unit.text not in units:
        hint = suggestion(unit.text, units) or _UNITS_HINT
        raise Diagnostic(f"unit `{unit.text}` is not declared", unit.span, hint)
    if not units[unit.text]:
        raise Diagnostic(f"`{node.label}` needs unit `{unit.text}`, of which there are none", unit.span)
    return Node(node.label, ((UnitUse(unit.text),),))


def _check_cycles(graph: DependenceGraph, dot: Dot, written: list[DotEdge]) -> None:
    """Refuse a graph that has no schedule at any II, pointing to the cycle at fault."""
    hint = "give the edge that reaches into the next iteration `distance=1`"
    cycle = critical_cycle(graph)
    if cycle and not cycle.distance:
        names = [graph.nodes[edge.source].label for edge in (*cycle.edges, cycle.edges[0])]
        path = " -> ".join(names if len(names) < 12 else [*names[:8], "...", *names[-2:]])
        message = f"the cycle {path} has delay {cycle.delay} but no distance, so no II fits it"
        raise Diagnostic(message, written[graph.edges.index(cycle.edges[-1])].span, hint)
    node = find_unplaceable(graph)
    if node is not None:
        name = graph.nodes[node].label
        message = (
            f"a cycle with no distance ties `{name}` to other operations, and no units were found for them"
        )
        raise Diagnostic(message, dot.nodes[name].span, hint)
