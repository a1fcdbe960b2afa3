"""Gives a nest a second form for short calls, where the form that is best for long ones starts too slowly."""

from __future__ import annotations

import math

from attrs import evolve, frozen

from backend.tune.heuristics import HEURISTICS
from backend.tune.nests import Nest
from backend.tune.scoring import Candidate
from backend.tune.search import PlanSearch
from lang.middle import ir
from lang.middle.analysis.trip_counts import ASSUMED
from lang.middle.analysis.uses import free_operands
from lang.middle.builder import Substitution, zero
from lang.middle.ir import Const, Kernel, Loop, Operand, Store
from lang.middle.transforms.loop_builder import LoopBuilder, Values


@frozen
class ShortPath:
    """The form that runs when the nest's one unknown count is `below` some number."""

    candidate: Candidate
    below: int


def find_short_path(search: PlanSearch, best: Candidate, room: float) -> ShortPath | None:
    """Return a form within this many bundles that is much faster than the best in a short call, if any is."""
    nest, scorer = search.rewriter.nest, search.scorer
    loop = _deciding_loop(nest)
    fitting = [candidate for candidate, cost in search.likely_costs.items() if cost.size <= room]
    if loop is None or best.calls.short == best.calls.long or not fitting:
        return None

    def cycles(candidate: Candidate) -> float:
        return scorer.cycles_at(candidate, ASSUMED.short_size)

    wanted = (cycles(best) - HEURISTICS.short_path_cycles) / HEURISTICS.short_path_gain
    if search.fills_vectors:
        wanted = cycles(best) - HEURISTICS.short_path_test_cycles
    hopefuls = sorted((each for each in fitting if cycles(each) <= wanted), key=cycles)
    # An estimate does not know how many stages a pipeline has, which is most of what a short call takes.
    finalists = hopefuls[: HEURISTICS.short_path_finalists if search.budget.scheduled else 0]
    short = min(
        (each for each in finalists if scorer.scheduled_cost(each, math.inf)), key=cycles, default=None
    )
    if short is None or cycles(short) > wanted:
        return None
    for size in HEURISTICS.crossover_sizes:
        if scorer.cycles_at(best, size) <= scorer.cycles_at(short, size):
            break
    return ShortPath(short, round(scorer.count_at(nest, loop, size)))


def with_short_path(nest: Nest, long: Kernel, short: Kernel, below: int) -> Kernel:
    """Return a kernel that runs one or the other of these two forms of the nest."""
    loop = _deciding_loop(nest.kernel)
    assert loop
    build = LoopBuilder(evolve(nest.kernel, arrays=tuple(dict.fromkeys((*long.arrays, *short.arrays)))))
    before = Substitution()
    build.copy(nest.kernel.body[: nest.kernel.body.index(ir.child_loops(nest.kernel.body)[0])], before)
    count = before(loop.bound)

    def output_stores(form: Kernel) -> list[Store]:
        return [node for node in form.body if isinstance(node, Store) and node.place.array in nest.outputs]

    def copy_under(condition: Operand, form: Kernel, otherwise: Values) -> Values:
        def body() -> Values:
            new, stores = Substitution(), output_stores(form)
            build.copy((node for node in form.body if node not in stores), new)
            return [new(store.value) for store in stores]

        return build.only_if(loop, condition, otherwise, body, unusual=form is short)

    outputs: Values = [zero(store.value.type) for store in output_stores(long)]
    with build.version(f"a form for calls in which it runs fewer than {below} times"):
        outputs = copy_under(build.op("lt", count, Const(below)), short, outputs)
    outputs = copy_under(build.op("ge", count, Const(below)), long, outputs)
    for store, value in zip(output_stores(long), outputs, strict=True):
        build.store(value, store.place)
    return evolve(build.kernel, body=build.finish())


def _deciding_loop(nest: Kernel) -> Loop | None:
    """Return the outermost loop whose count is unknown, if all such loops share one from outside."""
    unknown = [loop for loop in ir.loops(nest.body) if not isinstance(loop.count, Const)]
    counts = {loop.count for loop in unknown}
    roots = ir.child_loops(nest.body)
    if len(counts) != 1 or len(roots) != 1:
        return None
    return unknown[0] if unknown[0].count in free_operands(roots[0]) else None
