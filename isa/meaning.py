"""What an instruction does: a list of simultaneous effects over expressions of its operands.

Every expression sees the machine as it was before the bundle. Registers hold untyped bits, so an `f32`
travels through the same loads, stores, copies and selects as an `i32`, and a float immediate is its bits.

A double word in a pair of registers is `pair(r[0], r[1])`, and is written by assigning its `low` and `high`.
An accumulator wraps what is assigned to it to its own width, and extends the sign of a word.
A packed instruction assigns each register of its result a part of one `LaneMeaning`.

An effect happens when its `guard` is absent or non-zero. Guards of the opposite polarity are
`Apply("eq", (Ref("g"), Literal(0)))`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

from attrs import frozen

from lang.middle.opcodes import OPCODES, evaluate
from lang.signature import Element
from lang.types import I64, Number, Type


@frozen
class Ref:
    """An operand, by name. `lane` picks one register of a pair or quad, counting from the lowest."""

    name: str
    lane: int = 0
    wide: bool = False  # all of an accumulator, as a double word, rather than its low word


@frozen
class Literal:
    """A constant."""

    value: Number


@frozen
class Apply:
    """An operation of the IR, applied to its arguments."""

    opcode: str  # a name in `lang.middle.opcodes.OPCODES`
    args: tuple[Expr, ...]


@frozen
class CoreIndex:
    """The number of the core that runs the instruction, from 0."""


@frozen
class Overwritten:
    """What memory holds where the `Store` around this expression is about to write, as a load gives it."""

    element: Element


@frozen(cache_hash=True)
class LaneOperand:
    """An operand whose registers, taken together from the lowest, hold a row of elements."""

    name: str
    element: Type
    registers: int
    bits: int  # of each register

    @property
    def count(self) -> int:
        return self.registers * self.bits // self.element.bits


@frozen
class Lane:
    """One element of an operand, extended as a load would extend it. The index counts modulo the lanes."""

    operand: LaneOperand
    index: Expr


@frozen
class LaneIndex:
    """The index of the `LaneRule` that holds this expression."""


@frozen
class LaneRule:
    """For each of the indices, the result's lane at `position` gets the low bits of `value`."""

    indices: range
    position: Expr
    value: Expr


@frozen(cache_hash=True)
class LaneMeaning:
    """All the lanes of one result. Only inside its rules do a `Lane` and a `LaneIndex` stand."""

    result: LaneOperand
    rules: tuple[LaneRule, ...]
    assumed: tuple[tuple[str, int], ...] = ()  # it holds only when these operands have these values

    @cached_property
    def operands(self) -> tuple[LaneOperand, ...]:
        """Return the operands whose lanes it reads."""
        parts = (part for rule in self.rules for part in subexpressions(rule.value))
        return tuple(dict.fromkeys(part.operand for part in parts if isinstance(part, Lane)))

    @cached_property
    def reads(self) -> tuple[Ref, ...]:
        """Return every register and immediate that it reads."""
        found = [Ref(operand.name, n) for operand in self.operands for n in range(operand.registers)]
        for rule in self.rules:
            found += (part for part in subexpressions(rule.value) if isinstance(part, Ref))
        return tuple(dict.fromkeys((*found, *(Ref(name) for name, _ in self.assumed))))


@frozen
class Packed:
    """What a packed instruction leaves in one register of its result."""

    meaning: LaneMeaning
    register: int


Expr = Ref | Literal | Apply | CoreIndex | Overwritten | Packed | Lane | LaneIndex


@frozen
class Assign:
    """A write to a register. A copy's value is a bare `Ref`; a post-increment stands beside an access."""

    target: Ref
    value: Expr
    guard: Expr | None = None


@frozen
class Load:
    """A load, which extends its element to a word. A wide load is several, at consecutive addresses."""

    target: Ref
    element: Element  # never F32: those elements move as I32
    address: Expr  # in bytes
    guard: Expr | None = None
    zero_when_off: bool = False  # otherwise a load that is off leaves its target alone
    count: int = 1  # a vector register is filled with this many bytes, side by side
    memory: int | None = None  # the one named memory that it reaches, unless it reaches all

    @property
    def size(self) -> int:
        return self.element.size * self.count


@frozen
class Store:
    """A store of a value's low bits, so `element` is I8, I16 or I32."""

    value: Expr
    element: Element
    address: Expr
    guard: Expr | None = None
    count: int = 1  # a vector register is stored as this many bytes
    mask: Ref | None = None  # a bit for each of those bytes, which is set if it is to be stored
    memory: int | None = None  # as for a load

    @property
    def size(self) -> int:
        return self.element.size * self.count


@frozen
class Branch:
    """A jump to a label. It takes priority over the end of a hardware loop in the same bundle."""

    label: str  # the name of a label operand
    guard: Expr | None = None
    leaves_loop: bool = False  # a `break`: it also ends the innermost hardware loop


@frozen
class SetCount:
    """The setting of a hardware loop's trip count, in any bundle that runs before the loop's first."""

    level: int
    count: Expr
    label: str | None = None  # a label operand, where the instruction also names the loop's start
    guard: Expr | None = None
    end: str | None = None  # another, where it names the loop's end
    starts_next: bool = False  # the loop starts in the very next bundle


@frozen
class SkipLoop:
    """A branch that is taken if the count last set, in an earlier bundle, is zero or less."""

    label: str
    guard: Expr | None = None


@frozen
class Barrier:
    """A wait until every core has reached a barrier."""

    guard: Expr | None = None


@frozen
class Halt:
    """The end of the kernel, or of this core's part in it, once the rest of the bundle is done."""

    guard: Expr | None = None


@frozen
class Extent:
    """The memory that a vector instruction reads or writes: a row of elements, or several rows.

    The strings name operands. Main memory is addressed in bytes, and a scratchpad in words.
    """

    space: str  # a scratchpad, or "" for main memory
    element: Element  # never F32
    address: str
    sizes: tuple[str, ...]  # none for a single element
    pitch: str | None = None  # from the start of one row to that of the next; by default they touch

    @property
    def unit(self) -> int:
        """Return how many addresses one element takes."""
        return 1 if self.space else self.element.size

    def measures(self, operands: Mapping[str, int]) -> tuple[int, int, int]:
        """Return the number of separate rows, the addresses in each, and the pitch between them."""
        sizes = [operands[size] for size in self.sizes]
        rows = sizes[0] if len(sizes) == 2 else 1
        width = (sizes[-1] if sizes else 1) * self.unit
        pitch = operands[self.pitch] if self.pitch else width
        if rows * width == 0:
            return 0, 0, 0
        if pitch == width:  # rows that touch are one long row
            return 1, rows * width, 0
        return rows, width, pitch


@frozen
class VectorOp:
    """A vector or matrix instruction. It reads all of its sources before it writes.

    `value` is the name of a product or reduction of the sources, such as `MMV`. Or it is each element, as an
    expression in which a source's address stands for that source's element.
    """

    target: Extent
    sources: tuple[Extent, ...]
    value: Expr | str
    floating: bool  # the sources hold `f32`
    guard: Expr | None = None


Effect = Assign | Load | Store | VectorOp | Branch | SetCount | SkipLoop | Barrier | Halt


def inputs(effect: Effect) -> tuple[Expr, ...]:
    """Return the expressions that an effect evaluates, apart from its guard."""
    match effect:
        case Assign():
            return (effect.value,)
        case Load():
            return (effect.address,)
        case Store():
            return (effect.value, effect.address, *([effect.mask] if effect.mask else []))
        case SetCount():
            return (effect.count,)
        case VectorOp():
            exprs: list[Expr] = []
            for extent in (effect.target, *effect.sources):
                exprs += (Ref(name) for name in (extent.address, *extent.sizes, extent.pitch) if name)
            if not isinstance(effect.value, str):
                exprs.append(effect.value)
            return tuple(exprs)
    return ()


def is_wide(expr: Expr) -> bool:
    """Return whether an expression gives a double word."""
    if isinstance(expr, Lane):
        return expr.operand.element is I64
    if not isinstance(expr, Apply):
        return isinstance(expr, Ref) and expr.wide
    gives = OPCODES[expr.opcode].gives
    if gives in "i*":
        return is_wide(expr.args[-1 if gives == "*" else 0])
    return gives == "d"


def is_bitwise(expr: Expr) -> bool:
    """Return whether each bit of an expression depends only on the same bit of its operands."""
    if isinstance(expr, Apply):
        return expr.opcode in ("and", "or", "xor", "not") and all(map(is_bitwise, expr.args))
    return isinstance(expr, Ref)


def evaluate_at(expr: Expr, number: int) -> int:
    """Return the value of an expression on words, of which every operand is `number`."""
    if isinstance(expr, Apply):
        return int(evaluate(expr.opcode, *(evaluate_at(arg, number) for arg in expr.args)))
    return int(expr.value) if isinstance(expr, Literal) else number


def is_word_arithmetic(expr: Expr) -> bool:
    """Return whether an expression is made of operands, constants and operations on integer words."""
    if isinstance(expr, Apply):
        opcode = OPCODES[expr.opcode]
        return not {"f", "d"} & set(opcode.takes + opcode.gives) and all(map(is_word_arithmetic, expr.args))
    return isinstance(expr, Ref) or (isinstance(expr, Literal) and isinstance(expr.value, int))


def subexpressions(expr: Expr) -> Iterator[Expr]:
    """Yield an expression and all its parts, in preorder."""
    yield expr
    if isinstance(expr, Apply):
        for arg in expr.args:
            yield from subexpressions(arg)
    elif isinstance(expr, Lane):
        yield from subexpressions(expr.index)


def refs(*exprs: Expr | None) -> Iterator[Ref]:
    """Yield every use of an operand in the expressions, from left to right."""
    for expr in exprs:
        if isinstance(expr, Ref):
            yield expr
        elif isinstance(expr, Apply):
            yield from refs(*expr.args)
        elif isinstance(expr, Packed):
            yield from expr.meaning.reads
