"""Keeps `i64` values in accumulators, which are registers of more than one word and less than two.

A value goes there if the register can stand in for it (see `accumulator_ranges.py`), and an instruction makes
it from words or from other such values. A loop's variable goes there if its next value does. What is left is
still `i64` afterwards, and is split into words as on any machine.

The values in accumulators get an integer type of the register's width. Only a `MachineOp` computes one, and
only that or a `low`, which costs nothing, reads one.
"""

from __future__ import annotations

from attrs import evolve

from backend.select.double_words.accumulator_instructions import (
    AccumulatorMatcher,
    AccumulatorMoves,
    AccumulatorTile,
    accumulator_moves,
)
from backend.select.double_words.accumulator_ranges import demanded_bits, ranges_of_sums
from backend.select.instr_info import InstrInfo
from lang.middle import ir
from lang.middle.analysis.uses import use_counts
from lang.middle.builder import IRBuilder, Substitution, fresh
from lang.middle.ir import Carried, Const, Kernel, Loop, Node, Op, Operand, Value
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.signature import Element
from lang.types import I32, I64


def assign_accumulators(kernel: Kernel, instr_info: InstrInfo) -> Kernel:
    """Return the kernel with as many of its double words in accumulators as can be."""
    moves = accumulator_moves(instr_info)
    if isinstance(moves, str):
        return kernel
    plan = _Plan(kernel, instr_info)
    if not plan.tiles:
        return kernel
    return eliminate_dead_code(_Rewriter(kernel, plan, moves).rewrite(kernel))


class _Plan:
    """Decides which operations and variables use accumulators."""

    def __init__(self, kernel: Kernel, instr_info: InstrInfo) -> None:
        self.type = instr_info.accumulator_type
        self.ranges = ranges_of_sums(kernel)
        self._masks_shifts = instr_info.machine.masks_shifts
        self._demanded = demanded_bits(kernel)
        self._definitions = {node.result: node for node in ir.walk(kernel.body) if isinstance(node, Op)}
        uses = use_counts(kernel.body, *kernel.outputs)
        self.matcher = AccumulatorMatcher(instr_info, self._definitions, uses, self.ranges)
        self.tiles: dict[Value, AccumulatorTile] = {}
        self.wraps: dict[Value, Operand] = {}  # what is just an accumulator, cut to the width that it has
        self._held: set[Operand] = set()

        # Each round assumes the best of the variables, and gives up those whose next value lets it down.
        variables = [carried for loop in ir.loops(kernel.body) for carried in loop.carried]
        self.variables = list(filter(self._suits_variable, variables))
        while True:
            self._choose_tiles()
            kept = [carried for carried in self.variables if carried.next in self._held]
            if kept == self.variables:
                break
            self.variables = kept

    def fits_word(self, operand: Operand) -> bool:
        return self.ranges(operand).fits(Element.I32)

    def _can_hold(self, operand: Operand) -> bool:
        fits = self.ranges(operand).within(self.type.min, self.type.max)
        return fits or self._demanded[operand] <= self.type.bits

    def _needs_two_words(self, value: Value) -> bool:
        return value.type is I64 and not self.fits_word(value) and self._demanded[value] > I32.bits

    def _suits_variable(self, carried: Carried) -> bool:
        ends = carried.value, carried.result
        return any(map(self._needs_two_words, ends)) and all(map(self._can_hold, ends))

    def _choose_tiles(self) -> None:
        self.tiles, self.wraps = {}, {}
        self._held = {value for carried in self.variables for value in (carried.value, carried.result)}
        for value, op in self._definitions.items():
            if wrapped := self._wrapped(op):
                self.wraps[value] = wrapped
                self._held.add(value)
            elif I64 in (value.type, op.args[0].type) and (tile := self._best_tile(op)):
                self.tiles[value] = tile
                if value.type is I64:
                    self._held.add(value)

    def _wrapped(self, op: Op) -> Operand | None:
        """Return `x`, if the operation is `x << 24 >> 24` and `x` is in an accumulator of 40 bits."""
        spare = Const(I64.bits - self.type.bits)
        inner = self._definitions.get(op.args[0]) if isinstance(op.args[0], Value) else None
        if inner and (op.opcode, inner.opcode) == ("sar", "shl") and op.args[1] == inner.args[1] == spare:
            return inner.args[0] if inner.args[0] in self._held else None
        return None

    def _best_tile(self, op: Op) -> AccumulatorTile | None:
        value = op.result
        if value.type is I64 and not self._can_hold(value):
            return None
        for tile in self.matcher.tiles(value, wide=value.type is I64):
            operands = tile.wide_operands.values()
            if (value,) in tile.match.registers.values() or not all(map(self._is_at_hand, operands)):
                continue
            if not self._masks_shifts and tile.shifts_by_register:
                continue
            if self._needs_two_words(value) or not self._held.isdisjoint(operands):
                return tile
        return None

    def _is_at_hand(self, operand: Operand) -> bool:
        """Return whether an operand is in an accumulator, or can be put in one cheaply."""
        if isinstance(operand, Const):
            return self.type.min <= operand.value <= self.type.max
        return operand in self._held or self.fits_word(operand)


class _Rewriter(IRBuilder):
    """Gives each planned value an accumulator, and also its two words, for any reader that needs those."""

    def __init__(self, kernel: Kernel, plan: _Plan, moves: AccumulatorMoves) -> None:
        super().__init__(kernel.span, plan.ranges)
        self._plan, self._moves = plan, moves
        self._accumulators: dict[Operand, Operand] = {}

    def visit(self, node: Node, new: Substitution) -> None:
        plan = self._plan
        if isinstance(node, Op) and node.result in plan.wraps:
            self._define(node.result, self._accumulators[plan.wraps[node.result]], new)
        elif isinstance(node, Op) and node.result in plan.tiles:
            result = self._emit_tile(plan.tiles[node.result], node.result.name, new)
            if node.result.type is I64:
                self._define(node.result, result, new)
            else:
                new[node.result] = result
        else:
            super().visit(node, new)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        held = [carried for carried in loop.carried if carried in self._plan.variables]
        if not held:
            super().visit_loop(loop, new)
            return
        inits = [self._accumulator(carried.init, carried.value.name, new) for carried in held]
        others = tuple(carried for carried in loop.carried if carried not in held)
        loop = evolve(loop, carried=others).with_notes(f"it sums in {self._plan.type.bits}-bit accumulators")
        head = self.open(loop, new)
        values = [Value(self._plan.type, carried.value.name) for carried in held]
        for carried, value in zip(held, values, strict=True):
            self.declare(value)
            self._define(carried.value, value, new)
        self.copy(loop.body, new)
        nexts = [self._accumulators[carried.next] for carried in held]
        variables = list(map(Carried, values, inits, nexts, map(fresh, values)))
        self.close(loop, head, new, variables)
        for carried, variable in zip(held, variables, strict=True):
            self._define(carried.result, variable.result, new)

    def _define(self, value: Value, accumulator: Operand, new: Substitution) -> None:
        self._accumulators[value] = accumulator
        low = self._word(accumulator, value.name)
        if self._plan.fits_word(value):
            new[value] = self.op("sext", low, name=value.name)
        else:
            high = self._word(self._moves.high.emit(self, value.name, accumulator), value.name)
            new[value] = self.op("pair", low, high, name=value.name)

    def _word(self, operand: Operand, name: str = "") -> Operand:
        return operand if operand.type is I32 else self.op("low", operand, name=name)

    def _accumulator(self, operand: Operand, name: str, new: Substitution) -> Operand:
        """Return an accumulator that holds an operand of the old kernel, filling one if need be."""
        if operand in self._accumulators:
            return self._accumulators[operand]
        low = self._word(new(operand))
        if not self._plan.fits_word(operand):
            return self._moves.join.emit(self, name, low, self.op("high", new(operand)))
        for tile in self._plan.matcher.tiles(operand, wide=True):
            if not tile.wide_operands:
                return self._emit_tile(tile, name, new)
        return self._moves.extend.emit(self, name, low)

    def _emit_tile(self, tile: AccumulatorTile, name: str, new: Substitution) -> Value:
        reads = {}
        for slot, (operand,) in tile.match.registers.items():
            if slot in tile.wide_operands:
                reads[slot] = self._accumulator(operand, name, new)
            else:
                reads[slot] = self._word(new(operand))
        node = tile.machine_op(reads, self._plan.type, name, self.span)
        self.emit_machine_op(node)
        return node.results[0]
