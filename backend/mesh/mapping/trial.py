"""One negotiation at one II: started from a layout, run in instalments, and read out as a mapping."""

from __future__ import annotations

from attrs import frozen

from backend.mesh.mapping.model import Mapping, Problem
from backend.mesh.mapping.native.negotiation import Negotiation
from backend.mesh.mapping.registers import Tap, Writer, allocate

EPOCH = 1 << 12  # stages before the first, so that times can drift either way and stay positive
ANY_WASTE = 1 << 30
UNPLACED = -1


@frozen
class Layout:
    """Where and when the nodes might run: a starting point, which need not be legal."""

    ii: int
    times: tuple[int, ...]
    pes: tuple[int, ...]

    @staticmethod
    def of(mapping: Mapping) -> Layout:
        nodes = [slot for slot in mapping.slots if slot.copy_of is None]
        return Layout(mapping.ii, tuple(slot.time for slot in nodes), tuple(slot.pe for slot in nodes))


class Trial:
    def __init__(self, problem: Problem, ii: int, layout: Layout, seed: int) -> None:
        """The layout's cycles are stretched or squeezed to this II, so that its shape survives."""
        self.problem, self.ii = problem, ii
        first = min(layout.times) // layout.ii * layout.ii
        times = [((time - first) * ii + seed % layout.ii) // layout.ii for time in layout.times]
        distance = max((edge.distance for edge in problem.edges), default=0)
        reach = 2 * (max(times) + problem.fabric.rows + problem.fabric.columns) + (distance + 2) * ii
        opens = EPOCH * ii
        window = (opens, opens + problem.max_stages * ii) if problem.max_stages else (ii, 2 * opens + reach)
        self.engine = Negotiation(problem, ii, seed, reach)
        self.engine.start(list(layout.pes), [opens + time for time in times], *window)

    def run(self, steps: int, waste: int = ANY_WASTE) -> Mapping | None:
        """Go on for at most `steps` more, to a mapping that wastes less than `waste`."""
        limit = self.engine.steps() + steps
        while self.engine.run(limit, waste):
            if mapping := self._mapping():
                return mapping
            if self.engine.steps() >= limit:
                break
            self.engine.shake()
        return None

    def shortened(self, mapping: Mapping, shortest: int, steps: int) -> Mapping:
        """Squeeze the schedule of the mapping just found, a cycle at a time from alternate ends."""
        engine, limit = self.engine, self.engine.steps() + steps
        while engine.steps() < limit:
            opens = min(engine.time)
            closes = max(t + node.latency for t, node in zip(engine.time, self.problem.nodes, strict=True))
            if closes - opens <= shortest:
                engine.confine(opens, closes)
                break
            early = (closes - opens) % 2
            engine.confine(opens + early, closes - 1 + early)
            if shorter := self.run(limit - engine.steps()):
                mapping = shorter
            else:
                engine.confine(opens, closes)
        return mapping

    def thinned(self, mapping: Mapping, steps: int) -> Mapping:
        """Look for mappings with fewer copies and register writes."""
        limit = self.engine.steps() + steps
        homes = sum(node.home is not None for node in self.problem.nodes)
        while self.engine.steps() < limit:
            waste = 4 * mapping.copies + sum(slot.register is not None for slot in mapping.slots) - homes
            if not waste:
                break
            mapping = self.run(limit - self.engine.steps(), waste) or mapping
        return mapping

    def layout(self) -> Layout:
        return Layout(self.ii, tuple(self.engine.time), tuple(self.engine.pe))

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
