"""Decides whether the iterations of a loop can run side by side in lanes, whatever the machine.

The loop may be innermost, or hold loops that every lane runs equally often (outer-loop vectorisation; Nuzman
and Zaks, 2008). A value is *varying* if it may differ between lanes, and otherwise *uniform*. Packed
registers, vector registers and scratchpad vectors are all filled from this one analysis.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import product

from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.dependence import MemoryAccess, may_follow, overlap, reference, written_arrays
from lang.middle.analysis.reductions import reductions
from lang.middle.ir import Body, Carried, Load, Loop, Op, Operand, Place, Store, Value
from lang.types import I32


class NotVectorisable(Exception):
    """Some loop cannot run in lanes. The message completes "it is not vectorised, because ..."."""


def vectorised_note(loop: Loop, how: str) -> str:
    return f"the loop at line {loop.span.line} is vectorised: {how}"


def scalar_note(loop: Loop, reason: str) -> str:
    return f"the loop at line {loop.span.line} is not vectorised, because {reason}"


class LaneAnalysis:
    """One loop as so many lanes see it. Making one raises `NotVectorisable` if iterations must take turns.

    With a single lane the iterations do take turns, and only work within one iteration is packed.
    """

    def __init__(self, loop: Loop, affine: AffineAnalysis, lanes: int) -> None:
        self.loop, self.affine, self.lanes = loop, affine, lanes
        self.inductions = [carried for carried in loop.carried if affine.steps(carried) is not None]
        self.reductions: dict[Carried, str] = {}  # each with the opcode that combines its lanes
        self.accesses = [node for node in ir.walk(loop.body) if isinstance(node, MemoryAccess)]
        self._check_control()
        self.varying = self._find_varying()
        if lanes > 1:
            self._classify_variables()
            self._check_memory_order()
        self._needed_when = _conditions_of_use(loop)

    def stride(self, access: MemoryAccess) -> int:
        """Return how many elements lie between what neighbouring lanes touch."""
        start, stride = self.affine.address(access.place).split(self.loop.index)
        if not self.varying.isdisjoint((*start.variables, *stride.variables)):
            raise NotVectorisable(f"the subscripts of `{access.place.array.name}` do not move in even steps")
        if self.lanes == 1:
            return 1
        if stride.constant is None:
            raise NotVectorisable(f"the step through `{access.place.array.name}` is known only at run time")
        return stride.constant

    def is_zero_unseen(self, load: Load) -> bool:
        """Return whether nothing depends on the zero that a guarded load gives when it is off."""
        return self._needed_when.get(load.result) == load.guard

    def is_in_bounds(self, place: Place) -> bool:
        """Return whether every iteration may touch this place, even where its own access is guarded off."""
        if is_always_in_bounds(place, self.affine):
            return True
        certain = (each for each in self.accesses if each.guard is None and each in self.loop.body)
        if any(each.place == place for each in certain):
            return True
        if place.array.is_open:
            return False
        last = self.affine.count_if_any(self.loop) - 1
        for subscript, size in zip(place.subscripts, place.sizes, strict=True):
            start, step = self.affine(subscript).split(self.loop.index)
            if step.constant is None:
                return False
            for end in (start, start + last * step.constant):
                # The loop runs, so adding a multiple of `last` to either margin proves it too.
                margins = (end, self.affine(size) - end - 1)
                if not all(self._is_not_negative(margin, last) for margin in margins):
                    return False
        return True

    def _is_not_negative(self, margin: Polynomial, last: Polynomial) -> bool:
        return any(self.affine.bounds(margin - last * times).low >= 0 for times in range(3))

    def _check_control(self) -> None:
        for loop in ir.loops((self.loop,)):
            if loop.count is None or loop.keep_going is not None:
                raise NotVectorisable(
                    "it may end early" if loop is self.loop else "a loop in it may end early"
                )
        if ir.has_fence(self.loop):
            raise NotVectorisable("it waits for other cores, or already holds vector instructions")

    def _find_varying(self) -> set[Operand]:
        varying: set[Operand] = {self.loop.index, *(carried.value for carried in self.loop.carried)}
        if self.lanes == 1:  # nothing differs, but whatever is loaded or carried may be packed
            varying -= {self.loop.index, *(carried.value for carried in self.inductions)}
            varying.update(access.result for access in self.accesses if isinstance(access, Load))
            varying.update(carried.result for carried in self.loop.carried if carried.value in varying)
        size = 0
        while len(varying) > size:  # a variable of an inner loop may turn out to vary only at its end
            size = len(varying)
            for node in ir.walk(self.loop.body):
                if isinstance(node, Loop):
                    for carried in node.carried:
                        if carried.init in varying or carried.next in varying:
                            varying.update((carried.value, carried.result))
                elif not varying.isdisjoint(ir.operands(node)):
                    varying.update(ir.results(node))
        if any(inner.count in varying for inner in ir.loops(self.loop.body)):
            raise NotVectorisable("a loop in it runs more often in some iterations than in others")
        return varying

    def _classify_variables(self) -> None:
        found = reductions(self.loop)
        for carried in self.loop.carried:
            if carried in self.inductions:
                continue
            if carried in found and not found[carried].linear:
                self.reductions[carried] = found[carried].opcode
            elif self._is_growing_saturated_sum(carried):
                self.reductions[carried] = "sadd"
            else:
                name = f"`{carried.value.variable}`" if carried.value.variable else "a value"
                raise NotVectorisable(f"each iteration needs {name} from the one before")

    def _is_growing_saturated_sum(self, carried: Carried) -> bool:
        """Return whether a variable only gains, with saturation. Then the order makes no difference."""
        readers = [node for node in ir.walk((self.loop,)) if carried.value in ir.operands(node)]
        reads_next = [node for node in ir.walk(self.loop.body) if carried.next in ir.operands(node)]
        match readers:
            case [Op(carried.next, "sadd", args)] if not reads_next and carried.value.type is I32:
                gains = [arg for arg in args if arg is not carried.value]
                return len(gains) == 1 and min(self.affine.ranges(v).low for v in (*gains, carried.init)) >= 0
        return False

    def _check_memory_order(self) -> None:
        """Check that no lane needs what an earlier one has yet to store, or overwrites what that reads."""
        loop, affine = self.loop, self.affine
        order = {node: position for position, node in enumerate(loop.body)}
        for array, accesses in written_arrays(self.accesses).items():
            for earlier, later in product(accesses, repeat=2):
                if not may_follow(earlier, later, affine, loop):
                    continue
                if earlier in order and later in order:
                    if isinstance(earlier, Load) and order[earlier] < order[later]:
                        continue
                    met = overlap(
                        reference(earlier, affine, loop), reference(later, affine, loop), affine, loop
                    )
                    if met and (met.carried_distance or 0) >= self.lanes:
                        continue
                raise NotVectorisable(
                    f"an iteration may touch an element of `{array.name}` that another writes"
                )


def is_always_in_bounds(place: Place, affine: AffineAnalysis) -> bool:
    """Return whether the ranges of its subscripts alone keep a place within an array of constant size."""
    shape = place.array.shape
    if shape is None or len(shape) != len(place.subscripts):
        return False
    return all(
        affine.ranges(sub).within(0, size - 1) for sub, size in zip(place.subscripts, shape, strict=True)
    )


def _conditions_of_use(loop: Loop) -> dict[Operand, Operand | None]:
    """Return, for each value, a condition outside which it makes no difference, or None if there is none."""
    conditions: defaultdict[Operand, set[Operand | None]] = defaultdict(set)

    def use(operands: Iterable[Operand], condition: Operand | None) -> None:
        for operand in operands:
            conditions[operand].add(condition)

    def only(value: Value) -> Operand | None:
        return next(iter(conditions[value])) if len(conditions[value]) == 1 else None

    def visit(body: Body) -> None:
        for node in reversed(body):
            match node:
                case Loop():
                    use(ir.operands(node), None)
                    visit(node.body)
                case Op(result, "select", (condition, chosen, otherwise)):
                    use((condition, otherwise), only(result))
                    use((chosen,), condition)
                case Op():
                    use(node.args, only(node.result))
                case Store():
                    use((node.value,), node.guard)
                    use(ir.operands(node)[1:], None)
                case _:
                    use(ir.operands(node), None)

    visit((loop,))
    return {value: only(value) for value in list(conditions) if isinstance(value, Value)}
