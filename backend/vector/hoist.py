"""Moves a vector instruction out of a loop when it would fill its buffer with the same thing every time.

This is what keeps a layer's weights in the scratchpad while its inputs stream past.
"""

from __future__ import annotations

from collections import Counter

from attrs import evolve

from lang.middle.algebra import ZERO
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Array, Intrinsic, Kernel, Loop, Node, Operand, Store, operands, walk


def hoist_intrinsics(kernel: Kernel) -> Kernel:
    return _Hoister(kernel).rewrite(kernel)


class _Hoister(IRBuilder):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.span)
        self._writers = _writes(kernel.body)
        self._open: list[tuple[Operand, Counter[Array]]] = []  # each loop's count, and what it still writes

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        self._open.append((new(loop.count), _writes(loop.body)))
        super().visit_loop(loop, new)
        self._open.pop()

    def visit(self, node: Node, new: Substitution) -> None:
        if not isinstance(node, Intrinsic):
            super().visit(node, new)
            return
        node, depth = new.intrinsic(node), self.level
        target = node.writes
        while depth and target.space and self._writers[target.place.array] == 1 and self._steady(node, depth):
            depth -= 1
            count, written = self._open[depth]
            del written[target.place.array]
            runs = self.op("gt", count, ZERO)  # where the loop would not have run, nothing may be touched
            node = evolve(
                node, sizes=tuple((n, self.op("select", runs, size, ZERO)) for n, size in node.sizes)
            )
        self.emit(node, depth)

    def _steady(self, node: Intrinsic, depth: int) -> bool:
        written = self._open[depth - 1][1]
        return all(self.depth(operand) < depth for operand in operands(node)) and not any(
            source.place.array in written for source in node.reads
        )


def _writes(body: tuple[Node, ...]) -> Counter[Array]:
    nodes = (node for node in walk(body) if isinstance(node, Store | Intrinsic))
    return Counter((node.writes if isinstance(node, Intrinsic) else node).place.array for node in nodes)
