"""Orders a crowded block for register allocation, which fixes what the list scheduler can do after it.

`reduce_pressure` looks for an order with fewer values alive (Sethi and Ullman 1970). `schedule_for_pressure`
then list-schedules with an eye on registers (Goodman and Hsu 1988): an operation may go ahead of its turn
only if everything that it overtakes still fits in the registers, so the scheduler always has a move left.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from heapq import heappop, heappush
from operator import or_

from attrs import evolve

from backend import mir
from backend.mir import Block, If, Loop, Operation, Temp
from backend.schedule.graph import DependenceGraph, Edge
from backend.schedule.paths import FAR, heights
from backend.schedule.reservation_table import ReservationTable
from backend.select.instr_info import instr_info_of
from backend.vliw.ddg import flow_graph
from backend.vliw.frame import Frame
from backend.vliw.loop_body import LoopBody
from isa.model import Machine

WINDOW = 64  # how far ahead of its turn an operation may go; it bounds the work for each cycle

Limits = Mapping[str, int]  # registers, by class


def max_excess(operations: Sequence[Operation], live_out: Collection[Temp], limits: Limits) -> int:
    """Return the most by which the values alive outnumber the registers of a class."""
    profile = _pressure_profile(operations, live_out)
    peaks = {name: max(alive[name] for alive in profile) for name in limits}
    return max((peaks[name] - limit for name, limit in limits.items()), default=-FAR)


def register_limits(frame: Frame) -> Limits:
    """Return the number of usable registers in each class, flags apart."""
    return {
        name: len(usable) for name, usable in frame.usable.items() if frame.machine.registers[name].bits > 1
    }


def live_across_iterations(loop: Loop) -> Collection[Temp]:
    """Return the values that an innermost loop keeps from one iteration to the next."""
    used: set[Temp] = set()
    own = {carried.value for carried in loop.carried}
    for operation in loop.block.operations:
        used.update(operation.uses)
        own.update(operation.defines)
    return (used - own) | {carried.next for carried in loop.carried}


def reduce_pressure(body: mir.Body, frame: Frame, live_out: Collection[Temp] = ()) -> mir.Body:
    """Reorder each block that needs too many registers, if another order needs fewer."""
    parts: list[mir.Part] = []
    for part in body:
        match part:
            case Block():
                parts.append(_reorder_block(part, live_out, register_limits(frame), frame.machine))
            case Loop():
                kept = live_across_iterations(part) if part.innermost else ()
                parts.append(evolve(part, body=reduce_pressure(part.body, frame, kept)))
            case If():
                parts.append(evolve(part, body=reduce_pressure(part.body, frame)))
    return tuple(parts)


def schedule_for_pressure(block: Block, live_out: Collection[Temp], frame: Frame, spills: int) -> Block:
    """Return the block in the order of a schedule that may overrun the registers by `spills`.

    The schedule is by height. A branch stays last, and pressure that is over the limits gets no worse.
    """
    limits = {name: len(usable) for name, usable in frame.usable.items()}
    limits |= {name: limit + spills for name, limit in register_limits(frame).items()}
    operations = block.operations
    graph, _ = _dependence_graphs(block, frame.machine)
    table = ReservationTable(graph, FAR)
    height = heights(graph, 0)
    tracker = _PressureTracker(operations, live_out, limits)
    order: list[int] = []
    time = 0
    while tracker.waiting:
        near = [node for node in tracker.waiting[:WINDOW] if _is_ready(node, time, graph, table)]
        for node in sorted(near, key=lambda node: -height[node]):
            slot = table.first_fit(node, range(time, time + 1))
            if slot and tracker.try_take(node):
                table.place(node, *slot)
                order.append(node)
                break
        else:
            time += 1
    return evolve(block, operations=tuple(operations[node] for node in order))


def schedule_within(block: Block, live_out: Collection[Temp], frame: Frame, fewer: int) -> Block:
    """Return the block in an order that tries to do with `fewer` registers of each class than there are."""
    limits = {name: limit - fewer for name, limit in register_limits(frame).items()}
    return schedule_for_pressure(
        _reorder_block(block, live_out, limits, frame.machine), live_out, frame, -fewer
    )


def _reorder_block(block: Block, live_out: Collection[Temp], limits: Limits, machine: Machine) -> Block:
    """Return the block in whichever of a few greedy orders overruns the registers least."""
    if max_excess(block.operations, live_out, limits) <= 0:
        return block
    orders = [block.operations]
    for graph in _dependence_graphs(block, machine):
        ranks = [range(len(graph.nodes)), _depth_first_ranks(graph, _results_in_order(graph))]
        if instr_info_of(machine).is_single_issue:  # each spill then costs whole cycles, which repays this
            ranks.append(_depth_first_ranks(graph, _results_by_shared_work(graph)))
        for rank in ranks:
            orders.append(_greedy_order(block.operations, graph, live_out, rank))
    return evolve(block, operations=min(orders, key=lambda order: max_excess(order, live_out, limits)))


def _is_ready(node: int, time: int, graph: DependenceGraph, table: ReservationTable) -> bool:
    return all(table.times.get(edge.source, FAR) + edge.delay <= time for edge in graph.incoming[node])


class _PressureTracker:
    """Holds the operations not yet placed, in their first order, with the values alive after each."""

    def __init__(self, operations: Sequence[Operation], live_out: Collection[Temp], limits: Limits) -> None:
        self._operations = operations
        self._live_out = live_out
        self._limits = limits
        self.waiting = list(range(len(operations)))
        self._now, *self._alive = _pressure_profile(operations, live_out)
        self._readers: dict[Temp, list[int]] = {}
        for node, operation in enumerate(operations):
            for temp in dict.fromkeys(operation.uses):
                self._readers.setdefault(temp, []).append(node)

    def try_take(self, node: int) -> bool:
        """Move an operation to the front if those that it overtakes can spare the registers."""
        operation = self._operations[node]
        overtaken = self.waiting[: self.waiting.index(node)]
        if overtaken and operation.instruction.branches:
            return False
        operands = list(dict.fromkeys(operation.uses))
        # Each value that dies here is freed once its last other reader has run.
        freed = [
            (max(self._readers[temp][:-1], default=-1), temp.register_class)
            for temp in operands
            if temp not in self._live_out and self._readers[temp][-1] == node
        ]
        made = Counter(temp.register_class for temp in operation.defines)
        changes = []
        for other, alive in ((-1, self._now), *((other, self._alive[other]) for other in overtaken)):
            change = made.copy()
            change.subtract(name for last, name in freed if last <= other)
            grown = (name for name in made if change[name] > 0)
            if overtaken and any(alive[name] + change[name] > self._limits[name] for name in grown):
                return False
            changes.append((alive, change))
        for alive, change in changes:
            alive.update(change)
        for temp in operands:
            self._readers[temp].remove(node)
        self.waiting.remove(node)
        return True


def _pressure_profile(operations: Sequence[Operation], live_out: Collection[Temp]) -> list[Counter[str]]:
    """Count, by class, the values alive at the start and after each operation. An unread one never dies."""
    made = {temp for operation in operations for temp in operation.defines}
    last = {temp: node for node, operation in enumerate(operations) for temp in operation.uses}
    profile = [Counter(temp.register_class for temp in last if temp not in made)]
    for node, operation in enumerate(operations):
        alive = profile[-1].copy()
        alive.update(temp.register_class for temp in operation.defines)
        ending = (temp for temp in set(operation.uses) if last[temp] == node and temp not in live_out)
        alive.subtract(temp.register_class for temp in ending)
        profile.append(alive)
    return profile


def _dependence_graphs(block: Block, machine: Machine) -> tuple[DependenceGraph, DependenceGraph]:
    """Return one iteration's dependences, first with and then without anti edges into tied operands.

    Making an overwrite wait for the other readers saves a copy, but may raise the pressure.
    """
    body = LoopBody(block.operations, (), tuple(edge for edge in block.memory if not edge.distance))
    graph = flow_graph(body, machine)
    anti_edges: list[Edge] = []
    for tie in body.reads:
        readers = body.readers[tie.temp]
        if tie.tied and tie is readers[-1]:
            anti_edges += (Edge(read.node, tie.node, 0) for read in readers if read.node < tie.node)
    return evolve(graph, edges=(*graph.edges, *anti_edges)), graph


def _results_in_order(graph: DependenceGraph) -> list[int]:
    return [node for node in range(len(graph.nodes)) if not graph.outgoing[node]]


def _results_by_shared_work(graph: DependenceGraph) -> list[int]:
    """Order the results so that each shares all it can with those before, whose values then die soon."""
    needs: list[int] = []  # for each operation, a bit for itself and for each that it depends on
    for node, edges in enumerate(graph.incoming):
        needs.append(reduce(or_, (needs[edge.source] for edge in edges if edge.source < node), 1 << node))
    waiting, done, order = _results_in_order(graph), 0, []
    while waiting:
        order.append(max(waiting, key=lambda node: (needs[node] & done).bit_count()))
        waiting.remove(order[-1])
        done |= needs[order[-1]]
    return order


def _depth_first_ranks(graph: DependenceGraph, results: Sequence[int]) -> list[int]:
    """Return each operation's rank when every result is worked out in turn, from its operands."""
    rank = [-1] * len(graph.nodes)
    count = 0
    stack = list(reversed(results))
    while stack:
        if missing := [edge.source for edge in graph.incoming[stack[-1]] if rank[edge.source] < 0]:
            # Leaves go last, so that their values are not alive while the other operands are worked out.
            stack.append(max(missing, key=lambda node: (bool(graph.incoming[node]), -node)))
        else:
            rank[stack.pop()] = count
            count += 1
    return rank


def _greedy_order(
    operations: Sequence[Operation], graph: DependenceGraph, live_out: Collection[Temp], rank: Sequence[int]
) -> tuple[Operation, ...]:
    """Order by rank, except that an operation which frees as many registers as it takes goes at once.

    A branch stays last.
    """
    unread = Counter(temp for operation in operations for temp in set(operation.uses))
    waits = [len(edges) for edges in graph.incoming]
    readers: dict[Temp, list[int]] = {}
    for node, operation in enumerate(operations):
        for temp in operation.uses:
            readers.setdefault(temp, []).append(node)
    ready: list[tuple[bool, int, int]] = []
    order: dict[int, Operation] = {}

    def offer(nodes: Iterable[int]) -> None:
        for node in nodes:
            if waits[node] or node in order:
                continue
            operands = set(operations[node].uses)
            freed = [temp for temp in operands if unread[temp] == 1 and temp not in live_out]
            raises_pressure = len(freed) < len(operations[node].defines)
            heappush(ready, (raises_pressure, rank[node], node))

    offer(range(len(operations)))
    while ready:
        node = heappop(ready)[2]
        if node not in order:
            order[node] = operations[node]
            unread.subtract(set(order[node].uses))
            for edge in graph.outgoing[node]:
                waits[edge.sink] -= 1
            offer(edge.sink for edge in graph.outgoing[node])
            for temp in order[node].uses:
                if unread[temp] == 1:  # its last reader now frees a register
                    offer(readers[temp])
    return tuple(sorted(order.values(), key=lambda operation: operation.instruction.branches))
