"""Moves an innermost loop outwards, for as long as it carries no dependence in its new place.

An update such as `c[j] += a[k] * b[k][j]` then stays at one element, which `promote` can keep in a register.
The test is made on the result, and suffices: iterations that share an element keep their order.
"""

from __future__ import annotations

from attrs import evolve

from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import carried_by, written_arrays
from lang.middle.ir import Kernel, Load, Loop, Node, Op, Value, has_fence, is_innermost, loops, walk
from lang.middle.transforms.simplify import Simplifier


def interchange(kernel: Kernel) -> Kernel:
    """The kernel itself if no loop can be moved."""
    moved = kernel
    for index in [
        loop.index for loop in loops(kernel.body) if is_innermost(loop) and not loop.info.is_remainder
    ]:
        while outer := next((loop for loop in loops(moved.body) if _ends_with(loop, index)), None):
            turned = _turned(outer, AffineAnalysis(moved))
            if turned is None or carried_by(turned, AffineAnalysis(attempt := _with(moved, outer, turned))):
                break
            moved = attempt
    return kernel if moved is kernel else Simplifier(moved).run()


def _ends_with(loop: Loop, index: Value) -> bool:
    return any(isinstance(last, Loop) and last.index is index for last in loop.body[-1:])


def _turned(outer: Loop, affine: AffineAnalysis) -> Loop | None:
    """What stands before the inner loop moves into it, so it must not depend on what that loop stores."""
    *before, inner = outer.body
    assert isinstance(inner, Loop)
    written = written_arrays(walk(inner.body))
    movable = (isinstance(n, Op) or (isinstance(n, Load) and n.place.array not in written) for n in before)
    plain = (
        not loop.carried and loop.keep_going is None and loop.info.requested_unroll is None
        for loop in (outer, inner)
    )
    if not all(movable) or not all(plain) or affine.varies(inner.count, outer) or has_fence(inner):
        return None
    return evolve(inner, body=(evolve(outer, body=(*before, *inner.body)),))


def _with(kernel: Kernel, old: Loop, new: Loop) -> Kernel:
    def replaced(node: Node) -> Node:
        if node is old:
            return new
        return evolve(node, body=tuple(map(replaced, node.body))) if isinstance(node, Loop) else node

    return evolve(kernel, body=tuple(map(replaced, kernel.body)))
