"""The IR: SSA values, predicated straight-line operations, and counted loops. Nothing else.

Lowering removes every `if`. Arithmetic is speculated, accesses carry a guard, variables merge through
`select`, and a loop under a false condition has a count of zero. So a body is a list of operations and loops,
each run exactly once, in order.

Values and arrays hash by identity. Keep them in dicts and lists wherever order could reach the output: a set
of them iterates differently from run to run.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from attrs import evolve, field, frozen

from lang.diagnostics import Span
from lang.signature import Element, Role, Signature
from lang.types import I32, Number, Type

_LOOP_IDS = itertools.count()


@frozen(eq=False)
class Value:
    """Defined once: by an operation, by a loop, or as a scalar parameter."""

    type: Type = I32
    name: str = ""  # what the source calls it, such as `acc` or `x[i]`; only for people to read
    serial: int = field(factory=itertools.count().__next__, init=False, repr=False)  # a repeatable order


@frozen
class Const:
    """A number of a given type. `Const(3)` is an `i32`; any other type must be stated."""

    value: Number = field(eq=repr)  # by spelling, so that 0.0 and -0.0 differ and NaN equals itself
    type: Type = field(default=I32, hash=False)

    def __attrs_post_init__(self) -> None:
        assert isinstance(self.value, float) == self.type.is_float, f"{self.value} is no {self.type}"


Operand = Value | Const


@frozen(eq=False)
class Array:
    """Row-major storage that overlaps no other. Its name is unique within the kernel."""

    name: str
    element: Element
    rank: int
    role: Role
    span: Span
    shape: tuple[int, ...] | None = None  # known unless a size depends on a parameter
    data: tuple[Number, ...] | None = None  # a table's entries


@frozen(eq=False)
class Op:
    """Pure arithmetic, by a name in `opcodes.OPCODES`."""

    result: Value
    opcode: str
    args: tuple[Operand, ...]
    span: Span


@frozen
class Place:
    """An array element. Wherever its access is not guarded off, each subscript is within its size."""

    array: Array
    subscripts: tuple[Operand, ...]
    sizes: tuple[Operand, ...]


@frozen(eq=False)
class Load:
    """When the guard is zero, touches nothing and yields 0."""

    result: Value
    place: Place
    guard: Operand | None
    span: Span


@frozen(eq=False)
class Store:
    """Keeps the value's low bits. When the guard is zero, touches nothing."""

    value: Operand
    place: Place
    guard: Operand | None
    span: Span


@frozen
class Carried:
    """A variable: `value` is `init` in the first iteration and the previous one's `next` after that.

    After the loop, `result` is the last `next`, or `init` if there was no iteration.
    """

    value: Value
    init: Operand
    next: Operand
    result: Value


@frozen(eq=False)
class LoopInfo:
    """What is known of a loop besides its code. It stays with the loop through selection, into the report."""

    span: Span
    id: int = field(factory=_LOOP_IDS.__next__)  # copies of a loop share it, but its remainder has its own
    requested_unroll: int | None = None  # the factor that the source asks for; 0 asks for full unrolling
    unrolled: int = 1  # source iterations that one iteration now does
    max_trips: int | None = None  # a proven upper bound on the count
    is_remainder: bool = False  # it runs only what an unrolled twin left over
    notes: tuple[str, ...] = ()  # the transformations that shaped it, for the listing

    def for_remainder(self) -> LoopInfo:
        """Return the same facts for a new loop, which runs this one's leftover iterations."""
        return evolve(self, id=next(_LOOP_IDS), is_remainder=True)


@frozen(eq=False)
class Loop:
    """Runs `body` with `index` from 0 to `count - 1`; a count of zero or less runs nothing.

    Values defined in the body are seen outside only through `carried`.

    `keep_going` is how `break` survives pipelining. Once an iteration has computed it as zero, every later
    one does too, stores nothing, and changes no `result` that is used. A back end may therefore leave the
    loop at any later point, or never.
    """

    index: Value
    count: Operand
    carried: tuple[Carried, ...]
    body: Body
    info: LoopInfo
    keep_going: Operand | None = None

    @property
    def span(self) -> Span:
        return self.info.span

    def with_notes(self, *notes: str) -> Loop:
        """Return the loop with more for the listing to say about it."""
        return evolve(self, info=evolve(self.info, notes=self.info.notes + notes))


@frozen(eq=False)
class Barrier:
    """Every core waits here for the others. No access may move across it."""

    span: Span


@frozen
class Region:
    """What a `Intrinsic` touches, all within `length` elements from `place`."""

    operand: str  # the one that takes its address
    place: Place
    length: int | None  # unless that is known only at run time
    space: str  # a scratchpad, or "" for main memory


@frozen(eq=False)
class Intrinsic:
    """One of a machine's own multi-cycle instructions, such as a vector load, with its effects declared.

    The middle end knows it by those effects alone. It is never removed, and no access moves across it.
    """

    opcode: int  # the instruction's position among the machine's
    mnemonic: str  # only for people to read
    writes: Region
    reads: tuple[Region, ...]
    sizes: tuple[tuple[str, Operand], ...]  # by operand; where they are zero, nothing is read
    scalars: tuple[tuple[str, Operand], ...]
    unit: str  # the one that does its work
    busy: int  # the cycles that it keeps that unit for
    latency: int  # further cycles, until what it writes can be read
    span: Span

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.writes, *self.reads)

    def map_regions(self, change: Callable[[Region], Region]) -> Intrinsic:
        """Return the instruction with `change` applied to every region."""
        return evolve(self, writes=change(self.writes), reads=tuple(map(change, self.reads)))


Fence = Barrier | Intrinsic  # no access may move across one
Node = Op | Load | Store | Loop | Barrier | Intrinsic
Body = tuple[Node, ...]


@frozen(eq=False)
class Kernel:
    signature: Signature
    scalars: dict[str, Value]  # the scalar parameters, by name
    arrays: tuple[Array, ...]  # parameters first, then tables and locals; a local starts undefined
    body: Body
    result: Operand | None
    span: Span
    core: Value | None = None  # where several cores run the body, the number of this one


def walk(body: Body) -> Iterator[Node]:
    """Every node at any depth, a loop before its contents."""
    for node in body:
        yield node
        if isinstance(node, Loop):
            yield from walk(node.body)


def map_loops(body: Body, change: Callable[[Loop], Loop]) -> Body:
    """Return the body with `change` applied to every loop, inner before outer."""
    nodes = []
    for node in body:
        if isinstance(node, Loop):
            node = change(evolve(node, body=map_loops(node.body, change)))
        nodes.append(node)
    return tuple(nodes)


def is_innermost(loop: Loop) -> bool:
    return not any(isinstance(node, Loop) for node in loop.body)


def loops(body: Body) -> list[Loop]:
    """Every loop at any depth, outer before inner."""
    return [node for node in walk(body) if isinstance(node, Loop)]


def child_loops(body: Body) -> list[Loop]:
    """Return the body's outermost loops."""
    return [node for node in body if isinstance(node, Loop)]


def has_fence(loop: Loop) -> bool:
    return any(isinstance(node, Fence) for node in walk(loop.body))


def operands(node: Node) -> tuple[Operand, ...]:
    """What the node itself reads. For a loop, that leaves out what the nodes of its body read."""
    if isinstance(node, Op):
        return node.args
    if isinstance(node, Loop):
        ends = (end for carried in node.carried for end in (carried.init, carried.next))
        return (node.count, *ends, *_present(node.keep_going))
    if isinstance(node, Intrinsic):
        places = (x for region in node.regions for x in (*region.place.subscripts, *region.place.sizes))
        return (*places, *(operand for _, operand in (*node.sizes, *node.scalars)))
    if isinstance(node, Barrier):
        return ()
    stored = (node.value,) if isinstance(node, Store) else ()
    return (*stored, *node.place.subscripts, *node.place.sizes, *_present(node.guard))


def results(node: Node) -> tuple[Value, ...]:
    """What the node defines for the nodes after it."""
    if isinstance(node, Loop):
        return tuple(carried.result for carried in node.carried)
    return () if isinstance(node, Store | Fence) else (node.result,)


def _present(operand: Operand | None) -> tuple[Operand, ...]:
    return () if operand is None else (operand,)
