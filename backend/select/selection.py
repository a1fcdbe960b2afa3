"""The passes of instruction selection, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from attrs import evolve

from backend import mir
from backend.mir import Input, MachineFunction, MemoryEdge
from backend.select.addressing import lower_addresses
from backend.select.costs import CostLabeller
from backend.select.cover import InstrSelector
from backend.select.instr_info import InstrInfo, instr_info_of
from backend.select.intrinsics import memory_edges
from backend.select.static_addresses import assign_static_addresses
from isa.model import Machine
from lang.middle.analysis.dependence import Dependence, MemoryAccess
from lang.middle.ir import Kernel
from lang.middle.transforms.dead_code import eliminate_dead_code


def select_instructions(kernel: Kernel, machine: Machine, compact: bool = False) -> MachineFunction:
    """With `compact`, what the machine lacks is built from the fewest instructions, not the fastest."""
    instr_info = InstrInfo(machine, compact) if compact else instr_info_of(machine)
    kernel = eliminate_dead_code(kernel)
    layout = assign_static_addresses(kernel.arrays, instr_info)
    low = lower_addresses(kernel, layout, instr_info)

    result = low.kernel.result
    homes = dict.fromkeys([*low.pointers, *low.bases], instr_info.address_class)
    costs = CostLabeller(
        instr_info, low.ranges, low.mem_ops, homes, low.kernel.body, [result] if result else []
    )
    supplied = {value: Input(name) for name, value in kernel.scalars.items()}
    cover = InstrSelector(costs, supplied | {base: Input(array) for base, array in low.bases.items()})
    last = cover.closing(None, kernel.span)
    returned = cover.want(result, instr_info.data_class, last) if result else None
    body = cover.body(None, last)
    if kernel.core:
        first = body[0]
        assert isinstance(first, mir.Block)
        body = (mir.Block((*cover.core_number(kernel.core, kernel.span), *first.operations)), *body[1:])

    accesses = {origin: access for mem_op, access in cover.accesses.items() for origin in mem_op.origins}
    edges = _edges(low.dependences, accesses)
    for edge in memory_edges(low.waits, {**accesses, **{low.bulks[b]: a for b, a in cover.bulks.items()}}):
        edges.setdefault(edge.source, []).append(edge)
    body = _ordered(body, edges)
    return MachineFunction(
        kernel.signature,
        low.kernel.arrays,
        cover.inputs,
        body,
        returned,
        kernel.span,
        layout.fixed,
        layout.free_address,
        low.dummy_slots,
    )


def _edges(
    dependences: Iterable[Dependence], accesses: Mapping[MemoryAccess, mir.Access]
) -> dict[mir.Access, list[MemoryEdge]]:
    """By source. Implied dependences are not listed, so those through a dropped load are joined up."""
    leaving: defaultdict[MemoryAccess, list[Dependence]] = defaultdict(list)
    for dependence in dependences:
        leaving[dependence.source].append(dependence)

    def onward(edge: Dependence) -> Iterator[Dependence]:
        if edge.sink in accesses:
            yield edge
        else:
            for store in (after for after in leaving[edge.sink] if after.sink in accesses):
                yield Dependence(edge.source, store.sink, edge.distance + store.distance, False)

    found: defaultdict[mir.Access, list[MemoryEdge]] = defaultdict(list)
    for origin, source in accesses.items():
        for edge in (joined for direct in leaving[origin] for joined in onward(direct)):
            if accesses[edge.sink] is not source:
                found[source].append(MemoryEdge(source, accesses[edge.sink], edge.distance, edge.proven))
    return found


def _fences(block: mir.Block) -> Iterator[MemoryEdge]:
    """No access crosses a barrier. The block is walked twice, since it may be a loop's whole body."""
    since: list[tuple[mir.Access, int]] = []
    barrier: tuple[mir.Access, int] | None = None
    for lap in (0, 1):
        for operation in block.operations:
            if access := operation.access:
                if barrier:
                    yield MemoryEdge(barrier[0], access, lap - barrier[1], True)
                if operation.instruction.loads or operation.instruction.stores or access.lasts:
                    since.append((access, lap))
                else:
                    yield from (MemoryEdge(earlier, access, lap - then, True) for earlier, then in since)
                    barrier, since = (access, lap), []


def _ordered(body: mir.Body, edges: Mapping[mir.Access, list[MemoryEdge]]) -> mir.Body:
    """Give each block the edges that it holds both ends of. An expansion's loop may have cut a run in two."""

    def ordered(block: mir.Block) -> mir.Block:
        inside = dict.fromkeys(operation.access for operation in block.operations if operation.access)
        held = [*(e for access in inside for e in edges.get(access, ()) if e.sink in inside), *_fences(block)]
        return evolve(block, memory=tuple(dict.fromkeys(e for e in held if len(body) == 1 or not e.distance)))

    return tuple(
        ordered(part) if isinstance(part, mir.Block) else evolve(part, body=_ordered(part.body, edges))
        for part in body
    )
