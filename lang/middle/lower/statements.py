"""Lowers statements, turning every `if` and `break` into guards and merges.

A loop with a `break` carries a flag, `alive`. Its whole body stands under that flag, and whatever follows a
`break` stands under the condition of not having taken it, so an abandoned iteration changes nothing.
`continue` and `return` leave a block in the same way, and hidden variables record which of the three it was.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice

from lang import typed
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.local_arrays import MOST_ELEMENTS
from lang.middle.analysis.ranges import BOOLEAN
from lang.middle.builder import zero
from lang.middle.ir import Const, Operand, Value
from lang.middle.lower.counted_while import as_counted
from lang.middle.lower.emitter import LoopHead, SubArray
from lang.middle.lower.expressions import ExpressionLowering
from lang.middle.lower.promises import alignments
from lang.middle.lower.tensor_uses import Named, TensorUses
from lang.middle.lower.tensors import Splat, Tensor, Window, subtensors
from lang.middle.lower.trip_count import trip_count
from lang.types import I32

_MAX_FUSED_OPERATIONS = 100  # operations that one delayed value may gather

_State = dict[typed.Variable, Operand]


class _Exits:
    """The hidden variables of a function, which are merged like its own."""

    def __init__(self, function: typed.Function) -> None:
        flag = typed.ValueType(I32)
        self.running = typed.Variable("running", flag, function.span)  # the function has not returned
        self.result = typed.Variable(
            "result", function.result.type if function.result else flag, function.span, mutable=True
        )


class StatementLowering(ExpressionLowering):
    """Lowers a function's statements, keeping the current value of each variable in `state`."""

    checked_on_entry: frozenset[typed.Assume] = frozenset()  # the promises that may be relied on
    _exits: _Exits | None = None  # of the innermost function that returns early
    _unbroken: typed.Variable | None = None  # in a loop with a `continue`, whether that loop goes on

    def body(self, function: typed.Function, tensors: Mapping[Named, Tensor]) -> Operand | Tensor | None:
        uses = TensorUses(function.nodes)
        for parameter, value in tensors.items():
            if isinstance(parameter, typed.Array) and uses.reads_parts_of(parameter):
                self.rows[parameter] = self.vectors.copy_to_memory(value, parameter.name).row
            else:
                self._name_tensor(parameter, value, uses, position=-1)
        if typed.returns_early(function.body):
            return self._body_with_returns(function)
        outer = self.state
        self.state = {}
        self._block(function.body, function.result)
        result = self.value(function.result, function.name) if function.result else None
        self.state = outer
        return result

    def _body_with_returns(self, function: typed.Function) -> Operand | Tensor | None:
        outer = self.state, self._exits
        self._exits = exits = _Exits(function)
        result_type = exits.result.type
        self.state = {exits.running: ONE, exits.result: zero(result_type.scalar)}
        if result_type.shape:
            zeros = Splat(zero(result_type.scalar), result_type, function.span)
            self.tensors[exits.result] = self.vectors.materialise(zeros, function.name)
        self._block((*function.body, typed.Return(function.result, function.span)))
        result = self.tensors[exits.result] if result_type.shape else self.state[exits.result]
        self.state, self._exits = outer
        return result if function.result else None

    def _block(self, block: typed.Block, result: typed.Expression | None = None) -> Operand:
        """Lower a block, and return the condition that, once entered, it is not left by a `break`."""
        build = self.build
        uses = TensorUses([*block, result] if result else block)
        exits: list[tuple[Operand, _State]] = []
        with ExitStack() as guards:
            for position, statement in enumerate(block):
                if build.guard == ZERO and not result:
                    break
                if isinstance(statement, typed.Let) and statement.variable.type.shape:
                    self._name_tensor(statement.variable, self.tensor(statement.value), uses, position)
                    continue
                if isinstance(statement, typed.Assume) and statement in self.checked_on_entry:
                    self._rely_on(statement, guards)
                stays = self._statement(statement)
                if stays != ONE:
                    exits.append((stays, dict(self.state)))
                    guards.enter_context(build.guarded_by(stays))
        whole: Operand = ONE
        for stays, before in reversed(exits):
            self._undo_after_break(stays, before)
            whole = build.conjoin(stays, whole)
        return whole

    def _rely_on(self, promise: typed.Assume, block: ExitStack) -> None:
        """Clear the low bits that are promised to be zero, until the block ends."""
        self.build.span = promise.span
        for variable, alignment in alignments(promise):
            value = self.immutables[variable]
            block.callback(self.immutables.update, {variable: value})
            mask = Const(-alignment, value.type)
            self.immutables[variable] = self.build.op("and", value, mask, name=variable.name)

    def _statement(self, node: typed.Statement) -> Operand:
        """Lower a statement, and return the condition that it does not `break`."""
        match node:
            case typed.Break() | typed.Return():
                self._leave(node)
                return ZERO
            case typed.Continue():
                return ZERO
            case typed.While():
                return self._loop(as_counted(node) or node)
            case typed.If():
                return self._branch(node)
            case typed.For() if self.vectors.should_unroll(node):
                for index in node.indices or ():
                    self.immutables[node.variable] = Const(index)
                    self._block(node.body)
            case typed.For():
                return self._loop(node)
            case typed.Invoke():
                self.invoke(node)
            case typed.DeclareArray():
                self._declare_array(node)
            case typed.Assign(variable) if variable.type.shape:
                target = self.tensors[variable]
                assert isinstance(target, Window)
                self.vectors.store(target, self.tensor(node.value))
            case typed.Let(variable) | typed.Assign(variable):
                value = self.scalar(node.value, variable.name)
                (self.state if variable.mutable else self.immutables)[variable] = value
            case typed.Store(typed.Slice() as target):
                self.vectors.store(self.window(target), self.tensor(node.value))
            case typed.Store(typed.View() as target):
                element, value = self.row(target), self.scalar(node.value)
                self.build.span = target.span
                self.build.write(element, value)
        return ONE

    def _declare_array(self, node: typed.DeclareArray) -> None:
        build, array = self.build, node.array
        build.span = node.span
        shape = typed.constant_shape(array.sizes) or ()
        guard = build.guard
        nothing = zero(array.element.promoted)
        if math.prod(shape) <= MOST_ELEMENTS and guard != ZERO:
            build.guard = ONE  # nothing else can see the array, and unguarded it may end up in registers
        self.rows[array] = row = build.new_array(array.name, array.element, shape)
        if node.is_cleared:
            build.nest(shape, lambda *indices: build.write(row.at(*indices), nothing))
        else:
            build.leave_undefined(row.array)
        build.guard = guard

    def _name_tensor(self, named: Named, value: Tensor, uses: TensorUses, position: int) -> None:
        is_var = isinstance(named, typed.Variable) and named.mutable
        if is_var or not self._can_delay(value, named, uses, position):
            value = self.vectors.materialise(value, named.name)
        self.tensors[named] = value

    def _can_delay(self, value: Tensor, variable: Named, uses: TensorUses, position: int) -> bool:
        """Return whether a named vector may be computed where it is read, rather than stored."""
        reads = uses.positions.get(variable, [])
        pieces = [part for part, _ in islice(subtensors(value), _MAX_FUSED_OPERATIONS + 1)]
        if len(pieces) > _MAX_FUSED_OPERATIONS:
            return False
        is_shared = len(reads) > 1 and not isinstance(value, Window | Splat)
        if is_shared and not (self.vectors.works_by_element and uses.is_read_in_one_loop(variable)):
            return False
        if not reads:
            return True
        loaded = {part.row.array for part in pieces if isinstance(part, Window)}
        for target in uses.written(position, reads[-1]):
            held = self.rows.get(target) if isinstance(target, typed.Array) else self.tensors.get(target)
            row = held.row if isinstance(held, Window) else held
            if isinstance(row, SubArray) and row.array in loaded:
                return False
        return True

    def _branch(self, node: typed.If) -> Operand:
        """Lower both sides of an `if` and merge their variables. Return the condition of no `break`."""
        build = self.build
        condition = self.condition(node.condition)
        before = self.state
        sides = []
        for taken, block in ((condition, node.then), (build.negate(condition), node.otherwise)):
            self.state = dict(before)
            with build.guarded_by(taken):
                sides.append((self._block(block), self.state))
        (stays, then), (stays_otherwise, otherwise) = sides
        build.span = node.span
        self.state = {}
        for variable in before:
            yes, no = then[variable], otherwise[variable]
            self.state[variable] = yes if yes == no else build.merge(condition, yes, no, variable.name)
        if stays_otherwise == ONE:
            return ONE if stays == ONE else build.op("or", build.invert(condition), stays)
        if stays == ONE:
            return build.op("or", condition, stays_otherwise)
        return build.op("select", condition, stays, stays_otherwise)

    def _undo_after_break(self, stays: Operand, before: _State) -> None:
        """Undo the assignments made since `before`, unless control stayed in the loop."""
        self.state = {v: self._merge_on_break(stays, self.state[v], old, v.name) for v, old in before.items()}

    def _merge_on_break(self, stays: Operand, new: Operand, old: Operand, name: str) -> Operand:
        """Return `new` where control stayed in the loop, and `old` where it left."""
        build = self.build
        for opcode in ("add", "sub", "xor", "or"):
            # Switching the increment off keeps the merge out of the variable's recurrence.
            if (args := build.match(new, opcode)) and args[0] == old:
                if old.type is stays.type and build.ranges(args[1]).boolean:
                    amount = build.conjoin(stays, args[1])
                else:
                    amount = build.merge(stays, args[1], zero(old.type), "")
                return build.op(opcode, old, amount, name=name)
        return new if new == old else build.merge(stays, new, old, name)

    def _leave(self, node: typed.Break | typed.Return) -> None:
        """Record a `break` or a `return` in the hidden variables."""
        if isinstance(node, typed.Return):
            assert self._exits
            if node.value:
                self._statement(typed.Assign(self._exits.result, node.value, node.span))
            self.state[self._exits.running] = ZERO
        if self._unbroken and self._unbroken in self.state:  # a helper's state lacks its caller's flag
            self.state[self._unbroken] = ZERO

    def _loop(self, node: typed.For | typed.While) -> Operand:
        """Lower a loop, and return the condition that it does not `return`."""
        assigned = [v for v in typed.written(*node.body) if isinstance(v, typed.Variable) and v in self.state]
        exits = self._exits if typed.returns_early(node.body) else None
        if exits:
            self.state[exits.running] = ONE
            assigned += (exits.running, exits.result)
        if isinstance(node, typed.While):
            self._while_loop(node, assigned)
        elif isinstance(node.step, int):
            self._counted_loop(node, node.step, assigned)
        else:
            self._stepped_loop(node, node.step, assigned)
        if not exits:
            return ONE
        running = self.build.to_boolean(self.state[exits.running])
        if self._unbroken and self._unbroken in self.state:
            self.state[self._unbroken] = running
        return running

    def _iteration(
        self,
        node: typed.For | typed.While,
        assigned: list[typed.Variable],
        alive: Operand,
        again: Callable[[], Operand] = lambda: ONE,
    ) -> tuple[list[Operand], Operand]:
        """Lower a loop's body, and return the next values and whether to go on, which needs `again`."""
        build, entry, outer = self.build, dict(self.state), self._unbroken
        self._unbroken = None
        if typed.continues(node.body):
            self._unbroken = typed.Variable("unbroken", typed.ValueType(I32), node.span)
            self.state[self._unbroken] = ONE
        if isinstance(alive, Value):
            build.ranges.known[alive] = BOOLEAN
        with build.guarded_by(alive):
            stays = self._block(node.body)
        if self._unbroken:
            stays = build.to_boolean(self.state[self._unbroken])
        self._unbroken = outer
        with build.guarded_by(alive), build.guarded_by(stays):
            repeats = again()
        build.span = node.span
        if alive != ONE:
            self._undo_after_break(alive, entry)
        keep_going = build.conjoin(build.conjoin(alive, stays), repeats)
        return [self.state[variable] for variable in assigned], keep_going

    def _counted_loop(self, node: typed.For, step: int, assigned: list[typed.Variable]) -> None:
        build, before = self.build, self.state
        low, high = self.scalar(node.low), self.scalar(node.high)
        build.span = node.span
        count, extent = trip_count(build, node, low, high)
        name = node.variable.name

        def body(index: Value, values: Sequence[Value]) -> list[Operand]:
            self.immutables[node.variable] = self._loop_variable(low, index, step, name)
            self.state = before | dict(zip(assigned, values, strict=False))
            nexts, keep_going = self._iteration(node, assigned, values[-1] if node.breaks else ONE)
            return [*nexts, keep_going] if node.breaks else nexts

        # The index takes the variable's name only if it has the same values.
        plain = constant_int(low) == 0 and step == 1
        head = LoopHead(
            count, name if plain else f"{name}'", extent, node.unroll, node.breaks, node.is_fallback
        )
        variables = [(variable.name, before[variable]) for variable in assigned]
        if node.breaks:
            variables.append(("alive", ONE))
        self.state = before | dict(zip(assigned, build.loop(head, variables, body), strict=False))

    def _while_loop(self, node: typed.While, assigned: list[typed.Variable]) -> None:
        """Lower a `while` in rotated form: it tests once before the loop, and then after each iteration."""
        build, before = self.build, self.state
        enters = self.condition(node.condition)

        def body(_: Value, values: Sequence[Value]) -> list[Operand]:
            self.state = before | dict(zip(assigned, values, strict=False))
            nexts, keep_going = self._iteration(
                node, assigned, values[-1], lambda: self.condition(node.condition)
            )
            return [*nexts, keep_going]

        build.span = node.span
        results = build.uncounted_loop(enters, [(v.name, before[v]) for v in assigned], body)
        self.state = before | dict(zip(assigned, results, strict=False))

    def _stepped_loop(
        self, node: typed.For, stride: typed.Expression, assigned: list[typed.Variable]
    ) -> None:
        """Lower a `for` with a run-time step. It tests its variable, since a count would need a division."""
        build, before = self.build, self.state
        low, high, step = self.scalar(node.low), self.scalar(node.high), self.scalar(stride)
        build.span = node.span
        enters = build.conjoin(build.op("lt", low, high), build.op("gt", step, ZERO))

        def body(_: Value, values: Sequence[Value]) -> list[Operand]:
            *carried, position, alive = values
            self.immutables[node.variable] = position
            self.state = before | dict(zip(assigned, carried, strict=True))
            # What is left of the range is exact as an unsigned number, whereas the next position may wrap.
            has_room = build.op("ult", step, build.op("sub", high, position))
            nexts, keep_going = self._iteration(node, assigned, alive, lambda: has_room)
            return [*nexts, build.op("add", position, step, name=position.name), keep_going]

        variables = [*((v.name, before[v]) for v in assigned), (node.variable.name, low)]
        results = build.uncounted_loop(enters, variables, body, node.unroll)
        self.state = before | dict(zip(assigned, results, strict=False))

    def _loop_variable(self, low: Operand, index: Value, step: int, name: str) -> Operand:
        """Return the source's loop variable, given the index, which counts from 0 in steps of 1."""
        distance = self.build.op("mul", index, Const(low.type.wrap(abs(step)), low.type), name=name)
        return self.build.op("add" if step > 0 else "sub", low, distance, name=name)
