"""Tunes a kernel in two stages: first which nests it has, and then how each of them is rewritten.

Restructurings are tried greedily, one region at a time. They often pay only after unrolling and jamming, so
each result is judged by the estimate of a whole call once its nests are tuned.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from attrs import evolve

from backend.interface import Backend
from backend.options import Options, Progress
from backend.tune.estimates import CallEstimate, Estimator, share_room
from backend.tune.heuristics import HEURISTICS
from backend.tune.nests import Nest, extract_nest, find_regions, splice_nests, work_shares
from backend.tune.plans import Rewriter
from backend.tune.restructuring import RESTRUCTURINGS, Restructuring
from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.trip_counts import TypicalSizes
from lang.middle.optimise import cleanup, promote_few_elements


class Tuner:
    """The tuner of one compilation. Both stages share its searches, so no nest is explored twice."""

    def __init__(
        self, backend: Backend, options: Options, sizes: TypicalSizes, room: int, progress: Progress
    ) -> None:
        """The loops may take `room` bundles in all, but a nest as written is allowed whatever it takes."""
        self._options = options
        self._sizes = sizes
        self._room = room
        self._progress = progress
        self._estimator = Estimator(backend, options, sizes, room, progress)

    def restructure(
        self,
        kernel: ir.Kernel,
        divide: Callable[[ir.Kernel], ir.Kernel],
        rows: Sequence[Restructuring] = RESTRUCTURINGS,
    ) -> ir.Kernel:
        """Return the kernel after the restructurings that pay, once `divide` has shared it among cores."""
        if not self._options.rewrites:
            return kernel
        climb = _Restructurer(kernel, divide, self._estimator, self._options, self._sizes, self._room)
        for row in rows:
            climb.try_everywhere(row, self._progress)
        return climb.kernel

    def tune(self, kernel: ir.Kernel) -> ir.Kernel:
        """Return the kernel with each loop nest rewritten as best suits the back end's machine."""
        nests = self._estimator.explore(kernel, thoroughly=True)
        rooms = share_room(nests, self._room)
        spare = self._room - sum(rooms)
        tuned: dict[ir.Body, Nest] = {}
        for placed, room in zip(nests, rooms, strict=True):
            self._progress(f"scheduling the best forms of the loop at line {placed.root.span.line}")
            # The coldest come first, and what they leave goes to the hot ones.
            plan, size = placed.search.choose(room + max(0, spare) / (len(nests) - len(tuned)))
            spare -= size - room
            # The search may have been made for a twin of this nest, in an earlier form of the kernel.
            rewritten = Rewriter(placed.nest.kernel, self._options.fast_math).rewrite(plan)
            noted = _add_notes(rewritten, placed.search.describe(plan))
            tuned[(placed.root,)] = evolve(placed.nest, kernel=noted)
        return splice_nests(kernel, tuned)


class _Restructurer:
    """Holds the best form of a kernel so far, and tries to better it."""

    def __init__(
        self,
        kernel: ir.Kernel,
        divide: Callable[[ir.Kernel], ir.Kernel],
        estimator: Estimator,
        options: Options,
        sizes: TypicalSizes,
        room: int,
    ) -> None:
        self._divide = divide
        self._estimator = estimator
        self._options = options
        self._sizes = sizes
        self._room = room
        self._adopt(kernel, None)

    def try_everywhere(self, row: Restructuring, progress: Progress) -> None:
        """Try one restructuring on each region, the hottest first, but not on what it has itself made."""
        settled: list[set[int]] = []  # the loops of each region that it has rewritten, by their ids
        tried: set[tuple[int, ...]] = set()
        while self._estimator.spent < HEURISTICS.budgets[self._options.effort].restructuring:
            regions = {_loop_ids(region): region for region in self._hot_regions(row.loops)}
            waiting = (ids for ids in regions if not any(made.issuperset(ids) for made in settled))
            ids = next((ids for ids in waiting if ids not in tried), None)
            if ids is None:
                return
            tried.add(ids)
            if made := self._try(row, regions[ids], progress):
                settled.append(set(_loop_ids(made.body)))

    def _adopt(self, kernel: ir.Kernel, estimate: CallEstimate | None) -> None:
        self.kernel = kernel
        self._estimate = estimate  # made only once some restructuring applies
        self._affine = AffineAnalysis(kernel)
        self._shares = work_shares(kernel, self._sizes)
        self._extracted: dict[ir.Body, Nest] = {}

    def _hot_regions(self, loops: int) -> list[ir.Body]:
        def share(region: ir.Body) -> float:
            return sum(self._shares[loop] for loop in ir.child_loops(region))

        regions = sorted(find_regions(self.kernel.body, loops), key=share, reverse=True)
        return [region for region in regions if share(region) >= HEURISTICS.least_region_share]

    def _try(self, row: Restructuring, region: ir.Body, progress: Progress) -> ir.Kernel | None:
        """Adopt the best variant on this region if it pays, and return what the region has become."""
        if region not in self._extracted:
            self._extracted[region] = extract_nest(region, self._affine)
        nest = self._extracted[region]
        best_merit, best = 0.0, None
        for variant in row.variants:
            rewritten = variant(nest.kernel)
            if rewritten is nest.kernel:
                continue
            progress(f"trying to {row.name} at line {region[0].span.line}")
            kernel = splice_nests(self.kernel, {region: evolve(nest, kernel=rewritten)})
            if (promoted := promote_few_elements(kernel)) is not kernel:
                kernel = cleanup(promoted)
            self._estimate = self._estimate or self._estimator.estimate(self._divide(self.kernel))
            estimate = self._estimator.estimate(self._divide(kernel))
            if (merit := self._merit(self._estimate, estimate)) > best_merit:
                best_merit, best = merit, (kernel, estimate, rewritten)
        if best is None:
            return None
        kernel, estimate, rewritten = best
        self._adopt(kernel, estimate)
        return rewritten

    def _merit(self, before: CallEstimate, after: CallEstimate) -> float:
        """Return what a change saves, less the least that it must save to be worth its risk and its size."""
        if after.size > max(self._room, before.size):
            return 0
        growth = max(1, after.size) / max(1, before.size)
        if self._options.optimize == "size":
            return before.measure - after.measure * growth * (1 + HEURISTICS.least_restructuring_gain)
        changed = before.measure - sum(part for key, part in before.parts.items() if key in after.parts)
        toll = HEURISTICS.least_restructuring_gain + HEURISTICS.doubling_surcharge * max(0, math.log2(growth))
        return before.measure - after.measure - toll * changed


def _loop_ids(body: ir.Body) -> tuple[int, ...]:
    return tuple(loop.info.id for loop in ir.loops(body))


def _add_notes(kernel: ir.Kernel, notes: list[str]) -> ir.Kernel:
    def annotate(loop: ir.Loop) -> ir.Loop:
        return loop.with_notes(*notes) if ir.is_hot_innermost(loop) else loop

    return evolve(kernel, body=ir.map_loops(kernel.body, annotate))
