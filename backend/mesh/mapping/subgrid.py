"""Cuts out a large grid's top left corner as a problem of its own.

A search spreads thin over many PEs, so a grid could do worse than a smaller one that it contains. Trying
that smaller one too prevents it, and is quicker when it is enough.
"""

from __future__ import annotations

from attrs import evolve, frozen

from backend.mesh.mapping.heuristics import SEARCH
from backend.mesh.mapping.model import Mapping, MappingProblem


@frozen
class Subgrid:
    """A problem confined to a corner of its grid."""

    problem: MappingProblem
    pes: tuple[int, ...]  # the number of each of its PEs in the whole grid

    def to_whole_grid(self, mapping: Mapping) -> Mapping:
        """Renumber the PEs of a mapping that was found on this subgrid."""
        slots = tuple(evolve(slot, pe=self.pes[slot.pe]) for slot in mapping.slots)
        held = {(self.pes[pe], key): register for (pe, key), register in mapping.held.items()}
        return evolve(mapping, slots=slots, held=held)


def subgrids(problem: MappingProblem) -> list[Subgrid]:
    """Return the grids to try, by rising size. The last is the whole grid."""
    fabric = problem.fabric
    shapes = dict.fromkeys(
        (min(side, fabric.rows), min(side, fabric.columns)) for side in SEARCH.subgrid_sides
    )
    smaller = [_corner(problem, *shape) for shape in shapes if shape != (fabric.rows, fabric.columns)]
    return [*smaller, Subgrid(problem, tuple(range(fabric.size)))]


def _corner(problem: MappingProblem, rows: int, columns: int) -> Subgrid:
    whole = problem.fabric
    pes = tuple(row * whole.columns + column for row in range(rows) for column in range(columns))
    number = {pe: k for k, pe in enumerate(pes)}
    fabric = evolve(
        whole,
        rows=rows,
        columns=columns,
        neighbours=tuple(tuple(number[n] for n in whole.neighbours[pe] if n in number) for pe in pes),
        bank_of=tuple(whole.bank_of[pe] for pe in pes),
    )
    nodes = tuple(
        node if node.pes is None else evolve(node, pes=frozenset(number[p] for p in node.pes if p in number))
        for node in problem.nodes
    )
    reserved = frozenset((number[pe], register) for pe, register in problem.reserved if pe in number)
    return Subgrid(evolve(problem, fabric=fabric, nodes=nodes, reserved=reserved), pes)
