"""Emits predicated code: operations, accesses and loops under the condition that control reaches them.

This is the mechanical half of if-conversion (Allen, Kennedy, Porterfield and Warren, 1983).
Conditions are 0 or 1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from attrs import evolve, frozen

from lang.diagnostics import Span
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.builder import IRBuilder, fresh
from lang.middle.decompose import decompose
from lang.middle.ir import Array, Carried, Const, Loop, LoopInfo, Operand, Place, Value
from lang.middle.lower.bounds_checks import BoundsChecker, IndexExtent
from lang.middle.opcodes import Number
from lang.signature import Element, Role
from lang.types import Type

# A loop this short stays guarded inside rather than skipped, so that its count remains a constant.
_SHORT = 8
_MOST_FACTORS = 8  # a longer conjunction counts as one condition, which keeps deep chains linear
_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}

_Pending = Callable[[str], Operand]
LoopBody = Callable[[Value, Sequence[Value]], Sequence[Operand]]


@frozen
class SubArray:
    """An array with its first few subscripts fixed."""

    array: Array
    sizes: tuple[Operand, ...]
    subscripts: tuple[Operand, ...] = ()

    def at(self, *subscripts: Operand) -> SubArray:
        return SubArray(self.array, self.sizes, self.subscripts + subscripts)

    @property
    def open_sizes(self) -> tuple[Operand, ...]:
        return self.sizes[len(self.subscripts) :]

    @property
    def place(self) -> Place:
        return Place(self.array, self.subscripts, self.sizes)


@frozen
class LoopHead:
    """What is known of a loop before its body."""

    count: Operand
    name: str
    extent: IndexExtent | None = None  # needed unless the count alone says it
    unroll: int | None = None
    breaks: bool = False  # if so, the last carried value is whether to keep going


class Emitter(IRBuilder):
    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self.bounds = BoundsChecker(self)
        self.arrays: dict[str, Array] = {}
        self.guard: Operand = ONE
        self._skippable = 0  # how many open loops took a guard into their count
        self._factors: dict[Operand, tuple[Operand, ...]] = {ONE: ()}
        self._unfilled: set[Array] = set()  # locals that were given their contents under a guard
        self._idle: dict[Operand, tuple[Operand, Operand]] = {}  # a skippable loop's result: guard, and init

    # Conditions

    @property
    def certain(self) -> bool:
        """Whether no condition stands between the kernel's start and this point."""
        return self.guard == ONE and not self._skippable

    @contextmanager
    def under(self, condition: Operand) -> Iterator[None]:
        before = self.guard
        self.guard = self.both(before, condition)
        yield
        self.guard = before

    def truth(self, value: Operand) -> Operand:
        return self.op("ne", value, ZERO)

    def negated(self, condition: Operand) -> Operand:
        return self.op("eq", condition, ZERO)

    def opposite(self, condition: Operand) -> Operand:
        """The negation, for where the condition itself is likely to have no other use."""
        op = self.definition(condition)
        return (
            self.op(_OPPOSITE[op.opcode], *op.args)
            if op and op.opcode in _OPPOSITE
            else self.negated(condition)
        )

    def both(self, first: Operand, second: Operand) -> Operand:
        """Always associated to the left, so that one set of conditions is computed once."""
        for factor in self._factors_of(second):
            if factor not in (factors := self._factors_of(first)):
                first = self.op("and", first, factor) if factors else factor
                if first != ZERO and len(factors) < _MOST_FACTORS:
                    self._factors.setdefault(first, (*factors, factor))
        return first

    def merge(self, condition: Operand, yes: Operand, no: Operand, name: str) -> Operand:
        guard, init = self._idle.get(yes, (None, None))
        if init == no and condition in self._factors_of(guard):
            return yes
        if (inner := self.match(yes, "select")) and inner[2] == no and self.ranges(inner[0]).boolean:
            condition, yes = self.both(condition, inner[0]), inner[1]
        return self.op("select", condition, yes, no, name=name)

    def _factors_of(self, condition: Operand | None) -> tuple[Operand, ...]:
        return () if condition is None else self._factors.get(condition, (condition,))

    # Operations and accesses

    def apply(self, spelling: str, args: Sequence[Operand], operand_type: Type, name: str = "") -> Operand:
        """An operator or built-in. Of the operations that it takes, only the last is given the name."""

        def ready(operand: Operand) -> _Pending:
            return lambda _: operand

        def emit(opcode: str, *parts: _Pending) -> _Pending:
            return lambda name: self.op(opcode, *(part("") for part in parts), name=name)

        def constant(number: Number) -> _Pending:
            return ready(Const(number, operand_type))

        pending = decompose(spelling, [ready(arg) for arg in args], operand_type.is_float, emit, constant)
        assert pending, f"the checker let `{spelling}` through"
        return pending(name)

    def read(self, element: SubArray, name: str) -> Operand:
        """Unguarded wherever that cannot fault, for then the load need not wait for its condition."""
        pairs = zip(element.subscripts, element.sizes, strict=True)
        harmless = self.guard != ZERO and element.array not in self._unfilled
        if self.guard == ONE or (harmless and all(self.bounds.always_inside(*pair) for pair in pairs)):
            return self.load(element.place, None, name)
        return self.load(element.place, self.guard, name)

    def write(self, element: SubArray, value: Operand) -> None:
        self.store(value, element.place, self.guard)

    def new_array(
        self, name: str, element: Element, shape: tuple[int, ...], data: tuple[Number, ...] | None = None
    ) -> SubArray:
        """A table, or a local that the caller fills at once."""
        unique, copies = name, 1
        while unique in self.arrays:
            copies += 1
            unique = f"{name}_{copies}"
        role = Role.LOCAL if data is None else Role.TABLE
        self.arrays[unique] = array = Array(unique, element, len(shape), role, self.span, shape, data)
        if data is None and self.guard != ONE:
            self._unfilled.add(array)
        return SubArray(array, tuple(map(Const, shape)))

    # Loops

    def loop(
        self, head: LoopHead, variables: Sequence[tuple[str, Operand]], body: LoopBody
    ) -> Sequence[Operand]:
        """`body` takes the index and the variables' values, and gives their next ones. Returns their last."""
        inits = [init for _, init in variables]
        if self.guard == ZERO or self.ranges(head.count).high <= 0:
            return inits
        span, guard, trips = self.span, self.guard, constant_int(head.count)
        skippable = guard != ONE and not (trips and (trips <= _SHORT or head.unroll == 0))
        count = self.op("select", guard, head.count, ZERO) if skippable else head.count
        index, values = Value(name=head.name), [Value(init.type, name) for name, init in variables]
        self.enter(count, index, values)
        self.bounds.loops[index] = head.extent or IndexExtent(self.bounds.exact_form(head.count).plus(-1))
        self.guard, self._skippable = ONE if skippable else guard, self._skippable + skippable
        nexts = body(index, values)
        self.guard, self._skippable = guard, self._skippable - skippable
        del self.bounds.loops[index]
        carried = tuple(Carried(v, i, n, fresh(v)) for v, i, n in zip(values, inits, nexts, strict=True))
        loop = Loop(index, count, carried, self.leave(), LoopInfo(span, requested_unroll=head.unroll))
        self.emit(evolve(loop, keep_going=nexts[-1]) if head.breaks else loop)
        if skippable:
            self._idle.update((c.result, (guard, c.init)) for c in carried)
        self.span = span
        return [c.result for c in carried]

    def nest(self, shape: Sequence[int], body: Callable[..., None], *outer: Operand) -> None:
        """Calls `body` with one index for each size, in loops over all of them."""
        if not shape:
            body(*outer)
            return

        def inner(index: Value, _: Sequence[Value]) -> Sequence[Operand]:
            self.nest(shape[1:], body, *outer, index)
            return ()

        self.loop(LoopHead(Const(shape[0]), "i" if len(shape) == 1 else "row"), (), inner)
