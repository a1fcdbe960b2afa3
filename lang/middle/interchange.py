"""Swaps an innermost loop with the one around it, where that leaves no dependence in the new outer loop.

An update such as `c[j] += a[k] * b[k][j]` then stays at one element, which `promote` can keep in a register.
The test is made on the result, and suffices: iterations that share an element keep their order.
"""

from __future__ import annotations

from attrs import evolve

from lang.middle.affine import Affine
from lang.middle.dependence import carried_by, written_arrays
from lang.middle.ir import Kernel, Load, Loop, Node, Op, is_innermost
from lang.middle.simplify import Simplifier


def interchange(kernel: Kernel) -> Kernel:
    """The kernel itself if no loops can be swapped."""
    affine, swapped = Affine(kernel), []

    def visited(node: Node) -> Node:
        if not isinstance(node, Loop) or node.remainder:
            return node
        turned = _turned(node, affine)
        if turned and not carried_by(turned, Affine(_with(kernel, node, turned))):
            swapped.append(turned)
            return turned
        return evolve(node, body=tuple(map(visited, node.body)))

    body = tuple(map(visited, kernel.body))
    return Simplifier(evolve(kernel, body=body)).run() if swapped else kernel


def _turned(outer: Loop, affine: Affine) -> Loop | None:
    """What stands before the inner loop moves into it, so it must not depend on what that loop stores."""
    *before, inner = outer.body or (None,)
    if not isinstance(inner, Loop) or not is_innermost(inner) or affine.varies(inner.count, outer):
        return None
    written = written_arrays(inner.body)
    movable = (isinstance(n, Op) or (isinstance(n, Load) and n.place.array not in written) for n in before)
    plain = (not loop.carried and loop.keep_going is None and loop.unroll is None for loop in (outer, inner))
    if not all(movable) or not all(plain):
        return None
    return evolve(inner, body=(evolve(outer, body=(*before, *inner.body)),))


def _with(kernel: Kernel, old: Loop, new: Loop) -> Kernel:
    def replaced(node: Node) -> Node:
        if node is old:
            return new
        return evolve(node, body=tuple(map(replaced, node.body))) if isinstance(node, Loop) else node

    return evolve(kernel, body=tuple(map(replaced, kernel.body)))
