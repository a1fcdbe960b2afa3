"""Runs the part of a loop that depends on constants alone, to find its count and its variables' values."""

from __future__ import annotations

from attrs import frozen

from lang.middle.algebra import constant_int
from lang.middle.ir import Carried, Const, Loop, Op, Operand, Value
from lang.middle.opcodes import evaluate
from lang.types import I32, Number


@frozen
class ConstantRun:
    """What a loop does whatever the kernel's inputs are."""

    count: int
    known: frozenset[Value]  # the index, and the variables and operations of the body that follow from it
    history: dict[Carried, list[Number]]  # each known variable, before every iteration and after the last


def run_on_constants(loop: Loop, most: int) -> ConstantRun | None:
    """Return the loop's run, if constants alone end it within `most` iterations."""
    count = constant_int(loop.bound)
    if count is None or (loop.keep_going is None and count > most):
        return None
    variables, ops = _constant_part(loop)
    known = frozenset((loop.index, *(carried.value for carried in variables), *(op.result for op in ops)))
    if isinstance(loop.keep_going, Value) and loop.keep_going not in known:
        return None
    values: dict[Value, Number] = {}

    def read(operand: Operand) -> Number:
        return operand.value if isinstance(operand, Const) else values[operand]

    history = {carried: [read(carried.init)] for carried in variables}
    for index in range(min(count, most)):
        values[loop.index] = index
        values.update((carried.value, past[-1]) for carried, past in history.items())
        for op in ops:
            values[op.result] = evaluate_op(op, [read(arg) for arg in op.args])
        for carried, past in history.items():
            past.append(read(carried.next))
        if index + 1 == count or (loop.keep_going is not None and not read(loop.keep_going)):
            return ConstantRun(index + 1, known, history)
    return None


def evaluate_op(op: Op, args: list[Number]) -> Number:
    """Return the operation's result on these numbers."""
    kind = op.args[0].type
    return evaluate(op.opcode, *args, integer=I32 if kind.is_float else kind)


def _constant_part(loop: Loop) -> tuple[list[Carried], list[Op]]:
    """Return the variables and operations that depend only on constants, the index and each other."""
    variables = [carried for carried in loop.carried if isinstance(carried.init, Const)]
    while True:
        known: set[Operand] = {loop.index, *(carried.value for carried in variables)}
        ops = []
        for node in loop.body:
            if isinstance(node, Op) and all(isinstance(arg, Const) or arg in known for arg in node.args):
                known.add(node.result)
                ops.append(node)
        kept = [carried for carried in variables if isinstance(carried.next, Const) or carried.next in known]
        if len(kept) == len(variables):
            return variables, ops
        variables = kept
