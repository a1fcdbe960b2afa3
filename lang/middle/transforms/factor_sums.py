"""Takes an offset out of a sum of products: `sum((x + z) * w)` becomes `sum(x * w) + z * sum(w)`.

That pays where `w` and `z` recur in an outer loop and `x` does not, as with the weights and the zero point of
a quantised layer, since `precompute` can then find the last term once. Wrapping arithmetic keeps it exact.
"""

from __future__ import annotations

from collections import defaultdict
from functools import reduce

from attrs import evolve, frozen

from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.recurring import RecurringValues
from lang.middle.analysis.reductions import Reduction, reductions
from lang.middle.analysis.uses import use_counts
from lang.middle.builder import Substitution, zero
from lang.middle.ir import Carried, Kernel, Loop, Node, Op, Operand, Value
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.loop_builder import LoopBuilder, Values, as_new_loops
from lang.middle.transforms.precompute import precompute
from lang.types import I32


def factor_and_precompute(kernel: Kernel, as_records: bool = False) -> Kernel:
    """Return the kernel with offsets taken out of its sums and found once, or itself if it has none."""
    affine = AffineAnalysis(kernel)
    uses = use_counts(kernel.body, kernel.result)
    sums: dict[Value, _Sum] = {}
    for outer in ir.loops(kernel.body):
        recurring = RecurringValues(outer, affine)
        for body in (loop.body for loop in ir.loops(outer.body) if loop.index in recurring.indices):
            for root, terms in _flatten_sums(body, uses).items():
                if root not in sums and (found := _split_terms(terms, recurring, affine)):
                    sums[root] = found
    return precompute(cleanup(_Factorer(kernel, sums).run()), as_records=as_records) if sums else kernel


@frozen
class _Product:
    """Stands for `(data + offset) * weight`, or with `sub` for `(data - offset) * weight`."""

    data: Operand
    opcode: str
    offset: Operand
    weight: Operand


@frozen
class _Sum:
    """The terms of a sum, by what becomes of them."""

    recurring: RecurringValues
    steady: list[Operand]  # those that recur
    products: list[_Product]
    others: list[Operand]


def _flatten_sums(body: ir.Body, uses: dict[Value, int]) -> dict[Value, list[Operand]]:
    """Return each largest sum in the body with its terms."""
    sums: dict[Value, list[Operand]] = {}
    for node in body:
        if isinstance(node, Op) and node.opcode == "add" and node.result.type is I32:
            terms: list[Operand] = []
            for arg in node.args:
                if isinstance(arg, Value) and arg in sums and uses[arg] == 1:
                    terms += sums.pop(arg)
                else:
                    terms.append(arg)
            sums[node.result] = terms
    return sums


def _split_terms(terms: list[Operand], recurring: RecurringValues, affine: AffineAnalysis) -> _Sum | None:
    found = _Sum(recurring, [], [], [])
    for term in terms:
        if term in recurring:
            found.steady.append(term)
        elif product := _as_product(term, recurring, affine):
            found.products.append(product)
        else:
            found.others.append(term)
    return found if found.products else None


def _as_product(term: Operand, recurring: RecurringValues, affine: AffineAnalysis) -> _Product | None:
    def operands(value: Operand, opcode: str) -> tuple[Operand, ...]:
        op = affine.definitions.get(value) if isinstance(value, Value) else None
        return op.args if op and op.opcode == opcode else ()

    factors = operands(term, "mul")
    for shifted, weight in (factors, factors[::-1]) if factors else ():
        added, taken = operands(shifted, "add"), operands(shifted, "sub")
        for opcode, pair in (("add", added), ("add", added[::-1]), ("sub", taken)):
            if pair and weight in recurring and pair[1] in recurring:
                return _Product(pair[0], opcode, pair[1], weight)
    return None


class _Factorer(LoopBuilder):
    def __init__(self, kernel: Kernel, sums: dict[Value, _Sum]) -> None:
        super().__init__(kernel)
        self.sums = sums
        self.summed_ahead: set[Value] = set()  # the sums whose steady part has a loop of its own

    def visit(self, node: Node, new: Substitution) -> None:
        if not isinstance(node, Op) or node.result not in self.sums:
            super().visit(node, new)
            return
        found = self.sums[node.result]
        terms = [] if node.result in self.summed_ahead else [self._steady_part(found, new)]
        terms += map(new, found.others)
        terms += (self.op("mul", new(each.data), new(each.weight)) for each in found.products)
        new[node.result] = reduce(lambda a, b: self.op("add", a, b, name=node.result.name), terms)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        inits = {}
        for carried, reduction in reductions(loop).items():
            if (
                isinstance(carried.next, Value)
                and carried.next in self.sums
                and reduction == Reduction("add")
            ):
                inits[carried] = self._sum_ahead(loop, carried, self.sums[carried.next], new)
                self.summed_ahead.add(carried.next)
        variables = (evolve(carried, init=inits.get(carried, carried.init)) for carried in loop.carried)
        super().visit_loop(evolve(loop, carried=tuple(variables)), new)

    def _sum_ahead(self, loop: Loop, carried: Carried, found: _Sum, new: Substitution) -> Operand:
        """Emit a loop that adds up the steady part of a reduction, and return the variable's new start."""
        nodes = as_new_loops(node for node in loop.body if node in found.recurring.paths)

        def iteration(index: Value, values: Values) -> Values:
            own = Substitution({**new, loop.index: index})
            self.copy(nodes, own)
            return [self.op("add", values[0], self._steady_part(found, own))]

        (total,) = self.build_loop(loop, new(loop.bound), loop.info.for_copy(), [zero(I32)], iteration)
        return self.op("add", new(carried.init), total, name=carried.value.name)

    def _steady_part(self, found: _Sum, new: Substitution) -> Operand:
        weights: defaultdict[tuple[str, Operand], list[Operand]] = defaultdict(list)
        for each in found.products:
            weights[each.opcode, each.offset].append(new(each.weight))
        total = self._add_up([new(term) for term in found.steady])
        for (opcode, offset), group in weights.items():
            total = self.op(opcode, total, self.op("mul", self._add_up(group), new(offset)))
        return total

    def _add_up(self, terms: list[Operand]) -> Operand:
        start: Operand = zero(I32)
        return reduce(lambda a, b: self.op("add", a, b), terms, start)
