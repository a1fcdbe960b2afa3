"""Fuses neighbouring loops, so that they share their loads, their units and the cost of starting a pipeline.

Two loops fuse if their counts differ by a small constant, and no access of the first then depends on an
earlier iteration of the second (Kennedy and McKinley, 1993). The odd iterations are peeled: from the front of
the first loop, which gives it the lead that a stencil needs, or from the end of the second.

The last loop of a body is also the neighbour of the first loop of the next iteration. Rotating the loop
around them brings the two together, as when an adaptive filter's update is fused with its next sum.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, product

from attrs import evolve, frozen

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.affine import INDEX_TYPE, AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, may_follow, overlap, reference
from lang.middle.builder import Substitution
from lang.middle.ir import Body, Const, Fence, Kernel, Loop, Node, Op, Operand, Store, Value
from lang.middle.transforms.loop_builder import (
    LoopBuilder,
    Values,
    as_new_loops,
    bind_results,
    inits_of,
    is_plain,
)

_MOST_PEELED = 32  # iterations by which two counts may differ
_MOST_OPERATIONS = 200  # in a fused loop; a longer one would be slow to schedule


def fuse_loops(kernel: Kernel) -> Kernel:
    """Fuse neighbouring loops, at any depth, until no more can be."""
    while fused := next(_fusions(kernel), None):
        kernel = fused
    return kernel


def fuse_across_iterations(kernel: Kernel) -> Kernel:
    """Rotate a loop whose last inner loop can be fused with the next iteration's first, and fuse them."""
    fused = fuse_loops(kernel)
    affine = AffineAnalysis(fused)
    for outer in ir.loops(fused.body):
        inners = ir.child_loops(outer.body)
        if len(inners) < 2 or not is_plain(outer) or affine.varies(inners[0].bound, outer):
            continue
        if _lead(inners[-1], inners[0], affine) is not None:
            rotated = _Rotator(fused, outer).run()
            if (attempt := fuse_loops(rotated)) is not rotated:
                return attempt
    return kernel


@frozen
class _Pair:
    """Two loops of one body, and the nodes between them, which go before and after the fused loop."""

    first: Loop
    second: Loop
    before: Body
    after: Body
    lead: int  # how many more iterations the first has


def _fusions(kernel: Kernel) -> Iterator[Kernel]:
    """Yield the kernel with each pair fused that can be. The accesses are tested in the fused loop."""
    affine = AffineAnalysis(kernel)
    for body in (kernel.body, *(loop.body for loop in ir.loops(kernel.body))):
        for first, second in pairwise(ir.child_loops(body)):
            if pair := _make_pair(first, second, body, affine):
                fuser = _Fuser(kernel, pair)
                attempt = fuser.run()
                if fuser.keeps_dependences(AffineAnalysis(attempt)):
                    yield attempt


def _lead(first: Loop, second: Loop, affine: AffineAnalysis) -> int | None:
    """Return how many more iterations the first loop has, if the two have a form that can be fused."""
    if not all(is_plain(loop) and not loop.info.is_remainder for loop in (first, second)):
        return None
    if (
        ir.is_innermost(first) != ir.is_innermost(second)
        or ir.count_nodes((first, second)) > _MOST_OPERATIONS
    ):
        return None
    lead = (affine(first.bound) - affine(second.bound)).constant
    if not lead:
        return lead
    # Counts wrap around, so they are only this far apart if the longer is not near the least integer.
    longer = first if lead > 0 else second
    is_exact = affine.ranges(longer.bound).low - abs(lead) >= INDEX_TYPE.min
    is_worthwhile = abs(lead) <= _MOST_PEELED and 2 * abs(lead) < affine.ranges.max_trips(longer)
    return lead if is_exact and is_worthwhile else None


def _make_pair(first: Loop, second: Loop, body: Body, affine: AffineAnalysis) -> _Pair | None:
    lead = _lead(first, second, affine)
    if lead is None or not set(ir.results(first)).isdisjoint(ir.all_operands((second,))):
        return None
    before: list[Node] = []
    after: list[Node] = []
    for node in body[body.index(first) + 1 : body.index(second)]:
        if isinstance(node, Fence):
            return None
        if any(_must_follow(node, earlier, affine) for earlier in (first, *after)):
            after.append(node)
        else:
            before.append(node)
    if any(_must_follow(second, node, affine) for node in after):
        return None
    return _Pair(first, second, tuple(before), tuple(after), lead)


def _must_follow(node: Node, earlier: Node, affine: AffineAnalysis) -> bool:
    """Return whether the node reads the earlier one's results, or may depend on it through memory."""
    if not set(ir.results(earlier)).isdisjoint(ir.all_operands((node,))):
        return True
    for a, b in product(_accesses((earlier,)), _accesses((node,))):
        if a.place.array is b.place.array and Store in (type(a), type(b)):
            met = overlap(reference(a, affine, None), reference(b, affine, None), affine, None)
            if met and met.at_zero:
                return True
    return False


def _accesses(body: Body) -> list[MemoryAccess]:
    return [node for node in ir.walk(body) if isinstance(node, MemoryAccess)]


class _Fuser(LoopBuilder):
    def __init__(self, kernel: Kernel, pair: _Pair) -> None:
        super().__init__(kernel)
        self.pair = pair
        self.moved = {pair.first, *pair.before, *pair.after}
        self.info = evolve(pair.first.info.for_copy(), max_trips=None)
        self.emitted: list[MemoryAccess] = []
        self.halves: list[list[MemoryAccess]] = []  # the fused loop's accesses, by the loop that made them

    def keeps_dependences(self, affine: AffineAnalysis) -> bool:
        """Return whether the fused loop means what the two did, given the analysis of the result."""
        for loop in ir.loops(affine.kernel.body):
            if loop.info.id == self.info.id:
                return not any(may_follow(b, a, affine, loop) for a, b in product(*self.halves))
        return True  # a loop around the two never runs, and has been dropped

    def emit(self, node: Node, depth: int | None = None) -> None:
        if isinstance(node, MemoryAccess):
            self.emitted.append(node)
        super().emit(node, depth)

    def visit(self, node: Node, new: Substitution) -> None:
        if node is self.pair.second:
            self.moved.clear()
            self.copy(self.pair.before, new)
            self._fuse(new)
            self.copy(self.pair.after, new)
        elif node not in self.moved:
            super().visit(node, new)

    def _fuse(self, new: Substitution) -> None:
        first, second, lead = self.pair.first, self.pair.second, self.pair.lead
        count = new(second.bound if lead > 0 else first.bound)
        ahead = inits_of(first, new)
        if lead > 0:
            peeled = self.op("min", new(first.bound), Const(lead))
            ahead = self.copy_range(_as_peeled(first), ZERO, peeled, ahead, new)

        def iteration(index: Value, values: Values) -> Values:
            early = self._copy_half(
                first, self.op("add", index, Const(max(lead, 0))), values[: len(ahead)], new
            )
            return [*early, *self._copy_half(second, index, values[len(ahead) :], new)]

        both = evolve(first, carried=first.carried + second.carried)
        info = evolve(self.info, notes=(*first.info.notes, f"fused with the loop at line {second.span.line}"))
        results = self.build_loop(both, count, info, [*ahead, *inits_of(second, new)], iteration)
        behind = results[len(ahead) :]
        if lead < 0:
            done = self.op("max", count, ZERO)
            peeled = self.op("min", new(second.bound), Const(-lead))
            behind = self.copy_range(_as_peeled(second), done, peeled, behind, new)
        bind_results(both, [*results[: len(ahead)], *behind], new)

    def _copy_half(self, loop: Loop, index: Operand, values: Values, new: Substitution) -> Values:
        self.emitted = []
        nexts = self.copy_iteration(loop, index, list(values), new)
        self.halves.append(list(self.emitted))
        return nexts


def _as_peeled(loop: Loop) -> Loop:
    """Return the loop marked as one that runs only a few odd iterations, and is not to be fused again."""
    return evolve(loop, info=loop.info.for_remainder())


class _Rotator(LoopBuilder):
    """Turns `loop { front; back }` into `front; loop { back; front }; back`. A front ends with a loop."""

    def __init__(self, kernel: Kernel, outer: Loop) -> None:
        super().__init__(kernel)
        self.outer = outer
        end = outer.body.index(ir.child_loops(outer.body)[0]) + 1
        self.front, self.back = outer.body[:end], outer.body[end:]
        # The back repeats the front's arithmetic, which keeps its subscripts affine. The rest is carried.
        self.arithmetic = [node for node in self.front if isinstance(node, Op)]
        self.passed = [value for node in self.front if not isinstance(node, Op) for value in ir.results(node)]

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if loop is not self.outer:
            super().visit_loop(loop, new)
            return
        inits = inits_of(loop, new)
        last = self.op("sub", new(loop.bound), ONE)

        def iteration(index: Value, values: Values) -> Values:
            return self._front(self.op("add", index, ONE), self._back(index, values, new), new)

        def rotated() -> Values:
            values = self.build_loop(loop, last, loop.info, self._front(ZERO, inits, new), iteration)
            return self._back(last, values, new)

        bind_results(loop, self.only_if(loop, self.op("gt", new(loop.bound), ZERO), inits, rotated), new)

    def _front(self, index: Operand, variables: Values, new: Substitution) -> Values:
        """Copy the front, and return the variables followed by the values that it passes to the back."""
        own = Substitution({**new, self.outer.index: index})
        own.update(zip((carried.value for carried in self.outer.carried), variables, strict=True))
        self.copy(as_new_loops(self.front), own)
        return [*variables, *map(own, self.passed)]

    def _back(self, index: Operand, values: Values, new: Substitution) -> Values:
        """Copy the back, given what `_front` returned, and return the next values of the variables."""
        own = Substitution({**new, self.outer.index: index})
        own.update(
            zip((*(carried.value for carried in self.outer.carried), *self.passed), values, strict=True)
        )
        self.copy((*self.arithmetic, *as_new_loops(self.back)), own)
        return [own(carried.next) for carried in self.outer.carried]
