"""Matches the instructions on accumulators, and finds those that fill, copy and take apart one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from attrs import evolve, frozen

from backend.select.double_words.pair_instructions import PairMatcher, PartialMatch
from backend.select.double_words.word_arithmetic import Words
from backend.select.instr_info import InstrInfo
from backend.select.matching import Match, fill_operands
from backend.select.patterns import ComputePattern, InstrDesc
from isa.meaning import Apply, Assign, Ref, is_wide, refs, subexpressions
from lang.diagnostics import Span
from lang.middle import ir
from lang.middle.algebra import ZERO
from lang.middle.analysis.ranges import Ranges
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Const, MachineOp, Op, Operand, Value
from lang.middle.opcodes import OPCODES
from lang.signature import Element
from lang.types import I32, I64, Type


class AccumulatorTile(NamedTuple):
    """An instruction that computes a value. Its operands are filled with values of the same kernel."""

    pattern: ComputePattern
    match: Match

    @property
    def wide_operands(self) -> dict[str, Operand]:
        """Return what it reads whole, by operand."""
        return {ref.name: self.match.registers[ref.name][0] for ref in refs(self.pattern.tree) if ref.wide}

    @property
    def shifts_by_register(self) -> bool:
        """Return whether it takes a shift count that may be out of range."""
        for part in subexpressions(self.pattern.tree):
            match part:
                case Apply("shl" | "sar" | "shr", (_, count)):
                    if any(ref.name in self.match.registers for ref in refs(count)):
                        return True
        return False

    def machine_op(self, reads: Mapping[str, Operand], wide: Type, name: str, span: Span) -> MachineOp:
        """Return the instruction as a node that reads these values instead."""
        desc, tree = self.pattern.desc, self.pattern.tree
        return MachineOp(
            desc.position,
            desc.instruction.mnemonic,
            (Value(wide if is_wide(tree) else I32, name),),
            tuple((operand, (value,)) for operand, value in reads.items()),
            tuple(self.match.immediates.items()),
            isinstance(tree, Apply) and OPCODES[tree.opcode].is_comparison,
            span,
        )


class AccumulatorMatcher(PairMatcher):
    """Matches as for pairs, but leaves each operand whole."""

    def __init__(
        self,
        instr_info: InstrInfo,
        definitions: Mapping[Value, Op],
        uses: Mapping[Value, int],
        ranges: Ranges,
    ) -> None:
        super().__init__(instr_info, definitions, uses, ranges, lambda operand: Words(operand, operand))
        self._instr_info, self._patterns = instr_info, instr_info.on_accumulators
        self._root: Operand | None = None

    def tiles(self, operand: Operand, wide: bool) -> list[AccumulatorTile]:
        """Return the instructions that give a value, in an accumulator or as a word, with the best first."""
        self._root = operand
        ranked = []
        for pattern in self._patterns:
            if is_wide(pattern.tree) != wide:
                continue
            for partial in self._match_value(pattern.tree, operand, PartialMatch({})):
                # A flag that is read as a number can only be given 0 or 1.
                flags = [partial.bound.get((name, 0), ZERO) for name in pattern.desc.booleans]
                match = fill_operands(pattern.desc, partial.bound)
                if match and all(self._ranges(flag).boolean for flag in flags):
                    rank = -partial.absorbed, len(match.registers), pattern.desc.cost + self._move_cost(match)
                    ranked.append((rank, AccumulatorTile(pattern, match)))
        return [tile for _, tile in sorted(ranked, key=lambda each: each[0])]

    def _move_cost(self, match: Match) -> float:
        """Return the cost of bringing the words that a match reads from the data class."""
        info = self._instr_info
        files = [file for file in map(match.class_of, match.registers) if file != info.accumulator_class]
        return sum(info.route_cost(info.data_class, file) for file in files)

    def _absorbable(self, operand: Operand) -> Op | None:
        if isinstance(operand, Value) and operand is self._root:
            return self._definitions.get(operand)
        return super()._absorbable(operand)

    def _match_definition(
        self, expr: Apply, operand: Operand, so_far: PartialMatch
    ) -> Iterator[PartialMatch]:
        yield from super()._match_definition(expr, operand, so_far)
        # A product of words also matches one of double words that is proven to fit a word.
        op = self._absorbable(operand)
        if op and op.opcode == expr.opcode == "mul" and op.result.type is I64 and not is_wide(expr):
            is_exact = all(self._ranges(value).fits(Element.I32) for value in (operand, *op.args))
            if is_exact:
                factors = [self._unextended(arg) for arg in op.args]
                longer = evolve(so_far, absorbed=so_far.absorbed + 1)
                yield from self._match_each(expr.args, factors, longer)
                yield from self._match_each(expr.args, factors[::-1], longer)


@frozen
class Recipe:
    """Instructions that compute one value from the `parameters`. The last of them gives it."""

    parameters: tuple[Value, ...]
    steps: tuple[MachineOp, ...]

    def class_reading(self, parameter: Value, instr_info: InstrInfo) -> str | None:
        """Return the register class in which a parameter is first needed."""
        for step in self.steps:
            for name, values in step.reads:
                if parameter in values:
                    return instr_info.descs[step.opcode].slots[name].register_class
        return None

    def emit(self, build: IRBuilder, name: str, *args: Operand) -> Operand:
        new = Substitution(zip(self.parameters, args, strict=True))
        for step in self.steps:
            (result,) = step.results
            new[result] = named = Value(result.type, name)
            reads = tuple((operand, tuple(map(new, values))) for operand, values in step.reads)
            build.emit_machine_op(evolve(step, results=(named,), reads=reads, span=build.span))
        return named


@frozen
class AccumulatorMoves:
    """The ways into and out of an accumulator. A word operand that is given one reads its low word."""

    extend: Recipe  # from a word
    high: Recipe  # to a value whose low word is the accumulator's high one
    join: Recipe  # from a low word and a high one
    copy: Recipe


@lru_cache(maxsize=8)
def accumulator_moves(instr_info: InstrInfo) -> AccumulatorMoves | str:
    """Return how double words move through the machine's accumulators, or else what it has no way to do."""
    if not instr_info.on_accumulators:
        return "works on one"
    build = IRBuilder(instr_info.machine.span)
    low, high, whole, bits = Value(), Value(), Value(I64), Const(I32.bits)
    extended = build.raw("sext", low)
    shifted = [build.raw(opcode, whole, bits) for opcode in ("sar", "shr")]
    highs = [*(build.raw("low", each) for each in shifted), shifted[0]]
    halves = build.raw("shl", build.raw("sext", high), bits), build.raw("zext", low)
    joined = [build.raw(opcode, *halves) for opcode in ("or", "add")]
    finder = _RecipeFinder(instr_info, build, whole)

    extend = finder.find([extended], low)
    extract = finder.find(highs, finder.held)
    join = finder.find(joined, low, high)
    if extend is None:
        return "puts a word in one, as `acc = i64(a)` does"
    if extract is None:
        return "reads the bits above the low word, as `d = i32(acc >> 32)` does"
    if join is None:
        return "sets the bits above the low word, as `acc = i64(a) << 32 | zext(i32(acc))` does"
    return AccumulatorMoves(extend, extract, join, finder.plain_copy() or _copy_by_halves(extract, join))


def _copy_by_halves(extract: Recipe, join: Recipe) -> Recipe:
    (whole,) = extract.parameters
    build = IRBuilder(extract.steps[0].span)
    join.emit(build, "", whole, extract.emit(build, "", whole))
    return Recipe((whole,), tuple(node for node in build.finish() if isinstance(node, MachineOp)))


class _RecipeFinder:
    """Covers small trees by maximal munch. In a recipe, `held` takes the place of the double word `whole`."""

    def __init__(self, instr_info: InstrInfo, build: IRBuilder, whole: Value) -> None:
        self._instr_info, self._whole = instr_info, whole
        self._definitions = {node.result: node for node in ir.walk(build.finish()) if isinstance(node, Op)}
        uses = defaultdict(int, dict.fromkeys(self._definitions, 1))
        self._matcher = AccumulatorMatcher(instr_info, self._definitions, uses, build.ranges)
        self.held = Value(instr_info.accumulator_type)

    def find(self, spellings: Sequence[Value], *parameters: Value) -> Recipe | None:
        """Return the shortest recipe for any of several ways to compute one value."""
        covers = filter(None, map(self._cover, spellings))
        steps = min(covers, key=len, default=None)
        return Recipe(parameters, tuple(steps)) if steps else None

    def plain_copy(self) -> Recipe | None:
        for tile in self._matcher.tiles(self._whole, wide=True):
            if is_copy(tile.pattern.desc):
                step = self._step(tile, dict.fromkeys(tile.match.registers, self.held))
                return Recipe((self.held,), (step,))
        return None

    def _cover(self, value: Operand) -> list[MachineOp] | None:
        for tile in self._matcher.tiles(value, wide=value.type is I64):
            steps: list[MachineOp] = []
            reads: dict[str, Operand] = {}
            for name, (operand,) in tile.match.registers.items():
                if name not in tile.wide_operands:
                    if operand in self._definitions or operand is self._whole:
                        break
                    reads[name] = operand
                elif operand is self._whole:
                    reads[name] = self.held
                elif operand is not value and (earlier := self._cover(operand)):
                    steps += earlier
                    reads[name] = earlier[-1].results[0]
                else:
                    break
            else:
                return [*steps, self._step(tile, reads)]
        return None

    def _step(self, tile: AccumulatorTile, reads: Mapping[str, Operand]) -> MachineOp:
        return tile.machine_op(reads, self.held.type, "", self._instr_info.machine.span)


def is_copy(desc: InstrDesc) -> bool:
    """Return whether an instruction just copies one whole accumulator to another."""
    match desc.instruction.effects:
        case (Assign(Ref(wide=True), Ref(wide=True), None),):
            return True
    return False
