"""Chooses a cluster for each value of one block, so that no unit, cross path or register file is swamped.

The search moves a value, or a tree of values that serve only it, whenever that lowers the sum of the cubes of
all the loads. Unlike the greatest load alone, that sum falls with every step towards a balance.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from attrs import frozen

from backend.mir import Carried, Operation, Temp
from backend.select.clusters.twins import Demand, Placement, Resource, Twins, spellings


@frozen
class Heuristics:
    """The constants of the search."""

    # Over all the moves. A later sweep seldom finds anything.
    sweeps: int = 3
    # A copy also delays its readers, so it is charged for this many cycles of a resource of its own...
    copy_cycles: float = 0.5
    # ...and for more outside innermost loops, where nothing hides a delay.
    straight_copy_cycles: float = 1
    # A file whose registers all hold a loop's invariants and variables is as bad as a unit with this load,
    # counted in the cycles that the loop would take if it were perfectly balanced.
    full_file_load: float = 2.5
    # Moving a larger tree is slow to try, and the sweeps get there by its parts.
    largest_tree: int = 48


HEURISTICS = Heuristics()


@frozen(eq=False)
class _Choice:
    """An operation's form, with the values that it reads outside their own clusters."""

    operation: Operation
    placement: Placement | None  # None if no form writes to the clusters that its results have
    visitors: tuple[tuple[Temp, str], ...] = ()


class Partition:
    """The clusters of one block's values. With `carried`, the block is an innermost loop's body.

    A value from outside keeps its class, but a loop can have its invariants copied to any cluster beforehand.
    """

    def __init__(
        self, twins: Twins, operations: Sequence[Operation], carried: Sequence[Carried] | None, fixed: Demand
    ) -> None:
        """`fixed` is the load of what the back end will add to the block."""
        self._twins, self._operations, self._is_loop = twins, operations, carried is not None
        self._leaders = _group(operations, carried or (), twins.clusters)
        self._cluster = {leader: leader.register_class for leader in self._leaders.values()}
        self._variables = {self._leaders[each.value] for each in carried or () if each.value in self._leaders}
        self._touching: defaultdict[Temp, dict[int, None]] = defaultdict(dict)  # by leader, its operations
        for node, operation in enumerate(operations):
            for temp in (*operation.uses, *operation.defines):
                if temp in self._leaders:
                    self._touching[self._leaders[temp]][node] = None
        self._pace = max(1, len(operations) / len(twins.machine.units))
        self._loads: defaultdict[Resource, float] = defaultdict(float, fixed)
        self._visits: Counter[tuple[Temp, str]] = Counter()
        self._impossible = 0
        self._moves: dict[tuple[str, str], Demand] = {}
        self._forms = [list(product(twins.placements(each), spellings(each))) for each in operations]
        self._choices = [self._choose(node) for node in range(len(operations))]
        for choice in self._choices:
            self._book(choice, 1)
        for leader in self._cluster:
            self._book_register(leader, 1)

    def improve(self) -> None:
        moves = list(dict.fromkeys(self._trees()))
        least = self._cost()
        for _ in range(HEURISTICS.sweeps):
            before = least
            for tree in moves:
                for cluster in self._twins.clusters:
                    old = [(each, self._cluster[each]) for each in tree if self._cluster[each] != cluster]
                    if not old:
                        continue
                    self._move([(leader, cluster) for leader, _ in old])
                    if (cost := self._cost()) < least and not math.isclose(cost, least):
                        least = cost
                    else:
                        self._move(old)
            if least == before:
                break

    def class_of(self, temp: Temp) -> str:
        return self._cluster[self._leaders[temp]] if temp in self._leaders else temp.register_class

    def placed(self) -> Iterator[tuple[Operation, Placement]]:
        """Yield each operation, perhaps with its sources exchanged, and the form that it is to take."""
        for choice in self._choices:
            assert choice.placement
            yield choice.operation, choice.placement

    # Moves

    def _trees(self) -> Iterator[tuple[Temp, ...]]:
        """Yield groups of values that may as well move together, the larger first, and then each alone."""
        served: defaultdict[Temp, dict[Temp | int, None]] = defaultdict(dict)  # by a value: values and stores
        for node, operation in enumerate(self._operations):
            made = [self._leaders[temp] for temp in operation.defines if temp in self._leaders]
            for source in (self._leaders[temp] for temp in operation.uses if temp in self._leaders):
                readers: list[Temp | int] = [each for each in made if each is not source]
                served[source].update(dict.fromkeys(readers[:1] or ([] if made else [node])))
        servants: defaultdict[Temp | int, list[Temp]] = defaultdict(list)
        for source, masters in served.items():
            if len(masters) == 1:
                servants[next(iter(masters))].append(source)

        def tree(root: Temp | int) -> tuple[Temp, ...]:
            found = [root]
            for member in found:
                if len(found) < HEURISTICS.largest_tree:
                    found += (each for each in servants.get(member, ()) if each not in found)
            return tuple(member for member in found if isinstance(member, Temp))

        yield from sorted(map(tree, servants), key=len, reverse=True)
        yield from ((leader,) for leader in self._cluster)

    def _move(self, changes: Sequence[tuple[Temp, str]]) -> None:
        nodes = list(dict.fromkeys(node for leader, _ in changes for node in self._touching[leader]))
        for node in nodes:
            self._book(self._choices[node], -1)
        for leader, cluster in changes:
            self._book_register(leader, -1)
            self._cluster[leader] = cluster
            self._book_register(leader, 1)
        for node in nodes:
            self._choices[node] = self._choose(node)
            self._book(self._choices[node], 1)

    def _choose(self, node: int) -> _Choice:
        """Return the first form that needs the fewest copies."""
        best, fewest = _Choice(self._operations[node], None), math.inf
        for placement, operation in self._forms[node]:
            classes = placement.classes
            if any(classes[name] != self.class_of(temps[0]) for name, temps in operation.writes.items()):
                continue
            visitors, copies = [], 0
            for name, temps in operation.reads.items():
                for temp in temps:
                    if self._is_invariant(temp):
                        visitors.append((temp, classes[name]))
                    elif self.class_of(temp) != classes[name]:
                        visitors.append((temp, classes[name]))
                        copies += 1
            if copies < fewest:
                best, fewest = _Choice(operation, placement, tuple(visitors)), copies
            if not copies:
                break
        return best

    def _is_invariant(self, temp: Temp) -> bool:
        return self._is_loop and temp not in self._leaders and temp.register_class in self._twins.clusters

    # Loads

    def _cost(self) -> float:
        return math.inf if self._impossible else sum(load**3 for load in self._loads.values())

    def _book(self, choice: _Choice, sign: int) -> None:
        """Add a choice's loads or, with a negative sign, take them away. Its readers share each copy."""
        if choice.placement is None:
            self._impossible += sign
            return
        self._add(choice.placement.demand, sign)
        for visit in choice.visitors:
            self._visits[visit] += sign
            if self._visits[visit] == (sign > 0):
                temp, cluster = visit
                demand = self._register(cluster) if self._is_invariant(temp) else self._copy(temp, cluster)
                self._add(demand, sign)

    def _book_register(self, leader: Temp, sign: int) -> None:
        if leader in self._variables:
            self._add(self._register(self._cluster[leader]), sign)

    def _add(self, demand: Demand, sign: int) -> None:
        for resource, cycles in demand:
            self._loads[resource] += sign * cycles

    def _register(self, cluster: str) -> Demand:
        """Return the load of a value that stays in a cluster throughout a loop."""
        count = self._twins.machine.registers[cluster].count
        return ((cluster, HEURISTICS.full_file_load * self._pace / count),)

    def _copy(self, temp: Temp, cluster: str) -> Demand:
        ends = self.class_of(temp), cluster
        if ends not in self._moves:
            operations, _ = self._twins.builder.move(Temp(ends[0]), cluster)
            cycles = HEURISTICS.copy_cycles if self._is_loop else HEURISTICS.straight_copy_cycles
            self._moves[ends] = (*self._twins.demand_of(operations), (None, cycles))
        return self._moves[ends]


def _group(
    operations: Sequence[Operation], carried: Iterable[Carried], clusters: Sequence[str]
) -> dict[Temp, Temp]:
    """Return, for each value that can change its cluster, the leader of those that must change with it."""
    leaders: dict[Temp, Temp] = {}
    for operation in operations:
        for temps in operation.writes.values():
            if temps[0].register_class in clusters:
                leaders.update(dict.fromkeys(temps, temps[0]))
    for variable in carried:
        if variable.next in leaders:
            leaders[variable.value] = leaders[variable.next]
    # A result that overwrites an operand would otherwise need a copy on its own recurrence.
    for operation in operations:
        for name, written in operation.writes.items():
            for old, new in zip(operation.reads.get(name, ()), written, strict=False):
                if old in leaders and new in leaders and leaders[old] is not leaders[new]:
                    merged, kept = leaders[new], leaders[old]
                    leaders = {temp: kept if each is merged else each for temp, each in leaders.items()}
    return leaders
