"""Data placement: maps every innermost loop, and so settles which banks hold each array.

Loops go hottest first, and each leaves its arrays beside the PEs that access them. A read-only array is
copied to further banks only where that lowers an II. If those choices hold a later loop back, that loop gets
to choose first instead, and the plan with fewer estimated cycles stands.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from attrs import define, evolve, field

from backend import mir
from backend.mesh.capacity import Capacity
from backend.mesh.loop_body import MeshLoopBody
from backend.mesh.loop_mapper import Banks, LoopMapper
from backend.mesh.mapping.bounds import lower_bounds
from backend.mesh.mapping.model import MappingProblem, MappingResult
from backend.mesh.prolog_epilog import MappedLoop
from backend.mir import Loop, MachineFunction
from lang.diagnostics import Diagnostic
from lang.middle.analysis.trip_counts import ranking_trip_count
from lang.middle.ir import Array

AMPLE = 4096  # for the parameters that size arrays, a value that the banks should have room for
COLD = 16  # a loop that runs this many times less than the hottest gets a shorter search and no copies
FEW = 8  # a loop that is known to stay below this many iterations, but not how far, is not worth mapping


@define
class DataPlacement:
    banks: dict[Array, tuple[int, ...]]
    pipelines: dict[Loop, MappedLoop] = field(factory=dict)
    outcomes: dict[Loop, MappingResult] = field(factory=dict)  # with those that found no mapping
    held_back: list[MeshLoopBody] = field(factory=list)  # by banks that other loops chose


def is_brief(loop: Loop) -> bool:
    return not isinstance(loop.count, int) and loop.info.max_trips is not None and loop.info.max_trips < FEW


class DataPlacer:
    def __init__(
        self,
        selected: MachineFunction,
        bodies: Sequence[MeshLoopBody],
        mappings: LoopMapper,
        stages: int | None,
    ) -> None:
        self.code = selected
        self.mappings = mappings
        self.hardware = mappings.hardware
        self.stages = stages
        self.heat = dict(_heat(selected.body, 1))
        wanted = [body for body in bodies if not body.obstacle and not is_brief(body.loop)]
        self.bodies = sorted(wanted, key=lambda body: -self._weight(body))

    def plan(self) -> DataPlacement:
        plan = self._in_turn(self.bodies, {}, copies=True)
        if plan.held_back:
            first = plan.held_back[0]
            other = self._in_turn(
                [first, *(body for body in self.bodies if body is not first)], {}, copies=True
            )
            plan = min(plan, other, key=self._cycles)
        return self._fitted(plan)

    def _fitted(self, plan: DataPlacement) -> DataPlacement:
        """Spread the arrays out if they overflow a bank, or would in a long run and no time is lost."""
        known, ample = (Capacity(self.code, self.hardware, size) for size in (None, AMPLE))
        if not known.holds(plan.banks):
            return self._in_turn(self.bodies, known.packed(), copies=False)
        if ample.holds(plan.banks):
            return plan
        try:
            banks = ample.packed()
        except Diagnostic:
            return plan
        return min(self._in_turn(self.bodies, banks, copies=False), plan, key=self._cycles)

    def _in_turn(self, bodies: Sequence[MeshLoopBody], given: Banks, copies: bool) -> DataPlacement:
        plan = DataPlacement(dict(given))
        for body in bodies:
            cold = self._weight(body) * COLD < self._weight(self.bodies[0])
            problem, outcome = self._map(body, plan.banks, copies and not cold, cold)
            plan.outcomes[body.loop] = outcome
            if outcome.mapping:
                plan.pipelines[body.loop] = MappedLoop(self.hardware, evolve(body, problem=problem), outcome)
                for array, banks in self._banks_of(body, outcome).items():
                    plan.banks[array] = tuple(sorted({*plan.banks.get(array, ()), *banks}))
                if (
                    not cold
                    and outcome.bounds.lower_bound > lower_bounds(self._problem(body, {})).lower_bound
                ):
                    plan.held_back += [body] if body is not bodies[0] else []
        self._place_rest(plan.banks)
        return plan

    def _map(
        self, body: MeshLoopBody, banks: Banks, copies: bool, cold: bool
    ) -> tuple[MappingProblem, MappingResult]:
        """The best mapping, which copies an array only if none as good was found without."""
        solve = partial(self.mappings.solve, body)
        frugal = self._problem(body, banks, copies=False)
        lavish = self._problem(body, {array: banks[array] for array in banks if array.role.writable})
        tried = self.mappings.known(self._problem(body, {}))
        if tried and self._agrees(body, tried, banks, copies=False):
            return self._problem(body, {}), tried
        if not copies or frugal == lavish:
            return frugal, solve(frugal, hasty=cold)
        if tried and self._agrees(body, tried, banks, copies=True):
            lavish = self._problem(body, {})
        best = solve(lavish)
        if best.mapping is None or self.mappings.options.placer != "auto":
            return lavish, best
        if self._agrees(body, best, banks, copies=False):
            return lavish, best
        thrifty = solve(frugal, best.mapping.ii, hasty=True)
        if thrifty.mapping and thrifty.mapping.ii <= best.mapping.ii:
            return lavish, evolve(best, mapping=thrifty.mapping)
        return lavish, best

    def _problem(self, body: MeshLoopBody, banks: Banks, copies: bool = True) -> MappingProblem:
        return self.mappings.problem(body, banks, self.stages, copies)

    def _agrees(self, body: MeshLoopBody, outcome: MappingResult, banks: Banks, copies: bool) -> bool:
        return all(
            len(used | {*banks.get(array, ())}) == len(banks.get(array, (0,)))
            for array, used in self._banks_of(body, outcome).items()
            if array.role.writable or not copies
        )

    def _banks_of(self, body: MeshLoopBody, outcome: MappingResult) -> dict[Array, set[int]]:
        used: dict[Array, set[int]] = {}
        for array, slot in zip(body.arrays, outcome.mapping.slots if outcome.mapping else (), strict=False):
            bank = self.hardware.fabric.bank_of[slot.pe]
            if array and bank is not None:
                used.setdefault(array, set()).add(bank)
        return used

    def _place_rest(self, banks: dict[Array, tuple[int, ...]]) -> None:
        """Spread the arrays that no mapped loop touches, so that the banks share the accesses."""
        traffic = Counter(op.access.array for op in mir.operations(self.code.body) if op.access)
        for array in sorted(self.code.arrays, key=lambda array: -traffic[array]):
            if array not in banks:
                load = {
                    bank: sum(1 + traffic[other] for other in banks if bank in banks[other])
                    for bank in self.hardware.banks
                }
                banks[array] = (min(load, key=load.__getitem__),)
        banks.update((dummy_slot, banks[array]) for dummy_slot, array in self.code.dummy_slots.items())

    def _weight(self, body: MeshLoopBody) -> int:
        return self.heat[body.loop] * len(body.operations)

    def _cycles(self, plan: DataPlacement) -> int:
        return sum(
            self.heat[body.loop] * plan.pipelines[body.loop].ii
            if body.loop in plan.pipelines
            else self._weight(body)
            for body in self.bodies
        )


def _heat(body: mir.Body, outer: int) -> Iterator[tuple[Loop, int]]:
    """About how many iterations each loop runs in all."""
    for part in body:
        if isinstance(part, Loop):
            count = outer * ranking_trip_count(part.count if isinstance(part.count, int) else None, part.info)
            yield part, count
            yield from _heat(part.body, count)
