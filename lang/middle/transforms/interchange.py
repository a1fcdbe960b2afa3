"""Moves an innermost loop outwards, for as long as it carries no dependence in its new place.

An update such as `c[j] += a[k] * b[k][j]` then stays at one element, which scalar promotion can keep in a
register. This is loop interchange (Allen and Kennedy, 1984).

The test is made on the result, and suffices: iterations that share an element keep their order.
"""

from __future__ import annotations

from attrs import evolve

from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import carried_by, written_arrays
from lang.middle.ir import Kernel, Load, Loop, Op, Value
from lang.middle.transforms.simplify import Simplifier


def interchange(kernel: Kernel) -> Kernel:
    """Return the kernel with each innermost loop moved outwards, or the kernel itself if none can be."""
    moved = kernel
    for loop in filter(ir.is_hot_innermost, ir.loops(kernel.body)):
        while further := _move_out_one_level(moved, loop.index):
            moved = further
    return kernel if moved is kernel else Simplifier(moved).run()


def _move_out_one_level(kernel: Kernel, index: Value) -> Kernel | None:
    """Swap the loop that has this index with the loop around it, if that keeps the meaning."""
    for outer in ir.loops(kernel.body):
        inner = outer.body[-1] if outer.body else None
        if isinstance(inner, Loop) and inner.index is index and _can_swap(outer, inner, kernel):
            swapped = evolve(inner, body=(evolve(outer, body=outer.body[:-1] + inner.body),))
            attempt = _replace_loop(kernel, outer, swapped)
            return None if carried_by(swapped, AffineAnalysis(attempt)) else attempt
    return None


def _can_swap(outer: Loop, inner: Loop, kernel: Kernel) -> bool:
    """Return whether a loop and the one that ends its body have a form that can be swapped."""
    for loop in (outer, inner):
        if loop.carried or loop.keep_going is not None or loop.info.requested_unroll is not None:
            return False
    # What stands before the inner loop moves into it, so it must not depend on what that loop stores.
    written = written_arrays(ir.walk(inner.body))
    for node in outer.body[:-1]:
        is_safe_load = isinstance(node, Load) and node.place.array not in written
        if not isinstance(node, Op) and not is_safe_load:
            return False
    if inner.count is None or ir.has_fence(inner):
        return False
    return not AffineAnalysis(kernel).varies(inner.count, outer)


def _replace_loop(kernel: Kernel, old: Loop, new: Loop) -> Kernel:
    return evolve(
        kernel, body=ir.map_loops(kernel.body, lambda loop: new if loop.index is old.index else loop)
    )
