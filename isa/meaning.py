"""What an instruction does: a list of simultaneous effects over expressions of its operands.

Every expression sees the machine as it was before the bundle. Registers hold 32 untyped bits, so an `f32`
travels through the same loads, stores, copies and selects as an `i32`, and a float immediate is its bits.

An effect happens when its `guard` is absent or non-zero. Guards of the opposite polarity are
`Apply("eq", (Ref("g"), Literal(0)))`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from attrs import frozen

from lang.middle.opcodes import Number
from lang.signature import Element


@frozen
class Ref:
    """An operand, by name. `lane` picks one register of a pair or quad, counting from the lowest."""

    name: str
    lane: int = 0


@frozen
class Literal:
    value: Number


@frozen
class Apply:
    opcode: str  # a name in `lang.middle.opcodes.OPCODES`
    args: tuple[Expr, ...]


@frozen
class CoreIndex:
    """The number of the core that runs the instruction, from 0."""


Expr = Ref | Literal | Apply | CoreIndex


@frozen
class Assign:
    """A plain copy has a bare `Ref` as its value. A post-increment is an `Assign` beside an access."""

    target: Ref
    value: Expr
    guard: Expr | None = None


@frozen
class Load:
    """Extends to 32 bits. A wide move is several loads at `address`, `address + size`, and so on."""

    target: Ref
    element: Element  # never F32: those elements move as I32
    address: Expr  # in bytes
    guard: Expr | None = None
    zero_when_off: bool = False  # otherwise a load that is off leaves its target alone


@frozen
class Store:
    """Keeps the low bits, so `element` is I8, I16 or I32. Loads of the same bundle see the old contents."""

    value: Expr
    element: Element
    address: Expr
    guard: Expr | None = None


@frozen
class Branch:
    """Wins over the end of a hardware loop in the same bundle."""

    label: str  # the name of a label operand
    guard: Expr | None = None
    leaves_loop: bool = False  # a `break`: it also ends the innermost hardware loop


@frozen
class SetCount:
    """Arms one level of hardware loop, in any bundle that runs before the loop's first."""

    level: int
    count: Expr
    label: str | None = None  # a label operand, where the instruction also names the loop's start
    guard: Expr | None = None


@frozen
class SkipLoop:
    """Branches if the count last set, in an earlier bundle, is zero or less."""

    label: str
    guard: Expr | None = None


@frozen
class Barrier:
    """Waits for every core."""

    guard: Expr | None = None


@frozen
class Halt:
    """Ends the kernel, or this core's part in it, once the rest of the bundle is done."""

    guard: Expr | None = None


@frozen
class Extent:
    """Elements in a row, or rows of them. The strings name operands.

    Main memory is addressed in bytes, and a scratchpad in its 32-bit elements.
    """

    space: str  # a scratchpad, or "" for main memory
    element: Element  # never F32
    address: str
    sizes: tuple[str, ...]  # none for a single element
    pitch: str | None = None  # from the start of one row to that of the next; by default they touch

    @property
    def unit(self) -> int:
        """The addresses that one element takes."""
        return 1 if self.space else self.element.size

    def measures(self, operands: Mapping[str, int]) -> tuple[int, int, int]:
        """The number of separate stretches, the addresses in each, and the distance between their starts."""
        rows, columns = (1, 1, *(operands[size] for size in self.sizes))[-2:]
        width = columns * self.unit
        pitch = operands[self.pitch] if self.pitch else width
        if rows * width == 0:
            return 0, 0, 0
        return (1, rows * width, 0) if pitch == width else (rows, width, pitch)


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
    """The expressions that an effect evaluates, apart from its guard."""
    match effect:
        case Assign():
            return (effect.value,)
        case Load():
            return (effect.address,)
        case Store():
            return (effect.value, effect.address)
        case SetCount():
            return (effect.count,)
        case VectorOp():
            names = (n for e in (effect.target, *effect.sources) for n in (e.address, *e.sizes, e.pitch) if n)
            return (*map(Ref, names), *(() if isinstance(effect.value, str) else (effect.value,)))
    return ()


def subexpressions(expr: Expr) -> Iterator[Expr]:
    yield expr
    if isinstance(expr, Apply):
        for arg in expr.args:
            yield from subexpressions(arg)


def refs(*exprs: Expr | None) -> Iterator[Ref]:
    return (part for expr in exprs if expr for part in subexpressions(expr) if isinstance(part, Ref))
