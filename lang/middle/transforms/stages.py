"""Specialises the stages of a transform such as an FFT, so that each has constant counts and strides.

A short constant loop is unrolled in full if its index, or a variable that follows from constants, sets the
counts or the strides of the loops within it. Those loops are then put in the form that the analyses know: a
`while` or a run-time step gets its count, and an index that is taken apart by a mask or a shift gets a loop
for each part. This is partial evaluation, as SPIRAL and FFTW apply it to their stages.
"""

from __future__ import annotations

from itertools import pairwise

from attrs import evolve

from lang.middle import ir
from lang.middle.algebra import constant_int
from lang.middle.analysis.constant_runs import ConstantRun, run_on_constants
from lang.middle.builder import Substitution, fresh
from lang.middle.ir import Carried, Const, Kernel, Loop, Op, Operand, Value
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.loop_builder import LoopBuilder, primed_index
from lang.middle.transforms.simplify import Simplifier
from lang.types import I32

_MAX_STAGES = 12  # a transform of 4,096 points
_MAX_OPERATIONS = 1500  # in all the stages together
_MAX_COUNTED = 4096  # iterations that are run to find a loop's count
_SCALING = ("mul", "shl", "sar", "shr", "and", "div", "rem")  # by which a value sets a stride


def specialise_stages(kernel: Kernel) -> Kernel:
    """Return the kernel with each stage a nest of its own, or the kernel itself if it has no stages."""
    stages: dict[Loop, int] = {}
    for loop in ir.loops(kernel.body):
        is_inside_another = any(loop in ir.loops(outer.body) for outer in stages)
        if not is_inside_another and (count := _count_stages(loop)):
            stages[loop] = count
    if not stages:
        return kernel
    specialised = cleanup(_Specialiser(kernel, stages).run())
    # A variable that one stage hands to the next is known only once the earlier stage has its count.
    for _ in range(_MAX_STAGES):
        counter = _Counter(specialised)
        counted = counter.run()
        if not counter.has_counted:
            break
        specialised = cleanup(counted)
    return _IndexSplitter(specialised).run()


def _count_stages(loop: Loop) -> int | None:
    """Return the loop's count, if its iterations are stages that are few and short enough to specialise."""
    if ir.is_innermost(loop) or ir.has_fence(loop) or loop.info.requested_unroll is not None:
        return None
    run = run_on_constants(loop, _MAX_STAGES)
    if run is None or run.count * ir.count_nodes(loop.body) > _MAX_OPERATIONS:
        return None
    return run.count if _shapes_inner_loops(loop, run) else None


def _shapes_inner_loops(loop: Loop, run: ConstantRun) -> bool:
    """Return whether a value of the stage sets an inner loop's count, or scales an inner index."""
    staged: set[Operand | None] = set(run.known)  # what follows from the stage, and from no memory
    stepping: set[Operand] = set()  # and what follows from an inner loop's progress
    for node in ir.walk(loop.body):
        if isinstance(node, Loop):
            if node.count in run.known:
                return True
            stepping.add(node.index)
            stepping.update(c.value for c in node.carried if isinstance(c.init, Const) or c.init in staged)
        elif isinstance(node, Op) and all(
            isinstance(x, Const) or x in staged or x in stepping for x in node.args
        ):
            is_staged, steps = not staged.isdisjoint(node.args), not stepping.isdisjoint(node.args)
            if node.opcode in _SCALING and steps and not run.known.isdisjoint(node.args):
                return True
            if is_staged:
                staged.add(node.result)
            if steps:
                stepping.add(node.result)
    return any(inner.count is None and inner.keep_going in staged for inner in ir.loops(loop.body))


class _Specialiser(LoopBuilder):
    def __init__(self, kernel: Kernel, stages: dict[Loop, int]) -> None:
        super().__init__(kernel)
        self.stages = stages

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if loop not in self.stages:
            super().visit_loop(loop, new)
            return
        count = self.stages[loop]
        values = [new(carried.init) for carried in loop.carried]
        for stage in range(count):
            with self.version(f"specialised for stage {stage + 1} of {count} at line {loop.span.line}"):
                values = self.copy_iteration(loop, Const(stage), values, new)
        new.update(zip((carried.result for carried in loop.carried), values, strict=True))


class _Counter(Simplifier):
    """Gives a count to each loop that constants end, and writes its inductions in terms of its index."""

    has_counted = False

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        run = None if loop.keep_going is None else run_on_constants(loop, _MAX_COUNTED)
        if run is None:
            super().visit_loop(loop, new)
            return
        self.has_counted = True
        inductions: list[Op] = []
        carried = list(loop.carried)
        for variable, history in run.history.items():
            steps = (
                {I32.wrap(int(b - a)) for a, b in pairwise(history[:-1])}
                if variable.value.type is I32
                else None
            )
            if steps is not None and len(steps) <= 1:
                travelled = Value()
                inductions.append(Op(travelled, "mul", (loop.index, Const(min(steps, default=0))), loop.span))
                inductions.append(Op(variable.value, "add", (travelled, variable.init), loop.span))
                carried.remove(variable)
                new[variable.result] = Const(history[-1])
        body = (*inductions, *loop.body)
        super().visit_loop(Loop(loop.index, Const(run.count), tuple(carried), body, loop.info), new)


class _IndexSplitter(LoopBuilder):
    """Makes two loops of one whose index is only of use as a quotient and a remainder."""

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        parts = {
            node: part for node in loop.body if isinstance(node, Op) and (part := _part(node, loop.index))
        }
        radices = {radix for _, radix in parts.values()}
        count = constant_int(loop.count) or 0
        radix = radices.pop() if len(radices) == 1 else count
        if radix >= count or count % radix or loop.keep_going is not None:
            super().visit_loop(loop, new)
            return
        high, low, whole = primed_index(loop), primed_index(loop), Value()
        digits = {"quotient": high, "remainder": low, "multiple": whole}
        body: list[ir.Node] = [Op(whole, "mul", (high, Const(radix)), loop.span)]
        body.append(Op(loop.index, "add", (whole, low), loop.span))
        for node in loop.body:
            if isinstance(node, Op) and node in parts:
                node = evolve(node, opcode="copy", args=(digits[parts[node][0]],))
            body.append(node)
        around = [Carried(fresh(c.value), c.init, fresh(c.result), c.result) for c in loop.carried]
        within = []
        for variable, outer in zip(loop.carried, around, strict=True):
            assert isinstance(outer.next, Value)
            within.append(Carried(variable.value, outer.value, variable.next, outer.next))
        inner = Loop(low, Const(radix), tuple(within), tuple(body), loop.info)
        with self.version(f"made into {count // radix} runs of {radix} iterations"):
            info = ir.LoopInfo(loop.span)
            super().visit_loop(Loop(high, Const(count // radix), tuple(around), (inner,), info), new)


def _part(op: Op, index: Value) -> tuple[str, int] | None:
    """Return which part of a division of the index the operation takes, and the divisor."""
    constant = constant_int(op.args[-1])
    if op.args[0] is not index or not constant:
        return None
    if op.opcode in ("sar", "shr") and constant > 0:
        return "quotient", 1 << constant
    if op.opcode in ("div", "rem") and constant > 1:
        return "quotient" if op.opcode == "div" else "remainder", constant
    if op.opcode == "and" and constant > 0 and (constant + 1).bit_count() == 1:
        return "remainder", constant + 1
    if op.opcode == "and" and constant < -1 and (-constant).bit_count() == 1:
        return "multiple", -constant
    return None
