"""Emits predicated code: operations, accesses and loops under the condition that control reaches them.

This is the mechanical half of if-conversion (Allen, Kennedy, Porterfield and Warren, 1983).
Conditions are 0 or 1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from attrs import evolve, frozen

from lang.diagnostics import Span
from lang.middle.algebra import INVERSE, ONE, ZERO, constant_int
from lang.middle.builder import IRBuilder, fresh, zero
from lang.middle.decompose import decompose
from lang.middle.ir import Array, Carried, Const, Loop, LoopInfo, Operand, Place, Value
from lang.middle.lower.bounds_checks import BoundsChecker, IndexExtent
from lang.signature import Element, Role
from lang.typed import SHIFTS
from lang.types import I32, Number, Type

# A loop this short stays guarded inside rather than skipped, so that its count remains a constant.
_MAX_GUARDED_TRIPS = 8
_MAX_FACTORS = 8  # a longer conjunction counts as one condition, which keeps deep chains linear

S = TypeVar("S")
T = TypeVar("T")
_Unnamed = Callable[[str], Operand]  # an operation that is emitted once it is told its name
LoopBody = Callable[[Value, Sequence[Value]], Sequence[Operand]]


@frozen
class SubArray:
    """An array with its first few subscripts fixed, and perhaps with only a slice of the next dimension."""

    array: Array
    sizes: tuple[Operand, ...]
    subscripts: tuple[Operand, ...] = ()
    cut: tuple[Operand, Operand] | None = None  # the slice's start and length

    def at(self, *subscripts: Operand) -> SubArray:
        """Return the row or the element that further subscripts pick. They count from the array's start."""
        return SubArray(self.array, self.sizes, self.subscripts + subscripts)

    @property
    def open_sizes(self) -> tuple[Operand, ...]:
        """Return the sizes of the dimensions that have no subscript yet."""
        sizes = self.sizes[len(self.subscripts) :]
        return (self.cut[1], *sizes[1:]) if self.cut else sizes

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
    is_fallback: bool = False


class Emitter(IRBuilder):
    """An IR builder that puts everything under the current guard."""

    def __init__(self, span: Span) -> None:
        self.call_site: Span | None = None  # of the outermost helper that is being inlined
        super().__init__(span)
        self.bounds = BoundsChecker(self)
        self.arrays: dict[str, Array] = {}
        self.guard: Operand = ONE  # the condition that control reaches this point
        self._in_skippable_loop = False  # whether an open loop took a guard into its count
        self._factors: dict[Operand, tuple[Operand, ...]] = {ONE: ()}  # of each conjunction
        self._maybe_undefined: set[Array] = set()  # locals that were given their contents under a guard
        self._skippable_results: dict[Operand, tuple[Operand, Operand]] = {}  # each with its guard and init

    @property
    def span(self) -> Span:
        return self._span

    @span.setter
    def span(self, span: Span) -> None:
        self._span = evolve(span, inlined_at=self.call_site) if self.call_site else span

    # Conditions

    @property
    def is_unconditional(self) -> bool:
        """Return whether no condition stands between the kernel's start and this point."""
        return self.guard == ONE and not self._in_skippable_loop

    @contextmanager
    def guarded_by(self, condition: Operand) -> Iterator[None]:
        """Add a condition to the guard of whatever is emitted within."""
        before = self.guard
        self.guard = self.conjoin(before, condition)
        yield
        self.guard = before

    def both_sides(self, condition: Operand, sides: Sequence[S], emit: Callable[[S], T]) -> tuple[T, T]:
        """Emit the first side where the condition holds, and the second where it does not."""
        with self.guarded_by(condition):
            yes = emit(sides[0])
        with self.guarded_by(self.negate(condition)):
            return yes, emit(sides[1])

    def to_boolean(self, value: Operand) -> Operand:
        return self.op("ne", value, zero(value.type))

    def negate(self, condition: Operand) -> Operand:
        return self.op("eq", condition, ZERO)

    def invert(self, condition: Operand) -> Operand:
        """Negate a condition by reversing its comparison, which suits one that has no other use."""
        op = self.definition(condition)
        if op and op.opcode in INVERSE:
            return self.op(INVERSE[op.opcode], *op.args)
        return self.negate(condition)

    def conjoin(self, first: Operand, second: Operand) -> Operand:
        """Return the conjunction, associated to the left so that one set of conditions is computed once."""
        for factor in self._factors_of(second):
            factors = self._factors_of(first)
            if factor not in factors:
                first = self.op("and", first, factor) if factors else factor
                if first != ZERO and len(factors) < _MAX_FACTORS:
                    self._factors.setdefault(first, (*factors, factor))
        return first

    def merge(self, condition: Operand, yes: Operand, no: Operand, name: str) -> Operand:
        """Return the value of a variable where two paths join: `yes` if the condition holds, or else `no`."""
        guard, init = self._skippable_results.get(yes, (None, None))
        if init == no and condition in self._factors_of(guard):
            return yes  # the loop is skipped when the condition fails, and so already gives `no`
        if (inner := self.match(yes, "select")) and inner[2] == no and self.ranges(inner[0]).boolean:
            condition, yes = self.conjoin(condition, inner[0]), inner[1]
        return self.op("select", condition, yes, no, name=name)

    def _factors_of(self, condition: Operand | None) -> tuple[Operand, ...]:
        return () if condition is None else self._factors.get(condition, (condition,))

    # Operations and accesses

    def apply(self, spelling: str, args: Sequence[Operand], operand_type: Type, name: str = "") -> Operand:
        """Emit an operator or built-in. Of the operations that it takes, only the last is given the name."""

        def ready(operand: Operand) -> _Unnamed:
            return lambda _: operand

        def emit(opcode: str, *parts: _Unnamed) -> _Unnamed:
            return lambda name: self.op(opcode, *(part("") for part in parts), name=name)

        def constant(number: Number) -> _Unnamed:
            return ready(Const(number, operand_type))

        if spelling in SHIFTS and args[1].type is not I32:
            args = (args[0], self.op("low", args[1]))
        pending = decompose(spelling, [ready(arg) for arg in args], operand_type, emit, constant)
        assert pending, f"the checker let `{spelling}` through"
        return pending(name)

    def read(self, element: SubArray, name: str) -> Operand:
        """Load an element, unguarded if that cannot fault, for then it need not wait for its condition."""
        pairs = zip(element.subscripts, element.sizes, strict=True)
        is_defined = element.array not in self._maybe_undefined and not element.array.is_open
        speculable = self.guard != ZERO and is_defined
        if self.guard == ONE or (speculable and all(self.bounds.always_inside(*pair) for pair in pairs)):
            return self.load(element.place, None, name)
        return self.load(element.place, self.guard, name)

    def write(self, element: SubArray, value: Operand) -> None:
        self.store(value, element.place, self.guard)

    def leave_undefined(self, array: Array) -> None:
        """Note that a new local array is not filled after all."""
        self._maybe_undefined.add(array)

    def new_array(
        self, name: str, element: Element, shape: tuple[int, ...], data: tuple[Number, ...] | None = None
    ) -> SubArray:
        """Declare a table, or a local array that the caller fills at once."""
        unique = name
        copies = 1
        while unique in self.arrays:
            copies += 1
            unique = f"{name}_{copies}"
        role = Role.LOCAL if data is None else Role.TABLE
        if data and element is Element.U32:
            data = tuple(I32.wrap(int(entry)) for entry in data)
        self.arrays[unique] = array = Array(
            unique, element.moved_as, len(shape), role, self.span, shape, data
        )
        if data is None and self.guard != ONE:
            self._maybe_undefined.add(array)
        return SubArray(array, tuple(map(Const, shape)))

    # Loops

    def loop(
        self, head: LoopHead, variables: Sequence[tuple[str, Operand]], body: LoopBody
    ) -> Sequence[Operand]:
        """Emit a loop that carries the variables, and return their last values.

        `body` takes the index and the variables' values, and returns their next ones.
        """
        inits = [init for _, init in variables]
        if self.guard == ZERO or self.ranges(head.count).high <= 0:
            return inits
        span, guard = self.span, self.guard
        trips = constant_int(head.count)
        keeps_count = bool(trips and (trips <= _MAX_GUARDED_TRIPS or head.unroll == 0))
        skippable = guard != ONE and not keeps_count
        count = self.op("select", guard, head.count, ZERO) if skippable else head.count
        index = Value(name=head.name)
        values = [Value(init.type, name) for name, init in variables]
        self.enter(count, index, values)
        self.bounds.loops[index] = head.extent or IndexExtent(self.bounds.exact_form(head.count).plus(-1))
        was_skippable = self._in_skippable_loop
        if skippable:  # the count now stands for the guard
            self.guard = ONE
            self._in_skippable_loop = True
        nexts = body(index, values)
        self.guard = guard
        self._in_skippable_loop = was_skippable
        del self.bounds.loops[index]
        carried = tuple(Carried(v, i, n, fresh(v)) for v, i, n in zip(values, inits, nexts, strict=True))
        rare = head.is_fallback
        info = LoopInfo(span, requested_unroll=head.unroll, is_unusual=rare, is_fallback=rare)
        loop = Loop(index, count, carried, self.leave(), info)
        self.emit(evolve(loop, keep_going=nexts[-1]) if head.breaks else loop)
        if skippable:
            self._skippable_results.update((c.result, (guard, c.init)) for c in carried)
        self.span = span
        return [c.result for c in carried]

    def uncounted_loop(
        self,
        enters: Operand,
        variables: Sequence[tuple[str, Operand]],
        body: LoopBody,
        unroll: int | None = None,
    ) -> Sequence[Operand]:
        """Emit a loop with no count, and return the variables' last values.

        After the variables, `body` takes and returns a flag for whether to keep going. It starts as `enters`.
        """
        span, guard = self.span, self.guard
        variables = [*variables, ("alive", self.conjoin(guard, enters))]
        inits = [init for _, init in variables]
        if inits[-1] == ZERO:
            return inits
        index = Value()
        values = [Value(init.type, name) for name, init in variables]
        self.enter(None, index, values)
        self.guard = ONE  # the flag now stands for the guard
        nexts = body(index, values)
        self.guard = guard
        carried = tuple(Carried(v, i, n, fresh(v)) for v, i, n in zip(values, inits, nexts, strict=True))
        info = LoopInfo(span, requested_unroll=unroll)
        self.emit(Loop(index, None, carried, self.leave(), info, nexts[-1]))
        self.span = span
        return [c.result for c in carried]

    def nest(self, shape: Sequence[int], body: Callable[..., None], *outer: Operand) -> None:
        """Call `body` with one index for each size, in loops over all of them."""
        if not shape:
            body(*outer)
            return

        def inner(index: Value, _: Sequence[Value]) -> Sequence[Operand]:
            self.nest(shape[1:], body, *outer, index)
            return ()

        self.loop(LoopHead(Const(shape[0]), "i" if len(shape) == 1 else "row"), (), inner)
