"""Says where the lanes of a value lie in its registers, and works out where an instruction takes them.

A *logical* lane is one iteration of the vectorised loop. A *physical* lane is a place in a register. Nothing
here knows of values, so every answer is remembered for all the loops of a compilation.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import pairwise

from attrs import frozen

from backend.lanes.patterns import LanePattern, LaneTable, Output, Position, lanes_in_register, registers_of
from lang.types import Type

JUNK = -1  # in place of a logical lane
_DEALS = (1, 2, 4)  # the registers over which lanes are dealt out by widening never, once or twice

Row = tuple[int, ...]  # the logical lane in each physical lane of one register


@frozen(eq=False)
class Layout:
    """A row for each register, in the order of their first logical lanes. Make one with `layout_of`."""

    element: Type
    rows: tuple[Row, ...]

    @cached_property
    def places(self) -> Mapping[int, tuple[int, int]]:
        """Return the register and the physical lane of each logical one."""
        places = {}
        for register, row in enumerate(self.rows):
            places.update({lane: (register, physical) for physical, lane in enumerate(row) if lane != JUNK})
        return places

    @cached_property
    def gap(self) -> int:
        """Return the distance between the physical lanes that are in use."""
        used = [physical for physical, lane in enumerate(self.rows[0]) if lane != JUNK]
        return used[1] - used[0] if len(used) > 1 else len(self.rows[0])

    @property
    def is_full(self) -> bool:
        return all(JUNK not in row for row in self.rows)


@cache
def layout_of(element: Type, rows: tuple[Row, ...]) -> Layout:
    """Return the one `Layout` that has these rows."""
    return Layout(element, rows)


def arrange(element: Type, rows: Sequence[Row]) -> tuple[Layout, list[int]]:
    """Return the layout of those rows that are not all junk, and the position of each among the given."""
    used = [number for number, row in enumerate(rows) if max(row) != JUNK]
    used.sort(key=lambda number: next(lane for lane in rows[number] if lane != JUNK))
    return layout_of(element, tuple(rows[number] for number in used)), used


@cache
def dealt(element: Type, lanes: int, per_register: int, ways: int = 1) -> Layout:
    """Return the layout in which lanes are dealt out to so many registers in turn. One is natural."""
    rows = []
    for start in range(0, lanes, per_register * ways):
        for first in range(start, start + ways):
            rows.append(
                tuple(n if n < lanes else JUNK for n in range(first, start + per_register * ways, ways))
            )
    return arrange(element, rows)[0]


@cache
def standard_layouts(table: LaneTable, element: Type, lanes: int) -> list[Layout]:
    """Return the natural layout, and those that widening from bytes leaves."""
    per_register = table.lanes_per_register(element)
    deals = [ways for ways in _DEALS if ways == 1 or (per_register > 1 and 8 * ways <= element.bits)]
    return [dealt(element, lanes, per_register, ways) for ways in deals]


@cache
def strided(
    element: Type, lanes: int, per_register: int, stride: int, phase: int
) -> tuple[Layout, list[int]]:
    """Return `arrange` of a row of windows, with lane 0 at `phase` and the others `stride` apart."""
    physical = {phase + lane * stride: lane for lane in range(lanes)}
    starts = range(0, max(physical) + 1, per_register)
    return arrange(element, [tuple(physical.get(at + n, JUNK) for n in range(per_register)) for at in starts])


@cache
def halved(layout: Layout) -> Layout:
    """Return the same registers seen as lanes of half the width, with the low halves in the even ones."""
    rows = tuple(tuple(each for lane in row for each in (lane, JUNK)) for row in layout.rows)
    return layout_of(Type(layout.element.kind, layout.element.bits // 2), rows)


@cache
def interleaved(layout: Layout, ways: int) -> tuple[Layout, list[int]]:
    """Return `arrange` of several values in one layout, taken as one whose lanes alternate among them."""
    rows = []
    for member in range(ways):
        rows += [tuple(lane if lane == JUNK else lane * ways + member for lane in row) for row in layout.rows]
    return arrange(layout.element, rows)


# A slot's value: its layout, and a number for each register that tells which slots share it. None is uniform.
Source = tuple[Layout, tuple[int, ...]] | None


@frozen
class Application:
    """One use of an instruction."""

    registers: Mapping[Position, int]  # by their numbers in the sources
    uniform: Mapping[Position, Mapping[int, int]]  # the slot that each physical lane must hold


@frozen
class Plan:
    """The uses of an instruction that compute every lane, and the layout that they leave."""

    applications: tuple[Application, ...]
    layout: Layout
    results: tuple[tuple[int, int], ...]  # for each row, an application and a register of its result


@lru_cache(maxsize=1 << 16)
def plans_for(pattern: LanePattern, sources: tuple[Source, ...], lanes: int, most: int) -> tuple[Plan, ...]:
    """Return the ways to compute all the lanes with at most so many uses of an instruction.

    One that narrows takes two registers, and there is a way for each partner that the first may be given.
    """
    plans: dict[Layout, Plan] = {}
    for partner in (0, 1):
        planner = _Planner(pattern, sources, lanes, partner)
        if plan := planner.plan(most):
            plans.setdefault(plan.layout, plan)
        if not planner.had_choice:
            break
    return tuple(plans.values())


class _Planner:
    """Covers the logical lanes greedily, from the first that is left."""

    def __init__(self, pattern: LanePattern, sources: tuple[Source, ...], lanes: int, partner: int) -> None:
        self._pattern, self._partner = pattern, partner
        self._varying = [(slot, *source) for slot, source in enumerate(sources) if source]
        self._uniform = [slot for slot, source in enumerate(sources) if not source]
        self._left = dict.fromkeys(range(lanes))
        self.had_choice = False

    def plan(self, most: int) -> Plan | None:
        applications: list[Application] = []
        rows: list[Row] = []
        while self._left:
            found = self._apply() if len(applications) < most else None
            if found is None:
                return None
            applications.append(found[0])
            rows += found[1]
        layout, order = arrange(self._pattern.element, rows)
        results = tuple(divmod(number, registers_of(self._pattern.result)) for number in order)
        return Plan(tuple(applications), layout, results) if all(map(_is_regular, layout.rows)) else None

    def _apply(self) -> tuple[Application, list[Row]] | None:
        result, outputs = self._pattern.result, self._pattern.outputs
        first = next(iter(self._left))
        seed = next((output for output in outputs if self._fit(output, first, {}) is not None), None)
        if seed is None:
            return None
        registers = self._fit(seed, first, {}) or {}
        uniform: dict[Position, dict[int, int]] = {}
        rows = [[JUNK] * lanes_in_register(result) for _ in range(registers_of(result))]
        for output in (seed, *outputs):
            lane = self._lane_for(output, registers)
            if lane in self._left and (fitted := self._fit(output, lane, registers)) is not None:
                registers = fitted
                rows[output.register][output.lane] = lane
                del self._left[lane]
                for slot in self._uniform:
                    position, physical = output.reads[slot]
                    if uniform.setdefault(position, {}).setdefault(physical, slot) != slot:
                        return None
        is_mixed = any(position.operand == other.operand for position in uniform for other in registers)
        return None if is_mixed else (Application(registers, uniform), [tuple(row) for row in rows])

    def _fit(self, output: Output, lane: int, registers: dict[Position, int]) -> dict[Position, int] | None:
        """Return the operands with those added that make this output compute a logical lane, if any do."""
        for slot, layout, numbers in self._varying:
            position, physical = output.reads[slot]
            register, where = layout.places[lane]
            if position not in registers and where == physical:
                registers = {**registers, position: numbers[register]}
            elif where != physical or registers[position] != numbers[register]:
                return None
        return registers

    def _lane_for(self, output: Output, registers: dict[Position, int]) -> int:
        """Return the logical lane that an output gets from the operands so far, or else one that it can."""
        for slot, layout, numbers in self._varying:
            position, physical = output.reads[slot]
            if position in registers:
                number = registers[position]
                return layout.rows[numbers.index(number)][physical] if number in numbers else JUNK
        slot, layout, _ = self._varying[0]
        waiting = [lane for row in layout.rows if (lane := row[output.reads[slot][1]]) in self._left]
        if len(waiting) > 1:
            self.had_choice = True
            return waiting[self._partner]
        return waiting[0] if waiting else JUNK


def _is_regular(row: Row) -> bool:
    """Return whether a row's lanes rise in even steps. Keeping only those keeps the layouts few."""
    used = [(physical, lane) for physical, lane in enumerate(row) if lane != JUNK]
    steps = {(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(used)}
    return len(steps) <= 1 and all(step > 0 for _, step in steps)
