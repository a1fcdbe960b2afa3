"""Carries the order of memory accesses from the IR, where subscripts show it, over to the selected code.

Dependences are found before addresses are lowered. Once it is known which accesses survive, they become edges
between `mir.Access`es, and each block is given the edges of which it holds both ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import evolve

from backend import mir
from backend.mir import Access, MemoryEdge
from backend.select.intrinsics import IntrinsicDependence
from lang.middle.analysis.dependence import Dependence
from lang.middle.ir import Node


def memory_edges(
    dependences: Iterable[Dependence],
    intrinsic_dependences: Iterable[IntrinsicDependence],
    accesses: Mapping[Node, Access],
) -> list[MemoryEdge]:
    """Return dependences as edges. `accesses` has the access that each surviving node has become."""
    leaving: defaultdict[Node, list[Dependence]] = defaultdict(list)
    for dependence in dependences:
        leaving[dependence.source].append(dependence)

    def surviving(direct: Dependence) -> Iterator[Dependence]:
        """Bridge a dead load, since the dependences that were implied through it are not listed."""
        if direct.sink in accesses:
            yield direct
            return
        for onward in leaving[direct.sink]:
            if onward.sink in accesses:
                yield Dependence(direct.source, onward.sink, direct.distance + onward.distance, False)

    edges = []
    for node, source in accesses.items():
        for direct in leaving[node]:
            for dependence in surviving(direct):
                sink = accesses[dependence.sink]
                if sink is not source:
                    edges.append(MemoryEdge(source, sink, dependence.distance, dependence.proven))
    for each in intrinsic_dependences:
        if each.source in accesses and each.sink in accesses:
            source, sink = accesses[each.source], accesses[each.sink]
            if sink is not source or source.lasts:
                edges.append(MemoryEdge(source, sink, each.distance, each.proven, each.delay))
    return edges


def attach_memory_edges(body: mir.Body, edges: Iterable[MemoryEdge]) -> mir.Body:
    """Give each block its own edges, and those that keep accesses from crossing its barriers.

    The loop of an expansion, such as a division's, may have cut a block in two. Edges that cross the cut, or
    that reach into the next iteration of what is no longer an innermost loop, are then dropped.
    """
    leaving: defaultdict[Access, list[MemoryEdge]] = defaultdict(list)
    for edge in edges:
        leaving[edge.source].append(edge)
    loop_bodies = {loop.block for loop in mir.loops(body) if loop.innermost}

    def attach(block: mir.Block) -> mir.Block:
        accesses = dict.fromkeys(operation.access for operation in block.operations if operation.access)
        own = []
        for access in accesses:
            own += [edge for edge in leaving[access] if edge.sink in accesses]
        own += _barrier_edges(list(accesses))
        if block not in loop_bodies:
            own = [edge for edge in own if edge.distance == 0]
        return evolve(block, memory=tuple(dict.fromkeys(own)))

    return mir.map_blocks(body, attach)


def _barrier_edges(accesses: Sequence[Access]) -> Iterator[MemoryEdge]:
    """Order each access against the barriers on either side of it, over two iterations of the block."""
    barrier: Access | None = None
    barrier_iteration = 0
    since_barrier: list[tuple[Access, int]] = []
    for iteration in (0, 1):
        for access in accesses:
            if barrier:
                yield MemoryEdge(barrier, access, iteration - barrier_iteration, True)
            if not access.is_barrier:
                since_barrier.append((access, iteration))
                continue
            for earlier, its_iteration in since_barrier:
                yield MemoryEdge(earlier, access, iteration - its_iteration, True)
            barrier, barrier_iteration = access, iteration
            since_barrier = []
