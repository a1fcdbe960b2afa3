"""Gives real registers to the stays of a routed schedule, and so completes the mapping.

A stay is the time that a value spends in a private register.
On each PE the stays are arcs on a circle of II cycles. Colouring them is NP-hard in general (Garey et
al. 1980) but they are few, so a short backtracking search from the least crowded cycle does it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from attrs import frozen

from backend.mesh.mapping.heuristics import NEGOTIATION
from backend.mesh.mapping.model import Mapping, MappingProblem, OperandSource, Placement


@frozen
class Tap:
    """A read of the result of `writer`, from a register that has no number yet, or from the output."""

    writer: int
    private: bool


@frozen
class Writer:
    """A node or a copy that has its PE and its cycle, but no register yet."""

    value: int
    pe: int
    time: int
    copy_of: Tap | None = None


def allocate_registers(
    problem: MappingProblem, ii: int, writers: Sequence[Writer], taps: Sequence[Tap]
) -> Mapping | None:
    """Return the finished mapping, or None if the registers do not suffice.

    `writers` has the nodes first, and `taps` has one for each edge.
    """
    free = [problem.free_registers(pe) for pe in range(problem.fabric.size)]
    held: dict[tuple[int, Hashable], int] = {}
    register: dict[int, int] = {}
    for number, node in enumerate(problem.nodes):
        pe = writers[number].pe
        for key in node.keys:
            if (pe, key) not in held:
                if not free[pe]:
                    return None
                held[pe, key] = free[pe].pop(0)
        if node.home is not None:
            register[number] = held[pe, node.home]
    arcs: dict[int, dict[int, int]] = defaultdict(dict)
    for writer, cycles in _stays(problem, ii, writers, taps).items():
        if writer not in register:
            arcs[writers[writer].pe][writer] = cycles
    for pe, stays in arcs.items():
        colours = _colour(stays, len(free[pe]), ii)
        if colours is None:
            return None
        register |= {writer: free[pe][colour] for writer, colour in colours.items()}

    def read(tap: Tap) -> OperandSource:
        return OperandSource(tap.writer, register[tap.writer] if tap.private else None)

    shift = min(writer.time for writer in writers)
    if any(node.last for node in problem.nodes):
        shift -= shift % ii  # only whole stages, so that those nodes stay last
    slots = tuple(
        Placement(w.value, w.pe, w.time - shift, register.get(number), read(w.copy_of) if w.copy_of else None)
        for number, w in enumerate(writers)
    )
    return Mapping(ii, slots, tuple(map(read, taps)), held)


def _stays(
    problem: MappingProblem, ii: int, writers: Sequence[Writer], taps: Sequence[Tap]
) -> dict[int, int]:
    """Return for each writer that needs a private register the cycles modulo II in which it does, as bits."""
    reads = [(t, writers[e.sink].time + e.distance * ii) for t, e in zip(taps, problem.edges, strict=True)]
    reads += [(writer.copy_of, writer.time) for writer in writers if writer.copy_of]
    stays: dict[int, int] = defaultdict(int)
    for tap, time in reads:
        if tap.private:
            writer = writers[tap.writer]
            ready = writer.time + (1 if writer.copy_of else problem.nodes[writer.value].latency)
            for cycle in range(ready, time + 1):
                stays[tap.writer] |= 1 << cycle % ii
    return stays


def _colour(arcs: dict[int, int], colours: int, ii: int) -> dict[int, int] | None:
    """Give each arc a colour that no overlapping arc has, or return None."""
    cut = min(range(ii), key=lambda cycle: sum(arc >> cycle & 1 for arc in arcs.values()))

    def start(writer: int) -> int:
        """Return the arc's first cycle after the cut, as its lowest set bit."""
        turned = (arcs[writer] | arcs[writer] << ii) >> cut
        return turned & -turned

    order = sorted(arcs, key=start)
    taken = [0] * colours
    chosen: list[int] = []
    first = 0  # the lowest colour that the next arc has not yet tried
    backtracks = 0
    while len(chosen) < len(order):
        arc = arcs[order[len(chosen)]]
        # Two colours that are taken in the same cycles are alike, so only the first is tried.
        fits = (c for c in range(first, colours) if not taken[c] & arc and taken[c] not in taken[:c])
        colour = next(fits, None)
        if colour is not None:
            chosen.append(colour)
            taken[colour] |= arc
            first = 0
        elif chosen and backtracks < NEGOTIATION.colouring_backtracks:
            backtracks += 1
            colour = chosen.pop()
            taken[colour] ^= arcs[order[len(chosen)]]
            first = colour + 1
        else:
            return None
    return dict(zip(order, chosen, strict=True))
