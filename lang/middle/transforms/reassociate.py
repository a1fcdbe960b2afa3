"""Reorders sums, products and other associative expressions so that the last operand to be ready comes last.

That takes work off recurrences: in `acc + a + b`, only one addition waits for `acc`. Operands are combined
earliest first, as in the tree-height reduction of Baer and Bovet (1968), but in a chosen number of chains,
because a chain of products is what a multiply-accumulate instruction wants. `f32` moves only under fast math.
"""

from __future__ import annotations

import heapq
from functools import reduce
from itertools import count

from attrs import frozen

from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.reductions import SUBTRACTS, is_associative
from lang.middle.builder import Substitution
from lang.middle.ir import Const, Kernel, Loop, Node, Op, Operand, is_innermost
from lang.middle.opcodes import OPCODES
from lang.middle.transforms.dead_code import use_counts
from lang.middle.transforms.recurrences import Readiness, readiness
from lang.middle.transforms.simplify import Simplifier

_MINUS = {plus: minus for minus, plus in SUBTRACTS.items()}


def reassociate(kernel: Kernel, chains: int, fast_math: bool) -> Kernel:
    """Reshape each expression of the innermost loops as up to `chains` chains, joined by a tree."""
    return _Reassociator(kernel, chains, fast_math).run()


@frozen
class _Term:
    ready: float
    value: Operand
    negated: bool = False


class _Reassociator(Simplifier):
    def __init__(self, kernel: Kernel, chains: int, fast_math: bool) -> None:
        super().__init__(kernel)
        self.affine = AffineAnalysis(kernel)
        self.chains, self.fast_math = chains, fast_math
        self.uses = use_counts(kernel.body, kernel.result)
        self.ready = Readiness({}, frozenset())
        self.inner: dict[Operand, Op] = {}  # the operations that a larger expression absorbs
        self.roots: set[Node] = set()

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if is_innermost(loop) and not loop.info.is_remainder:
            self.ready = readiness(loop, self.affine)
            ops = {node.result: node for node in loop.body if isinstance(node, Op) and self._kind(node)}
            for op in ops.values():
                parts = [ops[arg] for arg in op.args if arg in ops and self.uses[ops[arg].result] == 1]
                self.inner.update((part.result, part) for part in parts if self._kind(part) == self._kind(op))
            self.roots = {op for op in ops.values() if any(arg in self.inner for arg in op.args)}
        super().visit_loop(loop, new)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Op) and node.result in self.inner:
            return
        if isinstance(node, Op) and node in self.roots:
            new[node.result] = self._rebuilt(node, self._terms(node, new))
        else:
            super().visit(node, new)

    def _kind(self, op: Op) -> str:
        kind = SUBTRACTS.get(op.opcode, op.opcode)
        return kind if is_associative(kind, self.fast_math) else ""

    def _terms(self, root: Op, new: Substitution) -> list[_Term]:
        """The expression's operands, earliest first."""
        terms = []
        pending: list[tuple[Operand, bool]] = [(root.result, False)]
        while pending:
            operand, negated = pending.pop()
            if op := root if operand == root.result else self.inner.get(operand):
                pending += [(op.args[1], negated != (op.opcode in SUBTRACTS)), (op.args[0], negated)]
            else:
                terms.append(_Term(self.ready(operand), new(operand), negated))
        return sorted(terms, key=lambda term: term.ready)

    def _rebuilt(self, root: Op, terms: list[_Term]) -> Operand:
        def joined(a: _Term, b: _Term) -> _Term:
            ready, kind = max(a.ready, b.ready) + 1, self._kind(root)
            a, b = (b, a) if a.negated else (a, b)
            opcode = kind if a.negated == b.negated else _MINUS[kind]
            partial = next(joins_left) or root.result.name.startswith("..")
            name = _step_name(opcode, b.value) if partial else root.result.name
            return _Term(ready, self.op(opcode, a.value, b.value, name=name), a.negated)

        joins_left = reversed(range(len(terms) - 1))
        length, order = -(-len(terms) // self.chains), count()
        chains = [reduce(joined, terms[at : at + length]) for at in range(0, len(terms), length)]
        heap = sorted((chain.ready, next(order), chain) for chain in chains)
        while len(heap) > 1:
            both = joined(heapq.heappop(heap)[2], heapq.heappop(heap)[2])
            heapq.heappush(heap, (both.ready, next(order), both))
        return heap[0][2].value


def _step_name(opcode: str, term: Operand) -> str:
    """A partial result is nothing that the source names, so the listing shows what it takes in."""
    words = str(term.value) if isinstance(term, Const) else term.name
    return words if words.startswith("..") or not words else f".. {OPCODES[opcode].spelling} {words}"
