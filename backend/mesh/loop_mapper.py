"""Asks the mapper for loops' mappings, with their accesses confined to banks, and remembers its answers."""

from __future__ import annotations

from attrs import evolve

from backend.mesh.frame import Banks
from backend.mesh.loop_body import MeshLoopBody
from backend.mesh.mapping.bounds import critical_path, dependence_graph, lower_bounds
from backend.mesh.mapping.fabric import energy_weights
from backend.mesh.mapping.model import MapperOptions, Mapping, MappingProblem, MappingResult, PlacementNode
from backend.mesh.mapping.placers import place
from backend.mesh.stalls import bundle_stalls, group_slow_operations, total_stalls
from backend.mesh.target import MeshTarget
from backend.mir import Temp
from backend.options import Options, Placer, Progress
from lang.middle.ir import Array

# Far enough above its lower bound, a loop does as well by list scheduling, so the search gives up there.
MAX_II_FACTOR = 2
MAX_II_MARGIN = 8  # cycles of routing, which do not shrink with the loop
LARGE_LOOP = 64  # operations; up to this size each II is cheap to try, and the search goes twice as high


class LoopMapper:
    """Maps loop bodies. The tuner's trials and code generation share its results."""

    def __init__(self, target: MeshTarget, options: Options, progress: Progress) -> None:
        self.target = target
        self.options = options
        weights = energy_weights(target.machine) if options.objective == "energy" else None
        self._search = MapperOptions(
            options.effort, options.seed, options.scheduler, weights, progress=progress
        )
        self._found: dict[tuple[MappingProblem, Placer], MappingResult] = {}
        self._failed: dict[tuple[MappingProblem, int | None], MappingResult] = {}  # by the highest II tried

    def problem(
        self, body: MeshLoopBody, banks: Banks, max_stages: int | None = None, copies: bool = True
    ) -> MappingProblem:
        """Return a body's problem with the arrays in `banks` kept there.

        Each other array gets a single bank, unless it is read-only and `copies` are allowed.
        """
        bank_of = self.target.fabric.bank_of

        def confine(node: PlacementNode, array: Array | None) -> PlacementNode:
            if array is None or len(self.target.banks) == 1:
                return node
            if array in banks:
                pes = frozenset(pe for pe in body.problem.pes_for(node) if bank_of[pe] in banks[array])
                return evolve(node, pes=pes)
            return node if copies and not array.role.writable else evolve(node, group=array.name)

        nodes = tuple(map(confine, body.problem.nodes, body.arrays))
        return evolve(body.problem, nodes=nodes, max_stages=max_stages if self.options.pipeline else 1)

    def cached(self, problem: MappingProblem) -> MappingResult | None:
        """Return the mapping that an earlier search found for a problem, if one did."""
        return self._found.get((problem, self.options.placer))

    def solve(
        self, body: MeshLoopBody, problem: MappingProblem, max_ii: int | None = None, low_effort: bool = False
    ) -> MappingResult:
        """Search for a mapping. One that is already known is returned even if its II is above `max_ii`."""
        bounds = lower_bounds(problem)
        mii = bounds.lower_bound
        is_large = len(problem.nodes) > LARGE_LOOP
        placer = self.options.placer
        if placer == "exhaustive" and (low_effort or max_ii):  # too slow for a trial
            placer = "auto"
        if placer == "auto":
            highest = (MAX_II_FACTOR * mii + MAX_II_MARGIN) * (1 if is_large else 2)
            max_ii = min(max_ii or highest, highest)
        if outcome := self._found.get((problem, placer)) or self._failed.get((problem, max_ii)):
            return outcome
        if is_large and self._overflows_memory(body, problem, mii):
            return MappingResult.refused(bounds, mii, "no pipeline fits the instruction memory")

        search = evolve(self._search, max_ii=max_ii, effort="low" if low_effort else self._search.effort)
        outcome = place(problem, placer, search)
        if outcome.mapping and placer != "naive" and problem.max_stages != 1:
            outcome = evolve(outcome, mapping=self._reduce_stalls(body, problem, outcome.mapping))
        if outcome.mapping:
            self._found[problem, placer] = outcome
        else:
            self._failed[problem, max_ii] = outcome
        return outcome

    def _overflows_memory(self, body: MeshLoopBody, problem: MappingProblem, mii: int) -> bool:
        """Return whether any pipeline would be too long for the instruction memory."""
        # Prolog, epilog and any short loop are each about as long as the longest chain.
        length = critical_path(problem, dependence_graph(problem), None)
        parts = 3 if isinstance(body.loop.count, Temp) else 2
        return problem.max_stages != 1 and parts * length - mii > self.target.machine.max_bundles

    def _reduce_stalls(self, body: MeshLoopBody, problem: MappingProblem, best: Mapping) -> Mapping:
        """Return the fastest of a mapping and of those that issue all slow operations together."""
        machine, min_ii = self.target.machine, best.ii

        def cycles(mapping: Mapping) -> int:
            bundles = (slot.time % mapping.ii for slot in mapping.slots)
            return mapping.ii + total_stalls(machine, zip(bundles, body.operations, strict=False))

        for variant in group_slow_operations(problem, body.operations):
            # Above this II, even the fewest possible stalls would gain nothing.
            max_ii = cycles(best) - 1 - bundle_stalls(machine, body.operations)
            if max_ii < min_ii:
                break
            search = evolve(self._search, effort="low", min_ii=min_ii, max_ii=max_ii)
            best = min(best, place(variant, "auto", search).mapping or best, key=cycles)
        return best
