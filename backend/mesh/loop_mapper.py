"""Asks the mapper for loops' mappings, with their accesses confined to banks, and remembers its answers."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from backend.mesh.loop_body import MeshLoopBody
from backend.mesh.mapping import model
from backend.mesh.mapping.bounds import critical_path, dependence_graph, lower_bounds
from backend.mesh.mapping.fabric import energy_weights
from backend.mesh.mapping.model import MapperOptions, MappingProblem, MappingResult, PlacementNode
from backend.mesh.mapping.placers import place
from backend.mesh.stalls import gathered, stall, stalls
from backend.mesh.target import MeshTarget
from backend.options import Options, Placer, Progress
from lang.middle.ir import Array

Banks = Mapping[Array, tuple[int, ...]]
LARGE = 64  # operations


class LoopMapper:
    def __init__(self, hardware: MeshTarget, options: Options, progress: Progress) -> None:
        self.hardware = hardware
        self.options = options
        weights = energy_weights(hardware.machine) if options.objective == "energy" else None
        self.search = MapperOptions(
            options.effort, options.seed, options.scheduler, weights, progress=progress
        )
        self._found: dict[tuple[MappingProblem, Placer], MappingResult] = {}
        self._failed: dict[tuple[MappingProblem, int | None], MappingResult] = {}

    def problem(
        self, body: MeshLoopBody, banks: Banks, stages: int | None = None, copies: bool = True
    ) -> MappingProblem:
        """Arrays in `banks` stay there. Each other one gets a single bank, unless it may have `copies`."""

        def confined(node: PlacementNode, array: Array | None) -> PlacementNode:
            if array is None or len(self.hardware.banks) == 1:
                return node
            if array in banks:
                pes = body.problem.pes_for(node)
                return evolve(
                    node, pes=frozenset(p for p in pes if self.hardware.fabric.bank_of[p] in banks[array])
                )
            return node if copies and not array.role.writable else evolve(node, group=array.name)

        nodes = tuple(map(confined, body.problem.nodes, body.arrays))
        return evolve(body.problem, nodes=nodes, max_stages=stages if self.options.pipeline else 1)

    def known(self, problem: MappingProblem) -> MappingResult | None:
        return self._found.get((problem, self.options.placer))

    def solve(
        self, body: MeshLoopBody, problem: MappingProblem, ceiling: int | None = None, hasty: bool = False
    ) -> MappingResult:
        """A mapping that is already known is given even if its II is above the ceiling."""
        placer, bounds, large = self.options.placer, lower_bounds(problem), len(problem.nodes) > LARGE
        if placer == "exhaustive" and (hasty or ceiling):
            placer = "auto"
        if placer == "auto":  # far enough above its bound, a loop does as well by list scheduling
            highest = (2 * bounds.lower_bound + 8) * (1 if large else 2)
            ceiling = min(ceiling or highest, highest)
        if outcome := self._found.get((problem, placer)) or self._failed.get((problem, ceiling)):
            return outcome
        if large and self._overflows(body, problem, bounds.lower_bound):
            return MappingResult.refused(
                bounds, bounds.lower_bound, "no pipeline fits the instruction memory"
            )
        search = evolve(self.search, max_ii=ceiling, effort="low" if hasty else self.search.effort)
        outcome = place(problem, placer, search)
        if outcome.mapping and placer != "naive" and problem.max_stages != 1:
            outcome = evolve(outcome, mapping=self._stalling_least(body, problem, outcome.mapping))
        if outcome.mapping:
            self._found[problem, placer] = outcome
        else:
            self._failed[problem, ceiling] = outcome
        return outcome

    def _overflows(self, body: MeshLoopBody, problem: MappingProblem, mii: int) -> bool:
        """Prolog, epilog and any short loop are each about as long as the longest chain."""
        length = critical_path(problem, dependence_graph(problem), None)
        parts = 2 if isinstance(body.loop.count, int) else 3
        return problem.max_stages != 1 and parts * length - mii > self.hardware.machine.max_bundles

    def _stalling_least(
        self, body: MeshLoopBody, problem: MappingProblem, best: model.Mapping
    ) -> model.Mapping:
        machine, lowest = self.hardware.machine, best.ii

        def cycles(mapping: model.Mapping) -> int:
            bundles = (slot.time % mapping.ii for slot in mapping.slots)
            return mapping.ii + stalls(machine, zip(bundles, body.operations, strict=False))

        for variant in gathered(problem, body.operations):
            ceiling = cycles(best) - 1 - stall(machine, body.operations)
            if ceiling < lowest:
                break
            search = evolve(self.search, effort="low", min_ii=lowest, max_ii=ceiling)
            best = min(best, place(variant, "auto", search).mapping or best, key=cycles)
        return best
