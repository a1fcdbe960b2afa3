"""Which edges of a data-flow graph are loop-carried.

The evidence is taken from the strongest down: stated distances, the marks of a known tool, a colour that
singles out back edges, the edges that re-enter a phi, and last a depth-first walk of any cycle still left.
Only that last step is a guess, and it reports whether another guess might have shortened the recurrence.
"""

from __future__ import annotations

import re
from collections import defaultdict

from attrs import evolve, frozen

from backend.dot.dialects import Dependence, Dialect, colour, has_style, labelled_distance
from backend.dot.syntax import DotEdge, text_of, whole_number
from backend.schedule.graph import DependenceGraph, Edge, Node

MAX_ROOTS = 16  # the nodes of one recurrence from which a walk is tried

_LABELLED = re.compile(r"\b(?:d|dist|distance)\s*[=:]\s*([0-9]{1,4})\b")


@frozen
class Inference:
    """Edges that were given a distance for one reason."""

    reason: str  # completes "the edges ..."
    edges: list[Dependence]


@frozen
class Distances:
    """The dependences of a graph, and how their distances were found."""

    edges: list[Dependence]
    inferences: list[Inference]
    ambiguous: bool  # other back edges fit the file as well, and might give a lower RecMII


def find_distances(
    edges: list[DotEdge], opcodes: dict[str, str], dialect: Dialect, break_cycles: bool
) -> Distances:
    """Return the dependences that the edges stand for. A distance that is still None is 0."""
    finder = _DistanceFinder(opcodes)
    finder.read_marks(edges, dialect)
    if not break_cycles:
        return Distances(finder.edges, finder.inferences, ambiguous=False)
    if not dialect.back_edges and not finder.any_carried():
        finder.read_colours()
    if not dialect.back_edges and not finder.any_carried():
        finder.carry("into a phi", finder.phi_edges_on_cycles() + finder.delay_lines())
    else:
        finder.carry("into a phi", finder.phi_edges_on_cycles())
    ambiguous = finder.break_cycles()
    return Distances(finder.edges, finder.inferences, ambiguous)


class _DistanceFinder:
    """Holds the edges as their distances are filled in. An edge is known by its position."""

    def __init__(self, opcodes: dict[str, str]) -> None:
        self.opcodes = opcodes
        self.number = {name: number for number, name in enumerate(opcodes)}
        self.edges: list[Dependence] = []
        self.inferences: list[Inference] = []

    def any_carried(self) -> bool:
        return any(edge.distance for edge in self.edges)

    def enters_phi(self, index: int) -> bool:
        return self.opcodes[self.edges[index].sink] == "phi"

    def carry(self, reason: str, indices: list[int], labelled: bool = False) -> None:
        """Mark these edges as loop-carried, and record why."""
        for index in indices:
            edge = self.edges[index]
            self.edges[index] = evolve(edge, distance=labelled_distance(edge.written) if labelled else 1)
        if indices:
            self.inferences.append(Inference(reason, [self.edges[index] for index in sorted(indices)]))

    def recurrences(self, without: frozenset[int] = frozenset()) -> list[tuple[list[int], DependenceGraph]]:
        """Return the components whose cycles have no distance yet. Each edge has its index as `value`."""
        edges = []
        for index, edge in enumerate(self.edges):
            if not edge.distance and index not in without:
                edges.append(Edge(self.number[edge.source], self.number[edge.sink], 1, value=index))
        return DependenceGraph({}, tuple(map(Node, self.opcodes)), tuple(edges)).recurrences

    def on_cycles(self) -> set[int]:
        """Return the edges that lie on a cycle that has no distance yet."""
        indices: set[int] = set()
        for _, component in self.recurrences():
            indices.update(map(_index, component.edges))
        return indices

    def read_marks(self, edges: list[DotEdge], dialect: Dialect) -> None:
        """Take the distances that the file states or, if it states none, those that its tool marks."""
        stated = any(whole_number(edge.attributes, "distance", 0) for edge in edges)
        marked, labelled = [], []
        for written in edges:
            edge = dialect.dependence(Dependence(written.source, written.sink, written), self.opcodes)
            if edge is None:
                continue
            if text_of(written.attributes, "distance"):
                edge = evolve(edge, distance=whole_number(written.attributes, "distance", 0))
            elif stated:
                edge = Dependence(written.source, written.sink, written)
            elif edge.distance:
                marked.append(edge)
            elif distance := _distance_from_label(written):
                edge = evolve(edge, distance=distance)
                labelled.append(edge)
            self.edges.append(edge)
        if marked:
            self.inferences.append(Inference(dialect.back_edges, marked))
        if labelled:
            self.inferences.append(Inference("labelled with a distance", labelled))

    def read_colours(self) -> None:
        """Take the edges of one colour or style as loop-carried, if that is what it seems to be for."""
        looks: dict[str, list[int]] = defaultdict(list, {"red": [], "dashed": []})
        for index, edge in enumerate(self.edges):
            styles = [style for style in ("dashed", "dotted", "bold") if has_style(edge.written, style)]
            for look in (colour(edge.written), *styles):
                if look not in ("", "black") and edge.distance is None:
                    looks[look].append(index)
        cyclic = self.on_cycles()
        for look, indices in looks.items():
            if indices and self.may_be_back_edges(indices, cyclic):
                customary = look in ("red", "dashed")
                if customary or (cyclic and not self.recurrences(without=frozenset(indices))):
                    self.carry(f"drawn {look if look.isalnum() else 'in colour'}", indices, labelled=True)
                    return

    def may_be_back_edges(self, indices: list[int], cyclic: set[int]) -> bool:
        """Tell back edges from a highlighted path, whose edges follow each other or lie on no cycle."""
        sinks = {self.edges[i].sink for i in indices if self.edges[i].source != self.edges[i].sink}
        for index in indices:
            edge = self.edges[index]
            follows_another = edge.source in sinks and edge.source != edge.sink
            if not self.enters_phi(index) and (index not in cyclic or follows_another):
                return False
        return True

    def phi_edges_on_cycles(self) -> list[int]:
        return [i for i in self.on_cycles() if self.enters_phi(i) and self.edges[i].distance is None]

    def delay_lines(self) -> list[int]:
        """Return the edges into phis that only keep a value for the next iteration, as in `last = x[i]`.

        Such a phi is on no cycle and has one operand. One with several joins the arms of a condition.
        """
        operands = defaultdict(list)
        for index, edge in enumerate(self.edges):
            if self.enters_phi(index):
                operands[edge.sink].append(index)
        cyclic = self.on_cycles()
        sole = [indices[0] for indices in operands.values() if len(indices) == 1]
        return [index for index in sole if index not in cyclic and self.edges[index].distance is None]

    def break_cycles(self) -> bool:
        """Give each remaining cycle a back edge, and return whether the choice was ambiguous."""
        guessed: list[int] = []
        ambiguous = False
        for members, component in self.recurrences():
            # The walk starts at the first node, unless that would overrule a stated distance of 0.
            cuts = (_back_edges(component, root) for root in range(min(len(members), MAX_ROOTS)))
            cut = min(cuts, key=lambda indices: sum(self.edges[index].distance == 0 for index in indices))
            guessed += cut
            # If one value is carried, every cycle spans one iteration wherever it is cut. If several feed
            # each other, a cycle through two of them may span one iteration or two.
            carried = [self.edges[i] for i in cut if self.edges[i].source != self.edges[i].sink]
            if len({edge.source for edge in carried}) > 1 and len({edge.sink for edge in carried}) > 1:
                ambiguous = True
        self.carry("closing a cycle with no distance", guessed)
        return ambiguous


def _distance_from_label(edge: DotEdge) -> int:
    """Return the distance that `dist=2` or `label="d=2"` gives, or 0."""
    label = _LABELLED.search(text_of(edge.attributes, "label"))
    return whole_number(edge.attributes, "dist", int(label[1]) if label else 0)


def _index(edge: Edge) -> int:
    assert isinstance(edge.value, int)
    return edge.value


def _back_edges(component: DependenceGraph, root: int) -> set[int]:
    """Return the edges that a depth-first walk from `root` finds going back."""
    size = len(component.nodes)
    # Ordering the reversed graph walks this one from node 0, and lists a node after those it reaches.
    backwards = tuple(Edge((e.sink - root) % size, (e.source - root) % size, 1) for e in component.edges)
    order = DependenceGraph({}, component.nodes, backwards).order
    finished = {(node + root) % size: rank for rank, node in enumerate(order)}
    return {_index(edge) for edge in component.edges if finished[edge.source] <= finished[edge.sink]}
