"""Rewrites a kernel so that several cores run it together, all from the one program.

The outermost loops that can be divided give each core one stretch of their iterations. A loop around such a
loop is run by all cores in step. Everything else that touches writable memory is left to core 0, which passes
on through memory the values that the others need. A barrier stands wherever two cores could otherwise touch
one array in either order, one of them storing. The kernel's result is core 0's.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import reduce

from attrs import evolve

from lang.middle.algebra import ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, written_arrays
from lang.middle.analysis.parallel_loops import ParallelLoop, analyse_parallelism
from lang.middle.analysis.reductions import Reduction
from lang.middle.analysis.trip_counts import parallel_trip_count
from lang.middle.builder import IRBuilder, Substitution, fresh, zero
from lang.middle.ir import (
    Array,
    Barrier,
    Body,
    Carried,
    Const,
    Kernel,
    Load,
    Loop,
    LoopInfo,
    Node,
    Operand,
    Place,
    Store,
    Value,
    operands,
    results,
    walk,
)
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.signature import Element, Role

LEAST_WORK = 256  # operations; a loop with fewer is done before the cores could meet at a barrier


def parallelise(kernel: Kernel, cores: int, fast_math: bool = False) -> tuple[Kernel, tuple[str, ...]]:
    """The kernel for `cores` cores, and a note on each loop. If no loop divides, its `core` stays None."""
    affine = AffineAnalysis(kernel)
    decisions = dict(_decisions(kernel.body, affine, cores, fast_math))
    divided = {loop: how for loop, how in decisions.items() if isinstance(how, ParallelLoop)}
    notes = tuple(dict.fromkeys(_note(loop, how, cores) for loop, how in decisions.items()))
    if not divided:
        return kernel, notes
    build = _Spreader(affine, divided, cores)
    new = Substitution()
    build.in_step(kernel.body, new)
    arrays = (*kernel.arrays, *build.arrays)
    spmd = evolve(
        kernel, body=build.finish(), result=new.optional(kernel.result), arrays=arrays, core=build.core
    )
    return eliminate_dead_code(spmd), notes


def _decisions(
    body: Body, affine: AffineAnalysis, cores: int, fast_math: bool
) -> Iterator[tuple[Loop, ParallelLoop | str]]:
    for loop in (node for node in body if isinstance(node, Loop)):
        if _work((loop,), affine) < LEAST_WORK:
            yield loop, "it has too little work to share"
            continue
        how = analyse_parallelism(loop, affine, fast_math)
        most = affine.ranges.max_trips(loop)
        if loop.keep_going is None and (isinstance(how, str) or most < cores):
            inner = dict(_decisions(loop.body, affine, cores, fast_math))
            if isinstance(how, str) or any(isinstance(found, ParallelLoop) for found in inner.values()):
                yield loop, how if isinstance(how, str) else "it has fewer iterations than there are cores"
                yield from inner.items()
                continue
        yield loop, how


def _work(body: Body, affine: AffineAnalysis) -> int:
    return sum(
        parallel_trip_count(node, affine.ranges) * _work(node.body, affine) if isinstance(node, Loop) else 1
        for node in body
    )


def _note(loop: Loop, how: ParallelLoop | str, cores: int) -> str:
    if isinstance(how, str):
        return f"the loop at line {loop.span.line} is not divided among the cores: {how}"
    extras = [f"`{c.value.name or 'total'}` is combined by {opcode}" for c, opcode in how.reductions.items()]
    extras += [f"each has its own `{array.name}`" for array in how.private]
    return "; ".join([f"the loop at line {loop.span.line} is divided among {cores} cores", *extras])


class _Spreader(IRBuilder):
    def __init__(self, affine: AffineAnalysis, divided: dict[Loop, ParallelLoop], cores: int) -> None:
        super().__init__(affine.kernel.span)  # without known ranges, since a reduction starts from elsewhere
        self.affine, self.divided, self.cores = affine, divided, cores
        self.core = Value(name="core")
        self.leader = self.op("eq", self.core, ZERO, name="core == 0")
        self.arrays: list[Array] = []
        self.written = set(written_arrays(walk(affine.kernel.body)))
        self.private: dict[Array, Array] = {}
        self.solo: set[Operand] = set()  # old values that only core 0 knows
        self.pending: set[tuple[Array, bool, bool]] = set()  # since the last barrier: array, store, by core 0

    def in_step(self, body: Body, new: Substitution) -> None:
        """A body that every core goes through."""
        for node in body:
            self.span = node.span
            if isinstance(node, Loop) and any(inner in self.divided for inner in walk((node,))):
                self.broadcast(_reads(node), new)
                self.divide(node, new) if node in self.divided else self.surround(node, new)
            elif isinstance(node, Loop) or (
                isinstance(node, MemoryAccess) and node.place.array in self.written
            ):
                self.alone(node, new)
            elif self.solo.isdisjoint(operands(node)):
                self.visit(node, new)
            else:
                self.alone(node, new)

    def alone(self, node: Node, new: Substitution) -> None:
        self.solo.update(results(node))
        self.touch(node, by_leader=True)
        if isinstance(node, Loop):
            # Inside a loop that runs once or never, this one keeps its own count for later passes to use.
            once = Value(name="core 0")
            self.enter(self.leader, once)
            self.visit(node, new)
            out = [Carried(fresh(old), zero(old.type), new(old), fresh(old)) for old in results(node)]
            self.emit(Loop(once, self.leader, tuple(out), self.leave(), LoopInfo(node.span, max_trips=1)))
            new.update((old, carried.result) for old, carried in zip(results(node), out, strict=True))
        elif isinstance(node, MemoryAccess):
            guard = (
                self.leader if node.guard is None else self.op("select", self.leader, new(node.guard), ZERO)
            )
            self.visit(evolve(node, guard=guard), new)
        else:
            self.visit(node, new)

    def surround(self, loop: Loop, new: Substitution) -> None:
        self.settle()
        head = self.open(loop, new)
        self.in_step(loop.body, new)
        self.broadcast((carried.next for carried in loop.carried), new)
        self.settle()
        self.close(loop, head, new)

    def divide(self, loop: Loop, new: Substitution) -> None:
        how = self.divided[loop]
        self.touch(loop, by_leader=False)
        for array in how.private:
            self.private[array] = self.local(array.name, array.element, (self.cores, *(array.shape or ())))
        count = self.op("max", new(loop.count), ZERO)
        first, share = self.stretch(count)
        carried = tuple(
            evolve(
                c,
                init=Reduction(how.reductions[c]).neutral
                if c in how.reductions
                else self.after(c, first, new),
            )
            for c in loop.carried
        )
        most = -(-self.affine.ranges.max_trips(loop) // self.cores)
        part = evolve(loop, count=share, carried=carried, info=evolve(loop.info, max_trips=most))
        head = self.open(part, new)
        new[loop.index] = self.op("add", first, head.index, name=loop.index.name)
        self.copy(loop.body, new)
        self.close(part, head, new)
        self.span = loop.span
        new.update((c.result, self.after(c, count, new)) for c in loop.carried if c not in how.reductions)
        self.combine(how.reductions, new)

    def stretch(self, count: Operand) -> tuple[Operand, Operand]:
        """This core's first iteration, and how many it has."""
        known, cores = constant_int(count), self.cores
        if known is not None and known % cores == 0:
            return self.op("mul", self.core, Const(known // cores)), Const(known // cores)
        below = self.op("add", count, Const(-1))
        power = cores & (cores - 1) == 0
        fewer = (
            self.op("sar", below, Const(cores.bit_length() - 1))
            if power
            else self.op("div", below, Const(cores))
        )
        each = self.op("add", fewer, Const(1))
        first = self.op("mul", self.core, each)
        return first, self.op("min", each, self.op("sub", count, first))

    def after(self, induction: Carried, iterations: Operand, new: Substitution) -> Operand:
        value = new(induction.init)
        for step, sign in self.affine.steps(induction) or ():
            value = self.op("add" if sign > 0 else "sub", value, self.op("mul", new(step), iterations))
        return value

    def combine(self, reductions: dict[Carried, str], new: Substitution) -> None:
        """Every core stores its part of each total, and then every core gathers them all."""
        size = (Const(self.cores),)
        arrays = [self.mailbox(carried.value, self.cores) for carried in reductions]
        for carried, array in zip(reductions, arrays, strict=True):
            self.store(new(carried.result), Place(array, (self.core,), size))
        self.publish(arrays)
        for (carried, opcode), array in zip(reductions.items(), arrays, strict=True):
            parts = [self.load(Place(array, (Const(core),), size)) for core in range(self.cores)]
            new[carried.result] = reduce(lambda a, b: self.op(opcode, a, b), parts, new(carried.init))

    def broadcast(self, needed: Iterable[Operand], new: Substitution) -> None:
        values = [value for value in dict.fromkeys(needed) if isinstance(value, Value) and value in self.solo]
        places = [Place(self.mailbox(value, 1), (ZERO,), (Const(1),)) for value in values]
        for value, place in zip(values, places, strict=True):
            self.store(new(value), place, self.leader)
        self.publish([place.array for place in places])
        new.update(
            (value, self.load(place, name=value.name)) for value, place in zip(values, places, strict=True)
        )
        self.solo.difference_update(values)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, MemoryAccess) and (own := self.private.get(node.place.array)):
            place = Place(own, (self.core, *node.place.subscripts), (Const(self.cores), *node.place.sizes))
            node = evolve(node, place=place)
        super().visit(node, new)

    # Memory

    def mailbox(self, value: Value, length: int) -> Array:
        return self.local("shared", Element.of(value.type), (length,))

    def local(self, name: str, element: Element, shape: tuple[int, ...]) -> Array:
        taken = {array.name for array in (*self.affine.kernel.arrays, *self.arrays)}
        name = next(f"{name}_{k}" for k in range(len(taken) + 1) if f"{name}_{k}" not in taken)
        self.arrays.append(Array(name, element, len(shape), Role.LOCAL, self.span, shape))
        return self.arrays[-1]

    def touch(self, node: Node, *, by_leader: bool) -> None:
        """Note the node's accesses, behind a barrier if another core's earlier ones could race with them."""
        accesses = (inner for inner in walk((node,)) if isinstance(inner, Load | Store))
        uses = {
            (a.place.array, isinstance(a, Store), by_leader)
            for a in accesses
            if a.place.array in self.written
        }
        if any(
            array is other and (stores or stored) and not (by_leader and leader)
            for array, stores, _ in uses
            for other, stored, leader in self.pending
        ):
            self.settle()
        self.pending |= uses

    def publish(self, arrays: list[Array]) -> None:
        """Wait until what was just stored in these arrays may be loaded by any core."""
        if arrays:
            self.emit(Barrier(self.span))
            self.pending = {(array, False, False) for array in arrays}

    def settle(self) -> None:
        if self.pending:
            self.emit(Barrier(self.span))
            self.pending = set()


def _reads(loop: Loop) -> Iterator[Operand]:
    return (operand for node in walk((loop,)) for operand in operands(node))
