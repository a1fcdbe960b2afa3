"""Orders a crowded block for register allocation, which fixes what the list scheduler can do after it.

`reduce_pressure` looks for an order with fewer values alive (Sethi and Ullman 1970). `spread` then list-
schedules with an eye on registers (Goodman and Hsu 1988): an operation may jump the queue only if everything
that it overtakes still fits in the registers, so the schedule can never run itself into a corner.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from heapq import heappop, heappush

from attrs import evolve

from backend import mir
from backend.mir import Block, Loop, Operation, Temp
from backend.schedule.graph import DependenceGraph, Edge
from backend.schedule.paths import FAR, heights
from backend.schedule.reservation_table import ReservationTable
from backend.vliw.ddg import flow_graph
from backend.vliw.frame import Frame
from backend.vliw.loop_body import LoopBody
from isa.model import Machine

WINDOW = 64  # how far ahead of its turn an operation may go

Limits = Mapping[str, int]  # registers, by class


def max_excess(operations: Sequence[Operation], live_out: Collection[Temp], limits: Limits) -> int:
    """The most by which the values alive outnumber the registers of a class."""
    profile = _profile(operations, live_out)
    return max((alive[name] - limit for alive in profile for name, limit in limits.items()), default=-FAR)


def register_limits(frame: Frame) -> Limits:
    return {
        name: len(usable) for name, usable in frame.usable.items() if frame.machine.registers[name].bits > 1
    }


def live_across_iterations(loop: Loop) -> Collection[Temp]:
    """The values that an innermost loop keeps from one iteration to the next."""
    operations = loop.block.operations
    own = {*(temp for op in operations for temp in op.defines), *(carried.value for carried in loop.carried)}
    invariants = (temp for op in operations for temp in op.uses if temp not in own)
    return {*invariants, *(carried.next for carried in loop.carried)}


def reduce_pressure(body: mir.Body, frame: Frame, live_out: Collection[Temp] = ()) -> mir.Body:
    """Each block keeps its order, unless that needs too many registers and another needs fewer."""
    return tuple(
        _thinned(part, live_out, register_limits(frame), frame.machine)
        if isinstance(part, Block)
        else evolve(
            part,
            body=reduce_pressure(part.body, frame, live_across_iterations(part) if part.innermost else ()),
        )
        for part in body
    )


def schedule_for_pressure(block: Block, live_out: Collection[Temp], frame: Frame, spills: int) -> Block:
    """The block in the order of a schedule that may need so many more registers than there are."""
    limits = {name: len(usable) for name, usable in frame.usable.items()}
    limits |= {name: limit + spills for name, limit in register_limits(frame).items()}
    return _spread(block, live_out, limits, frame.machine)


def _thinned(block: Block, live_out: Collection[Temp], limits: Limits, machine: Machine) -> Block:
    if max_excess(block.operations, live_out, limits) <= 0:
        return block
    orders = [block.operations]
    for graph in _graphs(block, machine):
        for rank in range(len(graph.nodes)), _depth_first(graph):
            orders.append(_eager(block.operations, graph, live_out, rank))
    return evolve(block, operations=min(orders, key=lambda order: max_excess(order, live_out, limits)))


def _spread(block: Block, live_out: Collection[Temp], limits: Limits, machine: Machine) -> Block:
    """A branch stays last. Where the block already exceeds the limits, it gets no worse."""
    operations, graph = block.operations, _graphs(block, machine)[0]
    table, height = ReservationTable(graph, FAR), heights(graph, 0)
    queue = _Queue(operations, live_out, limits)
    order: list[int] = []
    time = 0
    while queue.waiting:
        near = [node for node in queue.waiting[:WINDOW] if _is_ready(node, time, graph, table)]
        for node in sorted(near, key=lambda node: -height[node]):
            if (slot := table.first_fit(node, range(time, time + 1))) and queue.take(node):
                table.place(node, *slot)
                order.append(node)
                break
        else:
            time += 1
    return evolve(block, operations=tuple(operations[node] for node in order))


def _is_ready(node: int, time: int, graph: DependenceGraph, table: ReservationTable) -> bool:
    return all(table.times.get(edge.source, FAR) + edge.delay <= time for edge in graph.incoming[node])


class _Queue:
    """The operations not yet placed, in their first order, with the values that are alive after each."""

    def __init__(self, operations: Sequence[Operation], live_out: Collection[Temp], limits: Limits) -> None:
        self._operations, self._staying, self._limits = operations, live_out, limits
        self.waiting = list(range(len(operations)))
        self._now, *self._alive = _profile(operations, live_out)
        self._readers: dict[Temp, list[int]] = {}
        for node, operation in enumerate(operations):
            for temp in dict.fromkeys(operation.uses):
                self._readers.setdefault(temp, []).append(node)

    def take(self, node: int) -> bool:
        """Moves the operation to the front, if those that it overtakes can spare the registers."""
        operation, overtaken = self._operations[node], self.waiting[: self.waiting.index(node)]
        if overtaken and operation.instruction.branches:
            return False
        operands = list(dict.fromkeys(operation.uses))
        freed = [
            (max(self._readers[temp][:-1], default=-1), temp.register_class)
            for temp in operands
            if temp not in self._staying and self._readers[temp][-1] == node
        ]
        made = Counter(temp.register_class for temp in operation.defines)
        changes = []
        for other, alive in ((-1, self._now), *((other, self._alive[other]) for other in overtaken)):
            change = made.copy()
            change.subtract(name for last, name in freed if last <= other)
            if overtaken and any(0 < change[name] > self._limits[name] - alive[name] for name in made):
                return False
            changes.append((alive, change))
        for alive, change in changes:
            alive.update(change)
        for temp in operands:
            self._readers[temp].remove(node)
        self.waiting.remove(node)
        return True


def _profile(operations: Sequence[Operation], live_out: Collection[Temp]) -> list[Counter[str]]:
    """The values alive at the start and after each operation, by class. One that nothing reads stays."""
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


def _graphs(block: Block, machine: Machine) -> tuple[DependenceGraph, DependenceGraph]:
    """One iteration's dependences. In the first, overwriting waits for other readers, which saves a copy."""
    body = LoopBody(block.operations, (), tuple(edge for edge in block.memory if not edge.distance))
    graph = flow_graph(body, machine)
    waits = (
        Edge(read.node, tie.node, 0)
        for tie in body.reads
        if tie.tied and tie is body.readers[tie.temp][-1]
        for read in body.readers[tie.temp]
        if read.node < tie.node
    )
    return evolve(graph, edges=(*graph.edges, *waits)), graph


def _depth_first(graph: DependenceGraph) -> list[int]:
    """Each operation's rank when every result is worked out in turn, from its operands."""
    rank = [-1] * len(graph.nodes)
    count = 0
    stack = [node for node in reversed(range(len(rank))) if not graph.outgoing[node]]
    while stack:
        if missing := [edge.source for edge in graph.incoming[stack[-1]] if rank[edge.source] < 0]:
            stack.append(max(missing, key=lambda node: (bool(graph.incoming[node]), -node)))
        else:
            rank[stack.pop()], count = count, count + 1
    return rank


def _eager(
    operations: Sequence[Operation], graph: DependenceGraph, live_out: Collection[Temp], rank: Sequence[int]
) -> tuple[Operation, ...]:
    """By rank, but an operation that frees as many registers as it takes goes as soon as it can."""
    unread = Counter(temp for operation in operations for temp in set(operation.uses))
    waits = [len(edges) for edges in graph.incoming]
    readers: dict[Temp, list[int]] = {}
    for node, operation in enumerate(operations):
        for temp in operation.uses:
            readers.setdefault(temp, []).append(node)
    ready: list[tuple[bool, int, int]] = []
    order: dict[int, Operation] = {}

    def offer(nodes: Iterable[int]) -> None:
        for node in (node for node in nodes if not waits[node] and node not in order):
            freed = sum(unread[temp] == 1 and temp not in live_out for temp in set(operations[node].uses))
            heappush(ready, (freed < len(operations[node].defines), rank[node], node))

    offer(range(len(operations)))
    while ready:
        node = heappop(ready)[2]
        if node not in order:
            order[node] = operations[node]
            unread.subtract(set(order[node].uses))
            for edge in graph.outgoing[node]:
                waits[edge.sink] -= 1
            offer(edge.sink for edge in graph.outgoing[node])
            offer(other for temp in order[node].uses if unread[temp] == 1 for other in readers[temp])
    return tuple(order.values())
