"""Maps a small graph at one II by SAT, in narrow windows around a layout that nearly works.

There is a variable for each value, PE and cycle (after Tirelli et al. 2023, SAT-MapIt, but with routing
in the formula). Only held registers are counted: stays are fitted in afterwards, and seldom fail to fit.
The windows leave mappings out, so a refutation here proves nothing about the II.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from backend.mesh.mapping.model import Mapping, MappingProblem
from backend.mesh.mapping.negotiation_run import StartingPlacement
from backend.mesh.mapping.registers import Tap, Writer, allocate
from backend.schedule.sat import FALSE, Formula

SLACK = 1  # cycles that a node may move either way
MOST_PLACES = 12_000  # (value, PE, cycle) triples; a larger formula takes long to build and rarely ends

Place = tuple[int, int, int]  # value, PE, cycle


def map_by_sat(problem: MappingProblem, layout: StartingPlacement, conflicts: int) -> Mapping | None:
    encoding = _Encoding(problem, layout)
    if sum(map(len, encoding.lives)) * problem.fabric.size > MOST_PLACES:
        return None
    encoding.place_nodes()
    encoding.route_values()
    encoding.meet_dependences()
    encoding.share_resources()
    spots = zip(layout.pes, layout.times, strict=True)
    wanted = {encoding.runs.get((node, pe, time)) for node, (pe, time) in enumerate(spots)}
    phases = [v if v in wanted else -v for v in (*encoding.runs.values(), *encoding.copies.values())]
    model = encoding.formula.solve(conflicts, phases).model
    return encoding.decode(model) if model else None


class _Encoding:
    def __init__(self, problem: MappingProblem, layout: StartingPlacement) -> None:
        self.problem, self.fabric, self.ii = problem, problem.fabric, layout.ii
        self.formula = Formula()
        self.windows = [self._window(number, layout) for number in range(len(problem.nodes))]
        ready = [
            min(w, default=0) + node.latency for w, node in zip(self.windows, problem.nodes, strict=True)
        ]
        ends = [max(w, default=0) + node.latency for w, node in zip(self.windows, problem.nodes, strict=True)]
        for edge in problem.edges:
            due = max(self.windows[edge.sink], default=0) + edge.distance * self.ii
            ends[edge.source] = max(ends[edge.source], due)
        self.lives = [range(first, last + 1) for first, last in zip(ready, ends, strict=True)]
        self.runs: dict[Place, int] = {}  # the node issues here
        self.copies: dict[Place, int] = {}  # a copy issues here
        self.shows: dict[Place, int] = {}  # the output register has the value
        self.users: dict[tuple[str, int | None, int], list[int]] = defaultdict(list)

    def _window(self, number: int, layout: StartingPlacement) -> list[int]:
        node, stages, time = self.problem.nodes[number], self.problem.max_stages, layout.times[number]
        opens = min(layout.times) // self.ii * self.ii
        return [
            t
            for t in range(time - SLACK, time + SLACK + 1)
            if not (node.last and (t + 1) % self.ii)
            and not (stages and not opens <= t <= opens + stages * self.ii - node.latency)
        ]

    def place_nodes(self) -> None:
        formula = self.formula
        holds: dict[tuple[int, Hashable], int] = defaultdict(formula.variable)
        banks: dict[Hashable, dict[int | None, int]] = defaultdict(lambda: defaultdict(formula.variable))
        for number, node in enumerate(self.problem.nodes):
            spots = []
            for pe in self.problem.pes_for(node):
                bank = self.fabric.bank_of[pe]
                needs = [holds[pe, key] for key in node.keys]
                needs += [] if node.group is None else [banks[node.group][bank]]
                for time in self.windows[number]:
                    here = self.runs[number, pe, time] = formula.variable()
                    spots.append(here)
                    for need in needs:
                        formula.add(-here, need)
                    for cycle in range(time, time + node.busy):
                        self.users["issue", pe, cycle % self.ii].append(here)
                    self.users["read", bank, time % self.ii] += [here] * node.reads
                    self.users["write", bank, time % self.ii] += [here] * node.writes
            formula.add(FALSE, *spots)
            formula.at_most(spots, 1)
        for choice in banks.values():
            formula.at_most(list(choice.values()), 1)
        for pe in range(self.fabric.size):
            keys = [held for (where, _), held in holds.items() if where == pe]
            formula.at_most(keys, len(self.problem.free_registers(pe)))

    def route_values(self) -> None:
        formula = self.formula
        for value, life in enumerate(self.lives):
            for time in life:
                for pe in range(self.fabric.size):
                    if time > life.start:
                        copy = self.copies[value, pe, time - 1] = formula.variable()
                        self.users["issue", pe, (time - 1) % self.ii].append(copy)
                        formula.add(-copy, *self.sources(value, pe, time - 1))
                    shown = self.shows[value, pe, time] = formula.variable()
                    self.users["output", pe, time % self.ii].append(shown)
                    writers = self.writers(value, pe, time)
                    formula.add(-shown, self.shows.get((value, pe, time - 1), FALSE), *writers)
                    formula.at_most(writers, 1)
                    for writer in writers:
                        formula.add(-writer, shown)

    def writers(self, value: int, pe: int, ready: int) -> list[int]:
        issued = ready - self.problem.nodes[value].latency
        return [v for v in (self.runs.get((value, pe, issued)), self.copies.get((value, pe, ready - 1))) if v]

    def sources(self, value: int, pe: int, time: int, direct: bool = False) -> list[int]:
        """The literals of which any one lets `pe` read `value` in this cycle."""
        near = [self.shows.get((value, other, time)) for other in (pe, *self.fabric.neighbours[pe])]
        kept = [] if direct else [w for age in range(self.ii) for w in self.writers(value, pe, time - age)]
        return [*filter(None, near), *kept]

    def meet_dependences(self) -> None:
        for edge in self.problem.edges:
            for pe in self.problem.pes_for(self.problem.nodes[edge.sink]):
                for time in self.windows[edge.sink]:
                    found = self.sources(edge.source, pe, time + edge.distance * self.ii, edge.direct)
                    self.formula.add(-self.runs[edge.sink, pe, time], *found)
        issues: dict[tuple[int, int], int] = defaultdict(self.formula.variable)
        for order in self.problem.orders:
            for early in self.windows[order.source]:
                for late in self.windows[order.sink]:
                    if late + order.distance * self.ii < early + order.delay:
                        self.formula.add(-issues[order.source, early], -issues[order.sink, late])
        for (node, _, time), here in self.runs.items():
            if (node, time) in issues:
                self.formula.add(-here, issues[node, time])

    def share_resources(self) -> None:
        staggered = any(node.latency > 1 or node.busy > 1 for node in self.problem.nodes)
        limits = {
            "issue": int(staggered),
            "output": 1,
            "read": self.fabric.bank_reads,
            "write": self.fabric.bank_writes,
        }
        for (kind, _, _), literals in self.users.items():
            if limit := limits[kind]:
                self.formula.at_most(literals, limit)

    def decode(self, model: frozenset[int]) -> Mapping | None:
        """Trace each operand back to its node, so that copies which nothing reads are left out."""
        writers = [Writer(*place) for place, here in self.runs.items() if here in model]
        known = {
            (w.value, w.pe, w.time + self.problem.nodes[w.value].latency): k for k, w in enumerate(writers)
        }

        def writer_before(value: int, pe: int, time: int) -> int | None:
            for ready in range(time, time - self.ii, -1):
                if (value, pe, ready) not in known and self.copies.get((value, pe, ready - 1)) in model:
                    source = tap(value, pe, ready - 1, False)
                    known[value, pe, ready] = len(writers)
                    writers.append(Writer(value, pe, ready - 1, source))
                if (value, pe, ready) in known:
                    return known[value, pe, ready]
            return None

        def tap(value: int, pe: int, time: int, direct: bool) -> Tap:
            near = (q for q in (pe, *self.fabric.neighbours[pe]) if self.shows.get((value, q, time)) in model)
            shown = next(near, None)
            writer = writer_before(value, pe if shown is None else shown, time)
            assert writer is not None
            homed = (
                writer == value and writers[writer].pe == pe and self.problem.nodes[value].home is not None
            )
            return Tap(writer, shown is None or (homed and not direct))

        taps = [
            tap(e.source, writers[e.sink].pe, writers[e.sink].time + e.distance * self.ii, e.direct)
            for e in self.problem.edges
        ]
        return allocate(self.problem, self.ii, writers, taps)
