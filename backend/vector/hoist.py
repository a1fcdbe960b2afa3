"""Moves a vector instruction out of a loop when it would fill its buffer with the same thing every time.

This is what keeps a layer's weights in the scratchpad while its inputs stream past.
"""

from __future__ import annotations

from collections import Counter

from attrs import evolve

from lang.middle.algebra import ONE, ZERO
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Array, Body, Intrinsic, Kernel, Loop, Node, Operand, Store, operands, walk


def hoist_intrinsics(kernel: Kernel) -> Kernel:
    """Return the kernel with each loop-invariant intrinsic moved out as far as it can go."""
    return _Hoister(kernel).rewrite(kernel)


class _Hoister(IRBuilder):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.span)
        self._writers = _count_writes(kernel.body)
        self._open_loops: list[tuple[Operand, Counter[Array]]] = []  # a count, and what is still written

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        least = ONE if loop.count is None else new(loop.count)  # without a count, it runs at least once
        self._open_loops.append((least, _count_writes(loop.body)))
        super().visit_loop(loop, new)
        self._open_loops.pop()

    def visit(self, node: Node, new: Substitution) -> None:
        if not isinstance(node, Intrinsic):
            super().visit(node, new)
            return
        node = new.intrinsic(node)
        depth = self.level
        buffer = node.writes.place.array
        # Only the sole writer of a scratchpad buffer may move: nothing else can change what it leaves there.
        movable = bool(node.writes.space) and self._writers[buffer] == 1
        while movable and depth and self._is_invariant(node, depth):
            depth -= 1
            count, written = self._open_loops[depth]
            del written[buffer]
            runs = self.op("gt", count, ZERO)  # where the loop would not have run, nothing may be touched
            sizes = tuple((name, self.op("select", runs, size, ZERO)) for name, size in node.sizes)
            node = evolve(node, sizes=sizes)
        self.emit(node, depth)

    def _is_invariant(self, node: Intrinsic, depth: int) -> bool:
        """Return whether the open loop at this depth changes nothing that the instruction reads."""
        _, written = self._open_loops[depth - 1]
        if any(source.place.array in written for source in node.reads):
            return False
        return all(self.depth(operand) < depth for operand in operands(node))


def _count_writes(body: Body) -> Counter[Array]:
    """Count the stores and intrinsics that write each array."""
    nodes = (node for node in walk(body) if isinstance(node, Store | Intrinsic))
    return Counter((node.writes if isinstance(node, Intrinsic) else node).place.array for node in nodes)
