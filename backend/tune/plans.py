"""Lists the rewrites that a nest may be given, in the order of application, and applies plans of them.

To add a rewrite, give `RewritePlan` a field, give `STEPS` a row in the same position, and let
`search.PlanSearch._neighbours` propose values for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from attrs import evolve, frozen

from backend.tune.heuristics import HEURISTICS
from backend.tune.nests import can_unroll_inner_loops, height, jam_levels
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.jamming import can_jam, has_independent_iterations
from lang.middle.analysis.structural_key import structural_key
from lang.middle.ir import Kernel, Lanes, Loop, is_innermost, loops, map_loops
from lang.middle.optimise import promote_few_elements
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.interchange import interchange
from lang.middle.transforms.predictive_commoning import reuse_loads
from lang.middle.transforms.reassociate import reassociate
from lang.middle.transforms.recurrences import shorten_recurrences
from lang.middle.transforms.scalar_promotion import promote_elements
from lang.middle.transforms.unroll import FULL_UNROLLING, Unrolling, unroll_loops


class RewritePlan(NamedTuple):
    """A setting for each of `STEPS`. The defaults leave the nest as written."""

    interchange: bool = False
    full_unroll: int = 0  # levels of inner loops unrolled in full
    jam_outer: int = 1  # the factor for the second loop out from the innermost
    jam: int = 1  # and for the first
    promote: int = 0  # further array elements kept in registers
    reuse: int = 0  # iterations for which a loaded or stored value is carried
    shorten: bool = False  # recurrences through a condition or a product
    chains: int = 0  # into which a sum is reassociated
    unroll: tuple[int, int] = (1, 1)  # the innermost loop's factor, and its accumulators per reduction
    lanes: tuple[int, Lanes] | None = None  # the height of the loops that run in lanes, and those lanes

    @property
    def shape(self) -> RewritePlan:
        """Return a plan of just those rewrites that decide which loop is innermost."""
        return RewritePlan(self.interchange, self.full_unroll)

    @property
    def family(self) -> RewritePlan:
        """Return the shape with the loop and the registers of any lanes. Each is climbed apart."""
        lanes = self.lanes and (self.lanes[0], Lanes(0, self.lanes[1].bits))
        return self.shape._replace(lanes=lanes)

    def steps(self) -> Iterator[tuple[Step, RewritePlan]]:
        """Yield each step in use, with the plan that goes as far as it."""
        for position, step in enumerate(STEPS):
            if self[position] != AS_WRITTEN[position]:
                yield step, RewritePlan._make(self[: position + 1] + AS_WRITTEN[position + 1 :])


AS_WRITTEN = RewritePlan()


@frozen
class Step:
    """One rewrite that a plan may ask for."""

    name: str  # of its field in `RewritePlan`
    run: Callable[[Kernel, RewritePlan, bool], Kernel]  # the last argument allows fast math
    describe: Callable[[RewritePlan], str]  # for the listing


STEPS = (
    Step(
        "interchange",
        lambda kernel, _plan, _fast_math: _interchange(kernel),
        lambda _plan: "interchanged with the loops around it",
    ),
    Step(
        "full_unroll",
        lambda kernel, plan, _fast_math: _unroll_fully(kernel, plan.full_unroll),
        lambda _plan: "inner loops unrolled in full",
    ),
    Step(
        "jam_outer",
        lambda kernel, plan, fast_math: _unroll_and_jam(kernel, 2, plan.jam_outer, fast_math),
        lambda plan: f"the loop two levels out unrolled by {plan.jam_outer} and jammed",
    ),
    Step(
        "jam",
        lambda kernel, plan, fast_math: _unroll_and_jam(kernel, 1, plan.jam, fast_math),
        lambda plan: f"the enclosing loop unrolled by {plan.jam} and jammed",
    ),
    Step(
        "promote",
        lambda kernel, plan, _fast_math: promote_elements(kernel, plan.promote),
        lambda _plan: "array elements kept in registers",
    ),
    Step(
        "reuse",
        lambda kernel, plan, _fast_math: reuse_loads(kernel, plan.reuse),
        lambda _plan: "values reused from earlier iterations",
    ),
    Step(
        "shorten",
        lambda kernel, _plan, _fast_math: shorten_recurrences(kernel),
        lambda _plan: "conditions and products taken off its recurrences",
    ),
    Step(
        "chains",
        lambda kernel, plan, fast_math: reassociate(kernel, plan.chains, fast_math),
        lambda plan: f"reassociated into {plan.chains} chains" if plan.chains > 1 else "reassociated",
    ),
    Step(
        "unroll",
        lambda kernel, plan, fast_math: _unroll_innermost(kernel, plan, fast_math),
        lambda plan: _describe_unrolling(*plan.unroll),
    ),
    # This only marks the loops. The vectoriser runs last of all, and writes its own note.
    Step("lanes", lambda kernel, plan, _fast_math: _mark_lanes(kernel, plan), lambda _plan: ""),
)
assert tuple(step.name for step in STEPS) == RewritePlan._fields


class Rewriter:
    """Applies plans to one nest. Plans that come to the same code give the very same `Kernel`."""

    def __init__(self, nest: Kernel, fast_math: bool) -> None:
        self.nest = nest
        self._fast_math = fast_math
        self._by_structure = {structural_key(nest): nest}
        self._results: dict[tuple[Kernel, str, Hashable], Kernel] = {}  # by input, step and setting

    def rewrite(self, plan: RewritePlan) -> Kernel:
        """Return the nest as the plan rewrites it."""
        return self.apply(plan)[1]

    def apply(self, plan: RewritePlan) -> tuple[RewritePlan, Kernel]:
        """Return the plan without the steps that changed nothing, and the nest as it rewrites it."""
        kernel = self.nest
        for step, _ in plan.steps():
            key = (kernel, step.name, getattr(plan, step.name))
            if key not in self._results:
                self._results[key] = self._run(step, kernel, plan)
            if self._results[key] is kernel:
                plan = plan._replace(**{step.name: getattr(AS_WRITTEN, step.name)})
            kernel = self._results[key]
        return plan, kernel

    def _run(self, step: Step, kernel: Kernel, plan: RewritePlan) -> Kernel:
        rewritten = step.run(kernel, plan, self._fast_math)
        if rewritten is kernel:
            return kernel
        rewritten = cleanup(rewritten)
        return self._by_structure.setdefault(structural_key(rewritten), rewritten)


def _interchange(kernel: Kernel) -> Kernel:
    """Interchange loops, and promote the elements that this leaves in one place."""
    interchanged = interchange(kernel)
    return kernel if interchanged is kernel else promote_few_elements(interchanged)


def _unroll_fully(kernel: Kernel, levels: int) -> Kernel:
    """Unroll in full the innermost `levels` levels of loops, wherever the result is small enough."""
    unrollings: dict[Loop, Unrolling] = {}
    for loop in loops(kernel.body):
        if height(loop) == levels and can_unroll_inner_loops(loop):
            unrollings.update(dict.fromkeys(loops(loop.body), FULL_UNROLLING))
    return unroll_loops(kernel, unrollings)


def _unroll_and_jam(kernel: Kernel, level: int, factor: int, fast_math: bool) -> Kernel:
    affine = AffineAnalysis(kernel)
    levels = jam_levels(kernel, affine)
    unrollings = {}
    for loop in _tunable_loops(kernel):
        if levels.get(loop) == level and can_jam(loop, affine, fast_math):
            in_turn = not has_independent_iterations(loop, affine, fast_math)
            unrollings[loop] = Unrolling(factor, jam=True, fast_math=fast_math, in_turn=in_turn)
    return unroll_loops(kernel, unrollings)


def _unroll_innermost(kernel: Kernel, plan: RewritePlan, fast_math: bool) -> Kernel:
    """Unroll each innermost loop. Independent copies are interleaved, so that shared values die soon."""
    affine = AffineAnalysis(kernel)
    unrollings = {}
    factor, accumulators = plan.unroll
    chosen = list(_tunable_loops(kernel))
    if plan.lanes and plan.lanes[0] == 0 and plan.jam_outer > 1:
        # Unrolling is what packs the work into lanes, which the rows that are left over need too.
        leftover = (loop for loop in loops(kernel.body) if loop.info.is_remainder)
        chosen += (loop for loop in leftover if loop.info.requested_unroll is None)
    for loop in filter(is_innermost, chosen):
        shares_no_variable = accumulators == factor or not loop.carried
        interleave = shares_no_variable and has_independent_iterations(loop, affine, fast_math)
        unrollings[loop] = Unrolling(factor, accumulators, interleave, fast_math)
    return unroll_loops(kernel, unrollings)


def _mark_lanes(kernel: Kernel, plan: RewritePlan) -> Kernel:
    assert plan.lanes
    level, lanes = plan.lanes

    def mark(loop: Loop) -> Loop:
        is_leftover = loop.info.is_remainder and (loop.info.max_trips or math.inf) < HEURISTICS.largest_factor
        if height(loop) != level or is_leftover:
            return loop
        return evolve(loop, info=evolve(loop.info, lanes=lanes))

    return evolve(kernel, body=map_loops(kernel.body, mark))


def _describe_unrolling(factor: int, accumulators: int) -> str:
    if accumulators > 1:
        return f"unrolled by {factor}, with its recurrences computed in parts"
    return f"unrolled by {factor}"


def _tunable_loops(kernel: Kernel) -> Iterator[Loop]:
    """Yield the loops whose unrolling is ours to choose."""
    for loop in loops(kernel.body):
        if loop.info.requested_unroll is None and not loop.info.is_remainder:
            yield loop
