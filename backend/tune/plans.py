"""The rewrites that a nest may be given, the order they are applied in, and what the listing calls them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from backend.tune.nests import MOST_FLATTENED, flat_size, height
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.ir import Kernel, Loop, is_innermost, loops
from lang.middle.optimise import ALWAYS_PROMOTED, cleanup
from lang.middle.printer import format_kernel
from lang.middle.transforms.interchange import interchange
from lang.middle.transforms.predictive_commoning import reuse_loads
from lang.middle.transforms.reassociate import reassociate
from lang.middle.transforms.recurrences import shorten_recurrences
from lang.middle.transforms.scalar_promotion import promote_elements
from lang.middle.transforms.unroll import Unrolling, can_jam, unroll_loops


class RewritePlan(NamedTuple):
    """In the order of application. The defaults leave the nest as written."""

    interchange: bool = False
    flatten: int = 0  # levels of inner loops unrolled in full
    jam_outer: int = 1  # the factor for the second loop out from the innermost
    jam: int = 1  # and for the first
    promote: int = 0  # further array elements kept in registers
    reach: int = 0  # iterations for which a loaded or stored value is carried
    shorten: bool = False  # recurrences through a condition or a product
    chains: int = 0  # into which a sum is reassociated
    unroll: tuple[int, int] = (1, 1)  # the innermost loop's factor, and its accumulators per reduction

    @property
    def shape(self) -> RewritePlan:
        """Just the rewrites that decide which loop is innermost."""
        return RewritePlan(self.interchange, self.flatten)

    def steps(self) -> Iterator[tuple[str, RewritePlan]]:
        """Each rewrite in use, with the plan that goes as far as it."""
        for at, name in enumerate(self._fields):
            if self[at] != AS_WRITTEN[at]:
                yield name, RewritePlan._make(self[: at + 1] + AS_WRITTEN[at + 1 :])


AS_WRITTEN = RewritePlan()


def description(step: str, plan: RewritePlan) -> str:
    factor, accumulators = plan.unroll
    return {
        "interchange": "interchanged with the loops around it",
        "flatten": "inner loops unrolled in full",
        "jam_outer": f"the loop two levels out unrolled by {plan.jam_outer} and jammed",
        "jam": f"the enclosing loop unrolled by {plan.jam} and jammed",
        "promote": "array elements kept in registers",
        "reach": "values reused from earlier iterations",
        "shorten": "conditions and products taken off its recurrences",
        "chains": "reassociated" + f" into {plan.chains} chains" * (plan.chains > 1),
        "unroll": f"unrolled by {factor}" + ", with its recurrences computed in parts" * (accumulators > 1),
    }[step]


class Rewriter:
    """Applies plans to one nest. Plans that come to the same code give the very same `Kernel`."""

    def __init__(self, nest: Kernel, fast_math: bool) -> None:
        self.nest, self.fast_math = nest, fast_math
        self._by_text = {format_kernel(nest): nest}
        self._done: dict[tuple[Kernel, str, object], Kernel] = {}
        self._passes: dict[str, Callable[[Kernel, RewritePlan], Kernel]] = {
            "interchange": lambda kernel, _: _interchanged(kernel),
            "flatten": lambda kernel, plan: self._flatten(kernel, plan.flatten),
            "jam_outer": lambda kernel, plan: self._jam(kernel, 2, plan.jam_outer),
            "jam": lambda kernel, plan: self._jam(kernel, 1, plan.jam),
            "promote": lambda kernel, plan: promote_elements(kernel, plan.promote),
            "reach": lambda kernel, plan: reuse_loads(kernel, plan.reach),
            "shorten": lambda kernel, _: shorten_recurrences(kernel),
            "chains": lambda kernel, plan: reassociate(kernel, plan.chains, fast_math),
            "unroll": lambda kernel, plan: self._unroll(kernel, *plan.unroll),
        }

    def __call__(self, plan: RewritePlan) -> tuple[RewritePlan, Kernel]:
        """The plan without the steps that did nothing, and the code."""
        kernel = self.nest
        for step, _ in plan.steps():
            key = (kernel, step, getattr(plan, step))
            if key not in self._done:
                self._done[key] = self._canonical(kernel, self._passes[step](kernel, plan))
            if self._done[key] is kernel:
                plan = plan._replace(**{step: getattr(AS_WRITTEN, step)})
            kernel = self._done[key]
        return plan, kernel

    def _canonical(self, before: Kernel, after: Kernel) -> Kernel:
        if after is before:
            return before
        after = cleanup(after)
        return self._by_text.setdefault(format_kernel(after), after)

    def _flatten(self, kernel: Kernel, levels: int) -> Kernel:
        around = [loop for loop in loops(kernel.body) if height(loop) == levels]
        small = [loop for loop in around if flat_size(loop) <= MOST_FLATTENED]
        return unroll_loops(kernel, {inner: Unrolling(0) for loop in small for inner in loops(loop.body)})

    def _jam(self, kernel: Kernel, level: int, factor: int) -> Kernel:
        affine, plan = AffineAnalysis(kernel), Unrolling(factor, jam=True, fast_math=self.fast_math)
        chosen = (loop for loop in _free(kernel) if height(loop) == level)
        return unroll_loops(kernel, {loop: plan for loop in chosen if can_jam(loop, affine, self.fast_math)})

    def _unroll(self, kernel: Kernel, factor: int, accumulators: int) -> Kernel:
        """Independent copies are interleaved, so that what they share is soon done with."""
        affine, plans = AffineAnalysis(kernel), {}
        for loop in filter(is_innermost, _free(kernel)):
            interleave = (accumulators == factor or not loop.carried) and can_jam(
                loop, affine, self.fast_math
            )
            plans[loop] = Unrolling(factor, accumulators, interleave, self.fast_math)
        return unroll_loops(kernel, plans)


def _interchanged(kernel: Kernel) -> Kernel:
    turned = interchange(kernel)
    return kernel if turned is kernel else promote_elements(turned, ALWAYS_PROMOTED)


def _free(kernel: Kernel) -> list[Loop]:
    """The loops whose unrolling is ours to choose."""
    return [
        loop
        for loop in loops(kernel.body)
        if loop.info.requested_unroll is None and not loop.info.is_remainder
    ]
