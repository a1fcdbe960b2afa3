"""Defines the builder for passes that make new loops out of old ones, and pass values between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from attrs import evolve

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO
from lang.middle.builder import Substitution, fresh
from lang.middle.ir import Array, Carried, Const, Kernel, Loop, LoopInfo, Node, Operand, Place, Value
from lang.middle.transforms.simplify import Simplifier
from lang.signature import Element, Role
from lang.types import Number

# The iterations that one buffer serves. More would take memory, and fewer would restart pipelines too often.
TILE = 128

Values = Sequence[Operand]


class LoopBuilder(Simplifier):
    """A `Simplifier` that builds a loop from a function, which emits the body and returns the next values."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._locals: list[Array] = []
        self._notes: list[str] = []  # of the versions that are being built, outermost first
        self._versions = 0  # of those notes, how many make new loops

    def run(self) -> Kernel:
        rewritten = super().run()
        return evolve(rewritten, arrays=(*rewritten.arrays, *self._locals))

    @contextmanager
    def version(self, note: str) -> Iterator[None]:
        """Treat every loop that is emitted meanwhile as a new one, which this note describes."""
        self._versions += 1
        with self.noting(note):
            yield
        self._versions -= 1

    @contextmanager
    def noting(self, note: str) -> Iterator[None]:
        """Give this note to every innermost loop that is emitted meanwhile."""
        self._notes.append(note)
        yield
        self._notes.pop()

    def emit(self, node: Node, depth: int | None = None) -> None:
        if self._notes and isinstance(node, Loop):
            if self._versions:
                node = evolve(node, info=node.info.for_copy())
            if ir.is_innermost(node):
                node = node.with_notes(*self._notes)
        super().emit(node, depth)

    def build_loop(
        self,
        like: Loop,
        count: Operand,
        info: LoopInfo,
        inits: Values,
        body: Callable[[Value, Values], Values],
    ) -> Values:
        """Emit a loop and return its results. Its index and first variables are named as those of `like`."""
        index = fresh(like.index)
        names = [carried.value.name for carried in like.carried] + [""] * len(inits)
        values = [Value(init.type, name) for init, name in zip(inits, names, strict=False)]
        self.enter(count, index, values)
        nexts = body(index, values)
        carried = tuple(map(Carried, values, inits, nexts, map(fresh, values)))
        self.span = info.span
        self.emit(Loop(index, count, carried, self.leave(), info))
        return [each.result for each in carried]

    def only_if(
        self,
        like: Loop,
        condition: Operand,
        otherwise: Values,
        body: Callable[[], Values],
        *,
        unusual: bool = False,
    ) -> Values:
        """Emit code that runs if the condition is 1. Return its values, or `otherwise` where it is 0."""
        if isinstance(condition, Const):
            return body() if condition.value else otherwise
        return self.build_loop(
            like,
            condition,
            LoopInfo(like.span, is_unusual=unusual),
            otherwise,
            lambda _index, _values: body(),
        )

    def copy_range(
        self, loop: Loop, first: Operand, count: Operand, inits: Values, new: Substitution
    ) -> Values:
        """Emit a new loop for `count` of this one's iterations, from `first` on, and return its results."""
        loop = as_new_loop(loop)

        def iteration(index: Value, values: Values) -> Values:
            return self.copy_iteration(loop, self.op("add", first, index), list(values), Substitution(new))

        return self.build_loop(
            evolve(loop, index=index_from(loop, first)), count, loop.info, inits, iteration
        )

    def in_tiles(
        self, like: Loop, count: Operand, inits: Values, tile: Callable[[Operand, Operand, Values], Values]
    ) -> Values:
        """Cover `count` iterations with tiles that fit a buffer. `tile` is given the first and how many."""
        if self.ranges(count).high <= TILE:
            return tile(ZERO, count, inits)
        shift = Const(TILE.bit_length() - 1)
        last = self.op("sub", self.op("max", count, ZERO), ONE)
        tiles = self.op("add", self.op("sar", last, shift), ONE)

        def iteration(index: Value, values: Values) -> Values:
            first = self.op("shl", index, shift)
            return tile(first, self.op("min", self.op("sub", count, first), Const(TILE)), values)

        return self.build_loop(like, tiles, LoopInfo(like.span), inits, iteration)

    def add_buffer(self, value: Value) -> Array:
        """Add a local array that holds the value for each iteration of a tile."""
        return self.add_array(value.variable or "partial", Element.of(value.type), (TILE,))

    def add_array(
        self, stem: str, element: Element, shape: tuple[int, ...], data: tuple[Number, ...] | None = None
    ) -> Array:
        """Add a local array, or with `data` a table, under a name that no other has."""
        name = ir.unused_name(stem, self.kernel, self._locals)
        role = Role.LOCAL if data is None else Role.TABLE
        self._locals.append(Array(name, element, len(shape), role, self.span, shape, data))
        return self._locals[-1]


def buffered(buffer: Array, index: Operand) -> Place:
    """Return the place in a buffer for this iteration of a tile."""
    return Place(buffer, (index,), (Const(TILE),))


def as_new_loops(body: Iterable[Node]) -> ir.Body:
    """Return the nodes with every loop in them told apart from its original, which stays in the kernel."""
    return ir.map_loops(tuple(body), lambda loop: evolve(loop, info=loop.info.for_copy()))


def as_new_loop(loop: Loop) -> Loop:
    """Return `as_new_loops` of one loop."""
    return ir.child_loops(as_new_loops([loop]))[0]


def is_plain(loop: Loop) -> bool:
    """Return whether the loop runs to its count, holds no fence, and has no `unroll` from the source."""
    return loop.keep_going is None and loop.info.requested_unroll is None and not ir.has_fence(loop)


def inits_of(loop: Loop, new: Substitution) -> Values:
    """Return what the first values of the loop's variables have become."""
    return [new(carried.init) for carried in loop.carried]


def bind_results(loop: Loop, results: Values, new: Substitution) -> None:
    """Record what the loop's results have become."""
    new.update(zip(ir.results(loop), results, strict=True))


def index_from(loop: Loop, first: Operand) -> Value:
    """Return an index for a loop's iterations from `first` on, whose name has a prime unless that is 0."""
    return fresh(loop.index) if first == ZERO else primed_index(loop)


def primed_index(loop: Loop) -> Value:
    """Return an index that is named for a loop's, but does not have its values."""
    return Value(loop.index.type, loop.index.name + "'")
