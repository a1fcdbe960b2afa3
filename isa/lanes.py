"""Runs the meaning of a packed instruction on the contents of its registers.

The simulator does that for every such operation, and the vectoriser does it to find which instructions splat,
rotate or permute. So a meaning is compiled to Python once. The source is made of numbers, fixed text and the
opcodes' meanings: no name from a user's file enters it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from isa.meaning import (
    Apply,
    Expr,
    Lane,
    LaneIndex,
    LaneMeaning,
    LaneOperand,
    LaneRule,
    Literal,
    Ref,
    is_wide,
    subexpressions,
)
from lang.middle.opcodes import OPCODES, RUNTIME, evaluate
from lang.types import I32, I64, Kind

# It takes a number for each of `LaneMeaning.reads`, and gives one for each register of the result.
LaneFunction = Callable[..., tuple[int, ...]]

_STRUCT_CODES = {8: "b", 16: "h", 32: "i", 64: "q"}
_UNWRAPPED = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}"}


def static_value(expr: Expr, index: int) -> int | None:
    """Return what an expression comes to at one index of its rule, unless that depends on an operand."""
    match expr:
        case LaneIndex():
            return index
        case Literal(int(number)):
            return number
        case Apply(opcode, args):
            numbers = []
            for arg in args:
                number_or_none = static_value(arg, index)
                if number_or_none is None:
                    return None
                numbers.append(number_or_none)
            return int(evaluate(opcode, *numbers, integer=I64 if is_wide(args[0]) else I32))
    return None


def is_static(expr: Expr) -> bool:
    """Return whether an expression depends on nothing but the index of its rule."""
    return not any(isinstance(part, Ref | Lane) for part in subexpressions(expr))


def unpacker(operand: LaneOperand) -> Callable[..., Sequence[int]]:
    """Return a function from the contents of an operand's registers to its lanes."""
    element, bits = operand.element, operand.bits
    if element.kind is Kind.BOOLEAN:
        shifts = range(0, bits, element.bits)
        return lambda *registers: [register >> shift & 1 for register in registers for shift in shifts]
    code = _STRUCT_CODES[element.bits]
    unpack = struct.Struct(f"<{operand.count}{code if element.kind is Kind.SIGNED else code.upper()}").unpack
    size = bits // 8
    if operand.registers == 1:
        return lambda register: unpack(register.to_bytes(size, "little", signed=True))
    return lambda *registers: unpack(b"".join([r.to_bytes(size, "little", signed=True) for r in registers]))


def packer(operand: LaneOperand) -> Callable[[Sequence[int]], tuple[int, ...]]:
    """Return a function from an operand's lanes, each unsigned, to the contents of its registers."""
    element, bits = operand.element, operand.bits
    if element.kind is Kind.BOOLEAN:

        def pack_truths(lanes: Sequence[int]) -> tuple[int, ...]:
            whole = sum(lane << number * element.bits for number, lane in enumerate(lanes))
            sign = 1 << bits - 1
            starts = range(0, bits * operand.registers, bits)
            return tuple(((whole >> start) + sign) % (2 * sign) - sign for start in starts)

        return pack_truths
    pack = struct.Struct(f"<{operand.count}{_STRUCT_CODES[element.bits].upper()}").pack
    size = bits // 8
    parts = [slice(start, start + size) for start in range(0, size * operand.registers, size)]

    def pack_numbers(lanes: Sequence[int]) -> tuple[int, ...]:
        data = pack(*lanes)
        return tuple([int.from_bytes(data[part], "little", signed=True) for part in parts])

    return pack_numbers


@lru_cache(maxsize=1024)
def lane_function(meaning: LaneMeaning) -> LaneFunction:
    """Return a packed instruction as a function. It does not check what the meaning assumes."""
    return _Compiler(meaning).function()


class _Compiler:
    """Writes a loop for each rule. Whatever depends on the index alone comes from a table."""

    def __init__(self, meaning: LaneMeaning) -> None:
        self._meaning = meaning
        self._arguments = {ref: f"a{number}" for number, ref in enumerate(meaning.reads)}
        self._scope: dict[str, Any] = {**RUNTIME, "pack": packer(meaning.result)}
        self._lines = [f"def run({', '.join(self._arguments.values())}):"]
        self._static: dict[Expr, str] = {}  # the columns of the current rule's table
        self._computed: dict[tuple[Expr, bool], str] = {}

    def function(self) -> LaneFunction:
        meaning = self._meaning
        for number, operand in enumerate(meaning.operands):
            self._scope[f"unpack{number}"] = unpacker(operand)
            registers = (self._arguments[Ref(operand.name, n)] for n in range(operand.registers))
            self._lines.append(f" u{number} = unpack{number}({', '.join(registers)})")
        self._lines.append(f" d = [0] * {meaning.result.count}")
        for number, rule in enumerate(meaning.rules):
            self._write_rule(rule, f"table{number}")
        self._lines.append(" return pack(d)")
        exec("\n".join(self._lines), self._scope)
        function: LaneFunction = self._scope["run"]
        return function

    def _write_rule(self, rule: LaneRule, table: str) -> None:
        element, header = self._meaning.result.element, len(self._lines)
        self._static, self._computed = {}, {}
        position = self._value(rule.position)
        if element.kind is Kind.BOOLEAN:
            self._lines.append(f"  d[{position}] = {element.mask} if {self._value(rule.value)} else 0")
        else:
            is_truncated = element.bits <= (I64 if is_wide(rule.value) else I32).bits
            self._lines.append(f"  d[{position}] = {self._value(rule.value, is_truncated)} & {element.mask}")
        rows = [[static_value(expr, index) for expr in self._static] for index in rule.indices]
        self._scope[table] = rows
        self._lines.insert(header, f" for [{', '.join(self._static.values())}] in {table}:")

    def _value(self, expr: Expr, is_truncated: bool = False) -> str:
        """Return an atom for an expression. One that `is_truncated` later need not wrap now."""
        if isinstance(expr, Literal):
            return f"({expr.value})"
        if is_static(expr):
            return self._static.setdefault(expr, f"s{len(self._static)}")
        if isinstance(expr, Ref):
            return self._arguments[expr]
        if (expr, is_truncated) not in self._computed:
            text = self._operation(expr, is_truncated)
            name = self._computed[expr, is_truncated] = f"x{len(self._computed)}"
            self._lines.append(f"  {name} = {text}")
        return self._computed[expr, is_truncated]

    def _operation(self, expr: Expr, is_truncated: bool) -> str:
        if isinstance(expr, Lane):
            lanes, index = f"u{self._meaning.operands.index(expr.operand)}", self._value(expr.index)
            return (
                f"{lanes}[{index}]" if is_static(expr.index) else f"{lanes}[{index} % {expr.operand.count}]"
            )
        assert isinstance(expr, Apply)
        args = [self._value(arg, expr.opcode in _UNWRAPPED) for arg in expr.args]
        if is_truncated and expr.opcode in _UNWRAPPED:
            return _UNWRAPPED[expr.opcode].format(*args)
        return OPCODES[expr.opcode].python(I64 if is_wide(expr.args[0]) else I32).format(*args)
