"""Splits each `i64` value, variable, parameter and array element into two words.

LLVM's counterpart is integer expansion in type legalisation. What an accumulator can hold is left to
`accumulators.py`. Any other operation is done in the first way that fits:

1. on one word, if value ranges show that the high one only repeats the sign;
2. by one of the machine's instructions on register pairs, if something reads the high word;
3. by a sequence of operations on words.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain

from attrs import evolve, frozen

from asm.program import Half
from backend.mir import Input
from backend.select.double_words.accumulators import assign_accumulators
from backend.select.double_words.carry_free_sums import split_sums
from backend.select.double_words.pair_instructions import PairMatcher
from backend.select.double_words.word_arithmetic import WordArithmetic, Words
from backend.select.instr_info import InstrInfo
from isa.meaning import Apply, is_wide
from lang.middle import ir
from lang.middle.algebra import INVERSE, ONE, ZERO, constant_int
from lang.middle.analysis.ranges import Range, value_ranges
from lang.middle.analysis.uses import use_counts
from lang.middle.builder import IRBuilder, Substitution, fresh
from lang.middle.ir import Array, Carried, Const, Kernel, Load, Loop, Node, Op, Operand, Place, Store, Value
from lang.middle.opcodes import OPCODES
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.signature import Element
from lang.types import I32, I64, Number

_SHIFTS = ("shl", "sar", "shr")
_WORD_BY_WORD = ("copy", "select", "and", "or", "xor", "not", "sext", "zext", "pair", "low", "high")
# The low word of what these give does not depend on the high words of their operands.
_KEEPS_LOW_WORDS_APART = (
    "copy",
    "select",
    "and",
    "or",
    "xor",
    "not",
    "add",
    "sub",
    "mul",
    "neg",
    "shl",
    "low",
)
_TWO = Const(2)


@frozen
class WordKernel:
    """A kernel without `i64`, and what its caller supplies for each word of a scalar parameter."""

    kernel: Kernel
    scalars: Mapping[Value, Input]


def expand_double_words(kernel: Kernel, instr_info: InstrInfo) -> WordKernel:
    """Return the kernel in words. It must have no wide division left."""
    if not _has_double_words(kernel):
        return WordKernel(kernel, {value: Input(name) for name, value in kernel.scalars.items()})
    kernel = assign_accumulators(kernel, instr_info)
    if not any(isinstance(p.tree, Apply) and p.tree.opcode == "add" for p in instr_info.on_pairs):
        kernel = eliminate_dead_code(split_sums(kernel))
    return _Expander(kernel, instr_info).run()


def _has_double_words(kernel: Kernel) -> bool:
    if any(array.element is Element.I64 for array in kernel.arrays):
        return True
    operands = (*kernel.scalars.values(), *kernel.outputs, *ir.all_operands(kernel.body))
    return any(operand.type is I64 for operand in operands)


def _high_words_read(kernel: Kernel) -> set[Operand]:
    """Return the operands whose high words, if they have any, can affect a store or the result."""
    passes_to: defaultdict[Operand, list[Operand]] = defaultdict(list)
    pending = list(kernel.outputs)
    for node in ir.walk(kernel.body):
        if isinstance(node, Loop):
            for carried in node.carried:
                passes_to[carried.result] += [carried.value]
                passes_to[carried.value] += [carried.init, carried.next]
        elif not isinstance(node, Op) or node.opcode not in _KEEPS_LOW_WORDS_APART:
            pending += ir.operands(node)
        elif node.result.type is I64:
            passes_to[node.result] += node.args
    found: set[Operand] = set()
    while pending:
        operand = pending.pop()
        if operand not in found:
            found.add(operand)
            pending += passes_to[operand]
    return found


def _split(entry: Number) -> tuple[int, int]:
    return I32.wrap(int(entry)), int(entry) >> I32.bits


def _as_words(array: Array) -> Array:
    """Return an `i64` array as one of words, with a last dimension for the two halves."""
    if array.element is not Element.I64:
        return array
    shape = None if array.shape is None else (*array.shape, 2)
    data = None if array.data is None else tuple(chain.from_iterable(map(_split, array.data)))
    return evolve(array, element=Element.I32, rank=array.rank + 1, shape=shape, data=data)


class _Expander(IRBuilder):
    def __init__(self, kernel: Kernel, instr_info: InstrInfo) -> None:
        super().__init__(kernel.span, value_ranges(kernel))
        self._kernel, self._instr_info = kernel, instr_info
        self._new = Substitution()
        self._halves: dict[Value, Words] = {}
        self._arrays = {array: _as_words(array) for array in kernel.arrays}
        self._high_read = _high_words_read(kernel)
        has_unsigned_product = instr_info.cost("umulhi", (Value(), Value()), self.ranges) < math.inf
        self._arithmetic = WordArithmetic(self, has_unsigned_product)
        old = {node.result: node for node in ir.walk(kernel.body) if isinstance(node, Op)}
        uses = use_counts(kernel.body, *kernel.outputs)
        self._pairs = PairMatcher(instr_info, old, uses, self.ranges, self._words)

    def run(self) -> WordKernel:
        kernel = self._kernel
        inputs: dict[Value, Input] = {}
        for name, value in kernel.scalars.items():
            if value.type is I64:
                low, high = Value(name=name), Value(name=name)
                inputs |= {low: Input(name, Half.LOW), high: Input(name, Half.HIGH)}
                self._define(value, Words(low, high))
            else:
                inputs[value] = Input(name)
        self.copy(kernel.body, self._new)

        result, result_high = self._new.optional(kernel.result), None
        if kernel.result is not None and kernel.result.type is I64:
            result, result_high = self._words(kernel.result)
        scalars = {name: value for name, value in kernel.scalars.items() if value.type is not I64}
        arrays = tuple(self._arrays.values())
        kernel = evolve(kernel, scalars=scalars, arrays=arrays, body=self.finish())
        return WordKernel(eliminate_dead_code(evolve(kernel, result=result, result_high=result_high)), inputs)

    def _words(self, operand: Operand) -> Words:
        if operand.type is not I64:
            return self._arithmetic.extend(self._new(operand))
        return self._halves[operand] if isinstance(operand, Value) else Words.of(int(operand.value))

    def _define(self, value: Value, words: Words) -> None:
        """Record a value's halves. Where its range gives the high one, no other code for that is kept."""
        known = self.ranges(value)
        high = Range(known.low >> I32.bits, known.high >> I32.bits)
        if known.fits(Element.I32) and isinstance(words.low, Value):
            self.ranges.known[words.low] = known
        if high.low == high.high:
            words = Words(words.low, Const(high.low))
        elif known.fits(Element.I32):
            words = self._arithmetic.extend(words.low)
        self._halves[value] = words

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Op) and I64 in (node.result.type, node.args[0].type):
            self._arithmetic.name = node.result.name
            if node.result.type is I64:
                self._define(node.result, self._double_word(node))
            else:
                new[node.result] = self._word(node)
        elif isinstance(node, Load) and node.result.type is I64:
            guard, name = new.optional(node.guard), node.result.name
            self._define(node.result, Words(*(self.load(at, guard, name) for at in self._places(node.place))))
        elif isinstance(node, Store) and node.value.type is I64:
            for word, place in zip(self._words(node.value), self._places(node.place), strict=True):
                self.store(word, place, new.optional(node.guard))
        else:
            super().visit(node, new)

    def _places(self, place: Place) -> list[Place]:
        whole, array = self._new.place(place), self._arrays[place.array]
        return [Place(array, (*whole.subscripts, half), (*whole.sizes, _TWO)) for half in (ZERO, ONE)]

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        wide = [carried for carried in loop.carried if carried.value.type is I64]
        loop = evolve(loop, carried=tuple(carried for carried in loop.carried if carried not in wide))
        head = self.open(loop, new)
        halves = {carried: [Value(name=carried.value.name) for _ in Half] for carried in wide}
        for carried, values in halves.items():
            for value in values:
                self.declare(value)
            self._define(carried.value, Words(*values))
        self.copy(loop.body, new)
        variables = {}
        for carried, values in halves.items():
            ends = self._words(carried.init), self._words(carried.next)
            variables[carried] = list(map(Carried, values, *ends, map(fresh, values)))
        self.close(loop, head, new, [half for both in variables.values() for half in both])
        for carried, (low, high) in variables.items():
            self._define(carried.result, Words(low.result, high.result))

    def _double_word(self, op: Op) -> Words:
        """Return the halves of an operation's wide result."""
        arithmetic, opcode = self._arithmetic, op.opcode
        if opcode in ("sext", "zext", "pair"):
            low, *high = map(self._new, op.args)
            return arithmetic.extend(low) if opcode == "sext" else Words(low, high[0] if high else ZERO)
        if opcode == "select":
            return arithmetic.select(self._new(op.args[0]), *map(self._words, op.args[1:]))
        if self._stays_in_a_word(op):
            lows = (self._words(arg).low for arg in op.args)
            return arithmetic.extend(self.op(opcode, *lows, name=op.result.name))
        if self._needs_both_words(op) and (results := self._on_pairs(opcode, op.args, op.result.name)):
            return Words(*results)
        if opcode in _SHIFTS:
            return arithmetic.shift(opcode, self._words(op.args[0]), self._new(op.args[1]))
        return arithmetic.apply(opcode, *map(self._words, op.args))

    def _word(self, op: Op) -> Operand:
        """Return the result of an operation that takes double words and gives a word."""
        arithmetic, opcode, name = self._arithmetic, op.opcode, op.result.name
        args = [self._words(arg) for arg in op.args]
        if not all(map(arithmetic.is_extended, args)):
            if results := self._on_pairs(opcode, op.args, name):
                return results[0]
            if opcode in INVERSE and (results := self._on_pairs(INVERSE[opcode], op.args, name)):
                return self.op("xor", results[0], ONE)
        if opcode in ("low", "high"):
            return args[0].low if opcode == "low" else args[0].high
        if opcode == "sat32":
            return arithmetic.saturate(args[0])
        return (
            arithmetic.count_leading_zeros(args[0]) if opcode == "clz" else arithmetic.compare(opcode, *args)
        )

    def _stays_in_a_word(self, op: Op) -> bool:
        """Return whether the same operation on the low words gives the whole result."""
        if not all(self.ranges(value).fits(Element.I32) for value in (op.result, *op.args)):
            return False
        if op.opcode in _SHIFTS:
            is_signed = op.opcode == "shr" and self.ranges(op.args[0]).low < 0
            return self.ranges(op.args[1]).within(0, I32.bits - 1) and not is_signed
        return True

    def _needs_both_words(self, op: Op) -> bool:
        """Return whether bits cross between the words, which is what an instruction on pairs is good for."""
        if op.opcode in _WORD_BY_WORD:
            return False
        if op.opcode in _SHIFTS and (constant_int(op.args[1]) or 0) >= I32.bits:
            return False
        if op.opcode not in _KEEPS_LOW_WORDS_APART:
            return True
        return op.result in self._high_read and not self.ranges(op.result).fits(Element.I32)

    def _on_pairs(self, opcode: str, args: tuple[Operand, ...], name: str) -> tuple[Value, ...]:
        """Emit the machine's own instruction for an operation and return its results, or else none."""
        if opcode in _SHIFTS and not self._instr_info.machine.masks_shifts:
            args = (args[0], self.op("and", self._new(args[1]), Const(I64.bits - 1)))
        found = self._pairs.best(opcode, args)
        if found is None:
            return ()
        pattern, match = found
        results = tuple(Value(name=name) for _ in range(2 if is_wide(pattern.tree) else 1))
        position, mnemonic = pattern.desc.position, pattern.desc.instruction.mnemonic
        reads, immediates = tuple(match.registers.items()), tuple(match.immediates.items())
        is_comparison = OPCODES[opcode].is_comparison
        self.emit_machine_op(
            ir.MachineOp(position, mnemonic, results, reads, immediates, is_comparison, self.span)
        )
        return results
