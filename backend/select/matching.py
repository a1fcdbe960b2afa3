"""Matches an instruction's meaning against IR values, up to the identities that make no difference.

Operands may commute, comparisons may be mirrored or inverted, a shift is a product by a power of two, and
`i16(a)` in a meaning accepts any value that is known to fit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from attrs import frozen

from backend.select.patterns import (
    BranchPattern,
    ComputePattern,
    InstrPattern,
    MemoryPattern,
    Patterns,
    Presets,
)
from isa.meaning import Apply, Expr, Literal, Ref
from isa.model import ImmediateKind
from lang.middle.algebra import MIRRORED, ONE, ZERO, constant_int
from lang.middle.analysis.ranges import CONVERSIONS, Ranges
from lang.middle.ir import Const, Op, Operand
from lang.middle.opcodes import INT_MAX, INT_MIN, OPCODES, Number, float_bits, wrap

Bindings = dict[tuple[str, int], Operand]  # by an operand's name and lane
Args = tuple[Operand, ...]

_INVERSE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_ADJACENT = {"lt": ("le", -1), "le": ("lt", 1), "gt": ("ge", 1), "ge": ("gt", -1)}
_MASKS = {"u8": 0xFF, "u16": 0xFFFF}


@frozen
class Match:
    """An instruction with what fills each operand that it reads."""

    form: InstrPattern
    registers: Mapping[str, Args]
    immediates: Mapping[str, int]


def bits(number: Number) -> int:
    """What a register holds for a constant."""
    return wrap(number) if isinstance(number, int) else float_bits(number)


class PatternMatcher:
    """`inside` gives a value's definition if an instruction here may absorb it, and `anywhere` regardless."""

    def __init__(
        self,
        patterns: Patterns,
        ranges: Ranges,
        inside: Callable[[Operand], Op | None],
        anywhere: Callable[[Operand], Op | None],
    ) -> None:
        self.patterns, self.ranges, self.inside, self.anywhere = patterns, ranges, inside, anywhere

    def computations(self, opcode: str, args: Args) -> Iterator[tuple[ComputePattern, Match]]:
        """Every way to compute an operation in one instruction."""
        for seen, operands in _readings(opcode, args):
            for pattern in self._candidates(seen, operands):
                tree, start = pattern.tree, _preset(pattern.presets)
                if isinstance(tree, Apply):
                    found = self._operation(tree, operands, start)
                else:
                    found = self._value(tree, operands[0], start)
                yield from ((pattern, match) for match in self._filled(pattern.form, found))

    def transfers(
        self, pattern: MemoryPattern, address: Operand, stored: Args, guard: Operand | None, step: Op | None
    ) -> Iterator[Match]:
        start = _preset(pattern.presets)
        if pattern.keeps_target:
            start |= {(target.name, target.lane): ZERO for target in pattern.data if isinstance(target, Ref)}
        if pattern.step and step:
            start[pattern.step.target.name, 0] = step.args[0]
        for addressed in self._address(pattern.address, address, start):
            found = self._all(pattern.data[: len(stored)], stored, addressed)
            if pattern.guard and guard:
                found = iter(
                    [b for some in found for b in self._condition(pattern.guard, guard, False, some)]
                )
            if pattern.step and step:
                found = iter([b for some in found for b in self._defined(pattern.step.value, step, some)])
            yield from self._filled(pattern.form, found)

    def jumps(self, pattern: BranchPattern, condition: Operand, negated: bool) -> Iterator[Match]:
        if pattern.guard:
            yield from self._filled(pattern.form, self._condition(pattern.guard, condition, negated, {}))

    def _candidates(self, opcode: str, args: Args) -> Iterator[ComputePattern]:
        sides = [self.inside(arg) for arg in args[1:]] if opcode == "select" else []
        inner = [seen for op in sides if op for seen, _ in _readings(op.opcode, op.args)]
        for side in dict.fromkeys(["", *inner]):
            yield from self.patterns.computations.get((opcode, side), ())

    def _value(self, expr: Expr, operand: Operand, bound: Bindings) -> Iterator[Bindings]:
        if isinstance(expr, Ref):
            held = bound.get((expr.name, expr.lane))
            if held is None:
                yield {**bound, (expr.name, expr.lane): operand}
            elif held == operand:
                yield bound
        elif isinstance(expr, Literal):
            if isinstance(operand, Const) and bits(operand.value) == bits(expr.value):
                yield bound
        elif isinstance(expr, Apply):
            if op := self.inside(operand):
                yield from self._defined(expr, op, bound)
            if self._changes_nothing(expr, operand):
                yield from self._value(expr.args[0], operand, bound)

    def _changes_nothing(self, expr: Apply, operand: Operand) -> bool:
        if expr.opcode in CONVERSIONS:
            return self.ranges(operand).fits(CONVERSIONS[expr.opcode])
        mask = int(expr.args[1].value) if expr.opcode == "and" and isinstance(expr.args[1], Literal) else None
        return mask is not None and mask & (mask + 1) == 0 and self.ranges(operand).within(0, mask)

    def _defined(self, expr: Expr, op: Op, bound: Bindings) -> Iterator[Bindings]:
        for opcode, args in _readings(op.opcode, op.args):
            if isinstance(expr, Apply) and opcode == expr.opcode:
                yield from self._operation(expr, args, bound)

    def _operation(self, expr: Apply, args: Args, bound: Bindings) -> Iterator[Bindings]:
        if expr.opcode != "select":
            yield from self._all(expr.args, args, bound)
            return
        for negated, sides in ((False, args[1:]), (True, args[:0:-1])):
            for some in self._all(expr.args[1:], sides, bound):
                yield from self._condition(expr.args[0], args[0], negated, some)

    def _all(self, exprs: Sequence[Expr], args: Args, bound: Bindings) -> Iterator[Bindings]:
        found = [bound]
        for expr, arg in zip(exprs, args, strict=True):
            found = [more for some in found for more in self._value(expr, arg, some)]
        return iter(found)

    def _address(self, expr: Expr, address: Operand, bound: Bindings) -> Iterator[Bindings]:
        """A constant offset is absorbed wherever it was added, so that one base serves many accesses."""
        op = self.anywhere(address)
        if op and not self.inside(address) and op.opcode == "add" and isinstance(op.args[1], Const):
            yield from self._defined(expr, op, bound)
        yield from self._value(expr, address, bound)

    def _condition(self, expr: Expr, operand: Operand, negated: bool, bound: Bindings) -> Iterator[Bindings]:
        """`expr` is non-zero just when `operand` is, or just when it is not."""
        if isinstance(expr, Apply) and expr.opcode in ("eq", "ne") and expr.args[1] == Literal(0):
            negated, expr = negated != (expr.opcode == "eq"), expr.args[0]
        for tested, flipped in self._tests(operand):
            test = expr if flipped == negated else _inverse(expr)
            if test:
                yield from self._value(test, tested, bound)
            if isinstance(test, Apply) and test.opcode == "ne":
                yield from self._all(test.args, (tested, ZERO), bound)

    def _tests(self, operand: Operand) -> Iterator[tuple[Operand, bool]]:
        """Values that decide the same as this one, each with whether it says the opposite."""
        flipped = False
        yield operand, flipped
        while op := self.anywhere(operand):
            operand, rest = op.args[0], op.args[1:]
            if (op.opcode, rest) in (("eq", (ZERO,)), ("select", (ZERO, ONE))) or (
                (op.opcode, rest) == ("xor", (ONE,)) and self.ranges(operand).boolean
            ):
                flipped = not flipped
            elif (op.opcode, rest) not in (("ne", (ZERO,)), ("select", (ONE, ZERO))):
                return
            yield operand, flipped

    def _filled(self, form: InstrPattern, found: Iterator[Bindings]) -> Iterator[Match]:
        for bound in found:
            match = fill(form, bound)
            if match and all(self.ranges(bound[name, 0]).boolean for name in form.booleans):
                yield match


def fill(form: InstrPattern, bound: Bindings) -> Match | None:
    """Put constants in immediates where they fit, and all else in registers."""
    registers: dict[str, Args] = {}
    immediates: dict[str, int] = {}
    shared: int | None = None
    for name, slot in form.slots.items():
        operands = tuple([bound[name, lane] for lane in range(slot.lanes) if (name, lane) in bound])
        if len(operands) < slot.lanes:
            return None
        number = _immediate(slot.immediate, operands[0]) if slot.immediate else None
        if slot.free_zero and operands[0] == ZERO:
            immediates[name] = 0
        elif number is not None and not form.immediate_taken and shared in (None, number):
            immediates[name] = number
            shared = number if form.one_immediate else None
        elif slot.register_class is not None:
            registers[name] = operands
        else:
            return None
    return Match(form, registers, immediates)


def _immediate(kind: ImmediateKind, operand: Operand) -> int | None:
    if not isinstance(operand, Const):
        return None
    signed = bits(operand.value)
    return next((number for number in (signed, signed & 0xFFFFFFFF) if kind.holds(number)), None)


def _preset(presets: Presets) -> Bindings:
    return {(name, 0): Const(number) for name, number in presets}


def _inverse(expr: Expr) -> Expr | None:
    return (
        Apply(_INVERSE[expr.opcode], expr.args)
        if isinstance(expr, Apply) and expr.opcode in _INVERSE
        else None
    )


def _readings(opcode: str, args: Args) -> Iterator[tuple[str, Args]]:
    """The operation, and every other way to write it."""
    for seen, operands in ((opcode, args), *_synonyms(opcode, args)):
        yield seen, operands
        if seen in MIRRORED or (OPCODES[seen].commutative and operands[0] != operands[1]):
            yield MIRRORED.get(seen, seen), operands[::-1]


def _synonyms(opcode: str, args: Args) -> Iterator[tuple[str, Args]]:
    x, constant = args[0], constant_int(args[1]) if len(args) == 2 else None
    if opcode == "neg":
        yield "sub", (ZERO, x)
    elif opcode == "not":
        yield "xor", (x, Const(-1))
    elif opcode in _MASKS:
        yield "and", (x, Const(_MASKS[opcode]))
    elif constant is None:
        return
    elif opcode == "add":
        yield "sub", (x, Const(wrap(-constant)))
    elif opcode == "shl":
        yield "mul", (x, Const(wrap(1 << (constant & 31))))
    elif opcode == "mul" and constant > 0 and constant.bit_count() == 1:
        yield "shl", (x, Const(constant.bit_length() - 1))
    elif opcode == "and":
        yield from ((name, (x,)) for name, mask in _MASKS.items() if mask == constant)
    elif (opcode, constant) == ("shr", 31):
        yield "lt", (x, ZERO)
    elif opcode in _ADJACENT and INT_MIN < constant < INT_MAX:
        other, change = _ADJACENT[opcode]
        yield other, (x, Const(constant + change))
    if (opcode, constant) in (("mul", 2), ("shl", 1)):
        yield "add", (x, x)
