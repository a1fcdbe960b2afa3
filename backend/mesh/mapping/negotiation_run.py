"""One negotiation at one II: started from a layout, run in instalments, and read out as a mapping."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from attrs import frozen

from backend.mesh.mapping.model import Mapping, MappingProblem
from backend.mesh.mapping.native.negotiation import Negotiation
from backend.mesh.mapping.registers import Tap, Writer, allocate

EPOCH = 1 << 12  # stages before the first, so that times can drift either way and stay positive
ANY_WASTE = 1 << 30
UNPLACED = -1
HOT, COLD = 420, 100  # where a slot costs 1000
INSTALMENT = 20_000  # steps, between which Ctrl-C is heard


@frozen
class StartingPlacement:
    """Where and when the nodes might run: a starting point, which need not be legal."""

    ii: int
    times: tuple[int, ...]
    pes: tuple[int, ...]

    @staticmethod
    def of(mapping: Mapping) -> StartingPlacement:
        nodes = [slot for slot in mapping.slots if slot.copy_of is None]
        return StartingPlacement(
            mapping.ii, tuple(slot.time for slot in nodes), tuple(slot.pe for slot in nodes)
        )


class NegotiationRun:
    def __init__(self, problem: MappingProblem, ii: int, layout: StartingPlacement, seed: int) -> None:
        """The layout's cycles are stretched or squeezed to this II, so that its shape survives."""
        self.problem, self.ii = problem, ii
        first = min(layout.times) // layout.ii * layout.ii
        times = [((time - first) * ii + seed % layout.ii) // layout.ii for time in layout.times]
        distance = max((edge.distance for edge in problem.edges), default=0)
        reach = 2 * (max(times) + problem.fabric.rows + problem.fabric.columns) + (distance + 2) * ii
        opens = EPOCH * ii
        self.window = (
            (opens, opens + problem.max_stages * ii) if problem.max_stages else (ii, 2 * opens + reach)
        )
        self.engine = Negotiation(problem, ii, seed, reach)
        self.engine.temperature = COLD
        self.engine.start(list(layout.pes), [opens + time for time in times], *self.window)
        self.legal = self.window, ANY_WASTE  # the extent and the waste of the last mapping found

    def run(self, steps: int, waste: int = ANY_WASTE) -> Mapping | None:
        """Go on for at most `steps` more, to a mapping that wastes less than `waste`."""
        limit = self.engine.steps() + steps
        while True:
            if self.engine.run(min(limit, self.engine.steps() + INSTALMENT), waste):
                if mapping := self._mapping():
                    window = self.window if self.problem.max_stages else self.extent()
                    self.legal = window, self.engine.waste()
                    return mapping
                self.engine.shake()  # the stays would not fit real registers
            if self.engine.steps() >= limit:
                return None

    def shortened(self, mapping: Mapping, shortest: int, steps: int) -> Mapping:
        """Squeeze the schedule of the mapping in hand, a cycle at a time from alternate ends."""
        engine, limit = self.engine, self.engine.steps() + steps
        while True:
            opens, closes = self.extent()
            if closes - opens <= shortest or engine.steps() >= limit:
                return mapping
            early = (closes - opens) % 2
            engine.confine(opens + early, closes - 1 + early)
            if not (shorter := self.run(limit - engine.steps())):
                return mapping
            mapping = shorter

    def thinned(self, mapping: Mapping, steps: int) -> Mapping:
        """Look for mappings with fewer copies and register writes, and a schedule no longer."""
        engine, limit = self.engine, self.engine.steps() + steps
        window, waste = self.legal
        engine.confine(*window)
        while waste and (thinner := self.run(limit - engine.steps(), waste)):
            if thinner.stages <= mapping.stages and thinner.copies <= mapping.copies:
                mapping = thinner
            waste = engine.waste()
        return mapping

    def extent(self) -> tuple[int, int]:
        """From the first issue to the last result."""
        spans = zip(self.engine.time, self.problem.nodes, strict=True)
        return min(self.engine.time), max(time + node.latency for time, node in spans)

    def layout(self) -> StartingPlacement:
        return StartingPlacement(self.ii, tuple(self.engine.time), tuple(self.engine.pe))

    def complaint(self) -> str:
        """What has been at fault most, of late."""
        engine, problem = self.engine, self.problem
        cells = self.ii * problem.fabric.size
        history = list(engine.table.history)
        cell = max(range(len(history)), key=history.__getitem__)
        kind, index = cell // cells, cell % problem.fabric.size
        pe = f"PE {problem.fabric.position(index)}"
        scarce = [f"slots on {pe}", f"registers on {pe}", f"slots on {pe}", "read ports", "write ports"][kind]
        complaints = [(history[cell], f"too few {scarce}")]
        for link, weight in zip(problem.dependences, engine.link_history, strict=True):
            source, sink = problem.nodes[link.source].name, problem.nodes[link.sink].name
            complaints.append((weight, f"`{source}` does not reach `{sink}` in time"))
        complaints += [(weight, "an array's accesses do not fit one bank") for weight in engine.group_history]
        return max(complaints, key=lambda pair: pair[0])[1]

    def _mapping(self) -> Mapping | None:
        routes, count = self.engine.routes, len(self.problem.nodes)
        copies = []
        for value in range(count):
            copy = routes.following[value]
            while copy >= 0:
                copies.append((value, routes.ready[copy] - 1, copy))
                copy = routes.following[copy]
        copies.sort()
        number = {copy: count + k for k, (_, _, copy) in enumerate(copies)}

        def tap(index: int) -> Tap:
            return Tap(number.get(routes.writer[index], routes.writer[index]), bool(routes.kind[index]))

        writers = [Writer(node, self.engine.pe[node], self.engine.time[node]) for node in range(count)]
        writers += [Writer(value, routes.pe[c], time, tap(routes.edges + c)) for value, time, c in copies]
        return allocate(self.problem, self.ii, writers, [tap(edge) for edge in range(routes.edges)])


def race(trials: list[NegotiationRun], steps: int) -> tuple[NegotiationRun, Mapping | None]:
    """Cool the trials side by side, each on a thread. Gives the first to succeed, or else the nearest.

    They are compared only after whole instalments, so the winner does not depend on the threads' speed.
    """
    rounds = max(10, steps // INSTALMENT)
    with ThreadPoolExecutor() as pool:
        each = pool.map if len(trials) > 1 else map
        for done in range(rounds):
            for trial in trials:
                trial.engine.temperature = HOT + (COLD - HOT) * done // (rounds - 1)
            mappings = list(each(lambda trial: trial.run(steps // rounds), trials))
            for trial, mapping in zip(trials, mappings, strict=True):
                if mapping:
                    trial.engine.temperature = COLD
                    return trial, mapping
    return min(trials, key=lambda trial: trial.engine.least), None
