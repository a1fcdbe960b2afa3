"""Finds the values that every iteration of an outer loop computes again, although they vary within it.

In `for p { for o { ... bias[o] * 2 ... } }` the product is no invariant of either loop, but each `p` goes
through the same sequence of products. Such a value *recurs*: it depends only on the indices of inner loops,
on values from outside the nest, and on arrays that the nest does not write.
"""

from __future__ import annotations

from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import written_arrays
from lang.middle.analysis.uses import free_operands
from lang.middle.ir import Body, Load, Loop, Node, Op, Operand, Value

LEAST_REUSE = 4  # iterations of an outer loop that can repay doing any of its work beforehand


class RecurringValues:
    """The recurring values of one outer loop. Ask `operand in values` for those, and for its invariants."""

    def __init__(self, outer: Loop, affine: AffineAnalysis) -> None:
        self.outer = outer
        self.indices: dict[Value, frozenset[Loop]] = {}  # the inner loops with which each value varies
        self.paths: dict[Node, tuple[Loop, ...]] = {}  # each recurring node, with the inner loops around it
        self._affine = affine
        self._written = written_arrays(ir.walk(outer.body))
        if _is_regular(outer) and affine.ranges.max_trips(outer) >= LEAST_REUSE:
            self._scan(outer.body, ())

    def __contains__(self, operand: Operand) -> bool:
        return operand in self.indices or not self._affine.varies(operand, self.outer)

    def _scan(self, body: Body, path: tuple[Loop, ...]) -> None:
        for node in body:
            inputs = free_operands(node)
            if self._only_computes(node) and all(operand in self for operand in inputs):
                varying = (self.indices.get(each, ()) for each in inputs if isinstance(each, Value))
                self.indices.update(dict.fromkeys(ir.results(node), frozenset[Loop]().union(*varying)))
                self.paths[node] = path
            elif (
                isinstance(node, Loop)
                and _is_regular(node)
                and not self._affine.varies(node.bound, self.outer)
            ):
                self.indices[node.index] = frozenset([node])
                self._scan(node.body, (*path, node))

    def _only_computes(self, node: Node) -> bool:
        for each in ir.walk((node,)):
            is_steady_load = isinstance(each, Load) and each.place.array not in self._written
            if not (isinstance(each, Op) or is_steady_load or (isinstance(each, Loop) and _is_regular(each))):
                return False
        return True


def _is_regular(loop: Loop) -> bool:
    return loop.keep_going is None and not ir.has_fence(loop)
