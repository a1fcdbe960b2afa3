"""Finds the instruction on register pairs that does an operation on double words, if the machine has one.

This is maximal munch: of the instructions that match, the one that absorbs the most operations wins. In a
meaning, `i64(s)` and `zext(s)` accept any double word whose range shows that its low word says it all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from attrs import frozen

from backend.select.double_words.word_arithmetic import Words
from backend.select.matching import Bindings, Match, fill_operands, unchanged_range
from backend.select.patterns import ComputePattern, PatternTable
from isa.meaning import Apply, Expr, Literal, Ref, is_wide
from lang.middle.algebra import MIRRORED, ZERO, constant_int
from lang.middle.analysis.ranges import Ranges
from lang.middle.ir import Op, Operand, Value
from lang.middle.opcodes import OPCODES
from lang.signature import Element
from lang.types import I32, I64

_EXTENSIONS = {"sext": Element.I32, "zext": Element.U32}


@frozen
class PartialMatch:
    """A match so far."""

    bound: Bindings
    absorbed: int = 0


class PairMatcher:
    """Matches against the kernel as it was, and fills the operands with the words that replace its values."""

    def __init__(
        self,
        patterns: PatternTable,
        definitions: Mapping[Value, Op],
        uses: Mapping[Value, int],
        ranges: Ranges,
        words: Callable[[Operand], Words],
    ) -> None:
        """`words` gives the halves of an old operand. Of one that is a word already, only `low` is read."""
        self._patterns = patterns.on_pairs
        self._definitions, self._uses, self._ranges, self._words = definitions, uses, ranges, words

    def best(self, opcode: str, args: Sequence[Operand]) -> tuple[ComputePattern, Match] | None:
        """Return the best instruction for an operation, with its operands."""
        best, best_rank = None, (0, 0.0)
        for pattern in self._patterns:
            for partial in self._match_root(pattern.tree, opcode, args):
                match = fill_operands(pattern.desc, partial.bound)
                rank = (-partial.absorbed, pattern.desc.cost)
                if match and (best is None or rank < best_rank):
                    best, best_rank = (pattern, match), rank
        return best

    def _match_root(self, tree: Expr, opcode: str, args: Sequence[Operand]) -> Iterator[PartialMatch]:
        yield from self._match_operation(tree, opcode, args, PartialMatch({}))
        match tree:
            case Apply("add", (Apply("pair", (Ref(name), Ref())), rest)) if opcode != "add":
                from_zero = PartialMatch({(name, 0): ZERO, (name, 1): ZERO}, absorbed=-1)
                yield from self._match_operation(rest, opcode, args, from_zero)

    def _match_operation(
        self, expr: Expr, opcode: str, args: Sequence[Operand], so_far: PartialMatch, is_exact: bool = False
    ) -> Iterator[PartialMatch]:
        """An operation on words that `is_exact` also matches the same one on double words."""
        if not isinstance(expr, Apply) or is_wide(expr.args[0]) != (args[0].type is I64 or is_exact):
            return
        if expr.opcode == opcode:
            yield from self._match_each(expr.args, args, so_far)
        if expr.opcode == (opcode if OPCODES[opcode].commutative else MIRRORED.get(opcode)):
            yield from self._match_each(expr.args, args[::-1], so_far)

    def _match_each(
        self, exprs: Sequence[Expr], args: Sequence[Operand], so_far: PartialMatch
    ) -> list[PartialMatch]:
        found = [so_far]
        for expr, arg in zip(exprs, args, strict=True):
            found = [longer for partial in found for longer in self._match_value(expr, arg, partial)]
        return found

    def _match_value(self, expr: Expr, operand: Operand, so_far: PartialMatch) -> Iterator[PartialMatch]:
        match expr:
            case Ref():
                yield from _bind(so_far, {expr: self._words(operand).low})
            case Literal(number) if number == constant_int(operand):
                yield so_far
            case Apply("pair", (Ref() as low, Ref() as high)) if operand.type is I64:
                yield from _bind(so_far, dict(zip((low, high), self._words(operand), strict=True)))
            case Apply("pair", (Literal(int(low)), Literal(int(high)))):
                if constant_int(operand) == high << I32.bits | low & I32.mask:
                    yield so_far
            case Apply("sext" | "zext" as extension, (word,)):
                if self._ranges(operand).fits(_EXTENSIONS[extension]):
                    yield from self._match_value(word, self._unextended(operand), so_far)
            case Apply():
                limits = unchanged_range(expr)
                if limits and self._ranges(operand).within(*limits):
                    yield from self._match_value(expr.args[0], operand, so_far)
                yield from self._match_definition(expr, operand, so_far)

    def _match_definition(
        self, expr: Apply, operand: Operand, so_far: PartialMatch
    ) -> Iterator[PartialMatch]:
        op, is_exact = self._absorbable(operand), False
        if op and op.opcode == "sext":
            op = self._absorbable(op.args[0])
            if not op or not self._ranges.is_exact_product(op):
                return
            is_exact = True
        if op:
            longer = PartialMatch(so_far.bound, so_far.absorbed + 1)
            yield from self._match_operation(expr, op.opcode, op.args, longer, is_exact)

    def _absorbable(self, operand: Operand) -> Op | None:
        if isinstance(operand, Value) and self._uses.get(operand) == 1:
            return self._definitions.get(operand)
        return None

    def _unextended(self, operand: Operand) -> Operand:
        op = self._definitions.get(operand) if isinstance(operand, Value) else None
        return op.args[0] if op and op.opcode in _EXTENSIONS else operand


def _bind(so_far: PartialMatch, values: Mapping[Ref, Operand]) -> Iterator[PartialMatch]:
    """Yield the match with more operands filled, unless one of them holds something else already."""
    bound = dict(so_far.bound)
    if all(bound.setdefault((ref.name, ref.lane), value) == value for ref, value in values.items()):
        yield PartialMatch(bound, so_far.absorbed)
