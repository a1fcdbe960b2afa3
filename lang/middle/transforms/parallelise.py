"""Rewrites a kernel so that several cores run it together, all from the one program.

Each loop that `work_sharing` divides gives every core a share of its iterations. A loop around such a
loop is run by all cores in step. Everything else that touches writable memory is left to core 0, which passes
on through memory the values that the others need. A barrier stands wherever two cores could otherwise touch
one array in either order, one of them storing. The kernel's result is core 0's.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from itertools import product

from attrs import evolve, frozen

from lang.middle import ir
from lang.middle.algebra import ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, written_arrays
from lang.middle.analysis.reductions import Reduction
from lang.middle.analysis.work_sharing import Sharing, describe, share_work
from lang.middle.builder import IRBuilder, Substitution, fresh, zero
from lang.middle.ir import (
    Array,
    Barrier,
    Body,
    Carried,
    Compound,
    Const,
    Kernel,
    Loop,
    LoopInfo,
    Node,
    Operand,
    Place,
    Store,
    Value,
)
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.signature import Element, Role
from lang.types import I64


def parallelise(kernel: Kernel, cores: int, fast_math: bool = False) -> tuple[Kernel, tuple[str, ...]]:
    """Return the kernel for `cores` cores, and a note on each loop. If none divides, `core` stays None."""
    affine = AffineAnalysis(kernel)
    decisions = share_work(kernel.body, affine, cores, fast_math)
    divided = {loop: how for loop, how in decisions.items() if isinstance(how, Sharing)}
    notes = tuple(dict.fromkeys(describe(loop, how, cores) for loop, how in decisions.items()))
    if not divided:
        return kernel, notes
    build = _SpmdBuilder(affine, divided, cores)
    new = Substitution()
    build.copy_replicated(kernel.body, new)
    arrays = (*kernel.arrays, *build.arrays)
    result = new.optional(kernel.result)
    spmd = evolve(kernel, body=build.finish(), result=result, arrays=arrays, core=build.core)
    return eliminate_dead_code(spmd), notes


@frozen
class _ArrayUse:
    """How some code touches a writable array."""

    array: Array
    stores: bool
    by_leader: bool  # only core 0 does

    def races_with(self, other: _ArrayUse) -> bool:
        same_core = self.by_leader and other.by_leader
        return self.array is other.array and (self.stores or other.stores) and not same_core


class _SpmdBuilder(IRBuilder):
    """Builds the one program that every core runs (single program, multiple data). Core 0 is the leader."""

    def __init__(self, affine: AffineAnalysis, divided: dict[Loop, Sharing], cores: int) -> None:
        super().__init__(affine.kernel.span)  # without known ranges, since a reduction starts from elsewhere
        self.affine = affine
        self.divided = divided
        self.cores = cores
        self.core = Value(name="core")
        self.leader = self.op("eq", self.core, ZERO, name="core == 0")
        self.arrays: list[Array] = []
        self.written = set(written_arrays(ir.walk(affine.kernel.body)))
        self.private: dict[Array, Array] = {}
        self.leader_only: set[Operand] = set()  # old values that only core 0 knows
        self.pending: set[_ArrayUse] = set()  # since the last barrier

    def copy_replicated(self, body: Body, new: Substitution) -> None:
        """Copy a body that every core goes through."""
        for node in body:
            self.span = node.span
            if isinstance(node, Loop) and any(inner in self.divided for inner in ir.loops((node,))):
                self.broadcast(ir.all_operands((node,)), new)
                if node in self.divided:
                    self.record_uses(node, by_leader=False)
                    self.copy_divided_loop(node, new)
                else:
                    self.copy_enclosing_loop(node, new)
            elif self.needs_leader(node):
                self.copy_for_leader(node, new)
            else:
                self.visit(node, new)

    def needs_leader(self, node: Node) -> bool:
        """Return whether a node that holds no divided loop must be left to core 0."""
        touches_shared_memory = isinstance(node, MemoryAccess) and node.place.array in self.written
        return (
            isinstance(node, Compound)
            or touches_shared_memory
            or not self.leader_only.isdisjoint(ir.operands(node))
        )

    def copy_for_leader(self, node: Node, new: Substitution) -> None:
        """Copy a node so that only core 0 runs it."""
        self.leader_only.update(ir.results(node))
        self.record_uses(node, by_leader=True)
        if isinstance(node, Loop):
            # Inside a loop that runs once or never, this one keeps its own count for later passes to use.
            once = Value(name="core 0")
            self.enter(self.leader, once)
            self.visit(node, new)
            out = [Carried(fresh(old), zero(old.type), new(old), fresh(old)) for old in ir.results(node)]
            self.emit(Loop(once, self.leader, tuple(out), self.leave(), LoopInfo(node.span, max_trips=1)))
            new.update((old, carried.result) for old, carried in zip(ir.results(node), out, strict=True))
        elif isinstance(node, MemoryAccess):
            guard = self.leader
            if node.guard is not None:
                guard = self.op("select", self.leader, new(node.guard), ZERO)
            self.visit(evolve(node, guard=guard), new)
        else:
            self.visit(node, new)

    def copy_enclosing_loop(self, loop: Loop, new: Substitution) -> None:
        """Copy a loop that holds a divided one. The cores go through its iterations together."""
        self.synchronise()
        head = self.open(loop, new)
        self.copy_replicated(loop.body, new)
        self.broadcast((carried.next for carried in loop.carried), new)
        self.synchronise()
        self.close(loop, head, new)

    def copy_divided_loop(self, loop: Loop, new: Substitution) -> None:
        """Copy a nest so that each core runs its share of the iterations."""
        sharing = self.divided[loop]
        if sharing.loop is not loop:  # the cores go through this one at their own pace
            self.divided[ir.child_loops(loop.body)[0]] = sharing
            head = self.open(loop, new)
            for node in loop.body:
                if isinstance(node, Loop):
                    self.copy_divided_loop(node, new)
                else:
                    self.copy([node], new)
            self.close(loop, head, new)
            return
        how = sharing.how
        for array in how.private:
            self.private[array] = self.add_local(
                array.name, array.element, (self.cores, *(array.shape or ()))
            )
        count = self.op("max", new(loop.bound), ZERO)
        first, share = self.own_turns(count) if sharing.cyclic else self.own_stretch(count)
        carried = []
        for variable in loop.carried:
            if variable in how.reductions:
                carried.append(
                    evolve(variable, init=Reduction(how.reductions[variable]).neutral(variable.value.type))
                )
            else:
                carried.append(evolve(variable, init=self.induction_after(variable, first, new)))
        max_trips = math.ceil(self.affine.ranges.max_trips(loop) / self.cores)
        part = evolve(loop, count=share, carried=tuple(carried), info=evolve(loop.info, max_trips=max_trips))
        head = self.open(part, new)
        offset = self.op("mul", head.index, Const(self.cores if sharing.cyclic else 1))
        new[loop.index] = self.op("add", first, offset, name=loop.index.name)
        self.copy(loop.body, new)
        self.close(part, head, new)
        self.span = loop.span
        new.update(
            (c.result, self.induction_after(c, count, new)) for c in loop.carried if c not in how.reductions
        )
        self.all_reduce(how.reductions, new)

    def own_turns(self, count: Operand) -> tuple[Operand, Operand]:
        """Return this core's first iteration, and how many it has when the cores take them in turn."""
        left = self.op("max", self.op("sub", count, self.core), ZERO)
        return self.core, self.op("udiv", self.op("add", left, Const(self.cores - 1)), Const(self.cores))

    def own_stretch(self, count: Operand) -> tuple[Operand, Operand]:
        """Return this core's first iteration, and how many follow in its stretch."""
        cores = self.cores
        known = constant_int(count)
        if known is not None and known % cores == 0:
            return self.op("mul", self.core, Const(known // cores)), Const(known // cores)
        # Round up as `(count - 1) / cores + 1`, which cannot wrap.
        below = self.op("add", count, Const(-1))
        if cores.bit_count() == 1:
            fewer = self.op("sar", below, Const(cores.bit_length() - 1))
        else:
            fewer = self.op("div", below, Const(cores))
        each = self.op("add", fewer, Const(1))
        first = self.op("mul", self.core, each)
        return first, self.op("min", each, self.op("sub", count, first))

    def induction_after(self, induction: Carried, iterations: Operand, new: Substitution) -> Operand:
        """Return an induction variable's value after this many iterations."""
        value = new(induction.init)
        if value.type is I64:
            iterations = self.op("sext", iterations)
        for step, sign in self.affine.steps(induction) or ():
            value = self.op("add" if sign > 0 else "sub", value, self.op("mul", new(step), iterations))
        return value

    def all_reduce(self, reductions: dict[Carried, str], new: Substitution) -> None:
        """Let every core store its part of each total, and then gather them all."""
        size = (Const(self.cores),)
        arrays = [self.add_mailbox(carried.value, self.cores) for carried in reductions]
        for carried, array in zip(reductions, arrays, strict=True):
            self.store(new(carried.result), Place(array, (self.core,), size))
        self.publish(arrays)
        for (carried, opcode), array in zip(reductions.items(), arrays, strict=True):
            parts = [self.load(Place(array, (Const(core),), size)) for core in range(self.cores)]
            new[carried.result] = reduce(lambda a, b: self.op(opcode, a, b), parts, new(carried.init))

    def broadcast(self, needed: Iterable[Operand], new: Substitution) -> None:
        """Pass to every core, through memory, those of these values that only core 0 knows."""
        values = [
            value for value in dict.fromkeys(needed) if isinstance(value, Value) and value in self.leader_only
        ]
        places = [Place(self.add_mailbox(value, 1), (ZERO,), (Const(1),)) for value in values]
        for value, place in zip(values, places, strict=True):
            self.store(new(value), place, self.leader)
        self.publish([place.array for place in places])
        new.update(
            (value, self.load(place, name=value.name)) for value, place in zip(values, places, strict=True)
        )
        self.leader_only.difference_update(values)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, MemoryAccess) and (own := self.private.get(node.place.array)):
            place = Place(own, (self.core, *node.place.subscripts), (Const(self.cores), *node.place.sizes))
            node = evolve(node, place=place)
        super().visit(node, new)

    # Memory

    def add_mailbox(self, value: Value, length: int) -> Array:
        """Add an array through which cores pass values like this one."""
        return self.add_local("shared", Element.of(value.type), (length,))

    def add_local(self, name: str, element: Element, shape: tuple[int, ...]) -> Array:
        """Add a local array, with a number after its name that makes it unique."""
        name = ir.unused_name(name, self.affine.kernel, self.arrays)
        self.arrays.append(Array(name, element, len(shape), Role.LOCAL, self.span, shape))
        return self.arrays[-1]

    def record_uses(self, node: Node, *, by_leader: bool) -> None:
        """Note the node's accesses, behind a barrier if another core's earlier ones could race with them."""
        uses = set()
        for access in ir.walk((node,)):
            if isinstance(access, MemoryAccess) and access.place.array in self.written:
                uses.add(_ArrayUse(access.place.array, isinstance(access, Store), by_leader))
        if any(use.races_with(earlier) for use, earlier in product(uses, self.pending)):
            self.synchronise()
        self.pending |= uses

    def publish(self, arrays: list[Array]) -> None:
        """Wait until what was just stored in these arrays may be loaded by any core."""
        if arrays:
            self.emit(Barrier(self.span))
            self.pending = {_ArrayUse(array, stores=False, by_leader=False) for array in arrays}

    def synchronise(self) -> None:
        """Emit a barrier, unless nothing has been touched since the last."""
        if self.pending:
            self.emit(Barrier(self.span))
            self.pending = set()
