"""Turns each loop that only decides whether some code runs into an `If`, which needs no counter."""

from __future__ import annotations

from backend.select.instr_info import InstrInfo
from lang.middle import ir
from lang.middle.algebra import ZERO
from lang.middle.analysis.ranges import value_ranges
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import If, Kernel, Loop, Merged


def branch_on_guard_loops(kernel: Kernel, instr_info: InstrInfo) -> Kernel:
    """Return the kernel with those loops as `If`s, unless the machine skips an empty loop for free."""
    hardware = instr_info.machine.loops
    if (hardware.skips_empty and hardware.depth) or not any(map(_is_guard, ir.loops(kernel.body))):
        return kernel
    if not (instr_info.can_branch(negated=False) and instr_info.can_branch(negated=True)):
        return kernel
    return _GuardLoopRewriter(kernel.span, value_ranges(kernel)).rewrite(kernel)


def _is_guard(loop: Loop) -> bool:
    return loop.info.max_trips == 1 and not loop.info.is_remainder and not ir.has_fence(loop)


class _GuardLoopRewriter(IRBuilder):
    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if not _is_guard(loop) or not self.ranges(loop.bound).boolean:
            super().visit_loop(loop, new)
            return
        new[loop.index] = ZERO
        new.update((carried.value, new(carried.init)) for carried in loop.carried)
        merged = tuple(Merged(carried.result, carried.init, carried.next) for carried in loop.carried)
        likelihood = 0 if loop.info.is_unusual else 1
        self.visit_if(If(loop.bound, loop.body, merged, likelihood, loop.span), new(loop.bound), new)
