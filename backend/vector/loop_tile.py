"""Turns the body of a scalar loop into vector instructions that do a whole tile of its iterations.

Each value that differs between the iterations becomes a scratchpad buffer. The others stay scalar.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from attrs import evolve

from backend.vector.emitter import VectorEmitter
from backend.vector.loop_products import MatrixProduct, find_product
from backend.vector.tiles import VECTOR
from backend.vector.vector_patterns import MEMORY, TermOperand, VectorTerm
from lang.middle import ir
from lang.middle.algebra import ZERO, constant_int
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.lanes import LaneAnalysis, NotVectorisable
from lang.middle.analysis.uses import use_counts
from lang.middle.builder import Substitution, zero
from lang.middle.ir import Carried, Const, Load, Loop, Op, Operand, Place, Store, Value
from lang.middle.lower.emitter import Emitter, LoopHead, SubArray
from lang.middle.lower.tensors import Window
from lang.middle.opcodes import OPCODES
from lang.signature import Element
from lang.typed import ValueType
from lang.types import F32, I32, Type

# Inner loops are unrolled into this many copies at most, so that what each loads can leave the outer loops.
MAX_COPIES = 16


class LoopTile:
    """Emits one tile of a loop, in which `new` gives every index its value in the first iteration."""

    def __init__(self, emitter: VectorEmitter, lanes: LaneAnalysis, new: Substitution, used: Operand) -> None:
        """Start a tile of `used` iterations, which is at most the number that `lanes` was made for."""
        self.emitter, self.build = emitter, emitter.build
        self.lanes, self.new, self.used = lanes, new, used
        self.terms: dict[Operand, TermOperand] = {}  # of the varying values that can be had as vectors
        self.destinations: dict[Operand, Window] = {}  # of values that need no buffer of their own
        self.products: set[str] = set()  # the matrix instructions that were used
        self._read_once = {value for value, uses in use_counts((lanes.loop,)).items() if uses == 1}
        self._copies = 1

    def emit_body(self, loop: Loop, accumulators: dict[Carried, Window]) -> None:
        """Emit one iteration of a loop, and leave its varying variables in their buffers."""
        self.terms.update((carried.value, buffer) for carried, buffer in accumulators.items())
        updates = {carried: self._guarded_update(loop, carried) for carried in accumulators}
        self._emit_nodes(loop, [node for node in loop.body if node not in updates.values()])
        nexts = {carried: op.args[1] if op else carried.next for carried, op in updates.items()}
        terms = {carried: self.term(value) for carried, value in nexts.items()}
        if len(terms) > 1 and loop is not self.lanes.loop:  # each may read what another is about to overwrite
            terms = {carried: self._computed(term, carried.value) for carried, term in terms.items()}
        for carried, buffer in accumulators.items():
            op = updates[carried]
            with self.build.guarded_by(self.new(op.args[0]) if op else self.build.guard):
                self.assign(buffer, terms[carried])

    def term(self, value: Operand) -> TermOperand:
        if value not in self.lanes.varying:
            return self.new(value)
        if value not in self.terms:
            raise NotVectorisable("it computes with its own index")
        return self.terms[value]

    def assign(self, buffer: Window, term: TermOperand) -> None:
        if term is not buffer:
            self.emitter.emit_term(term, buffer.type, self.build.span, buffer)

    def _emit_nodes(self, loop: Loop, nodes: Iterable[ir.Node]) -> None:
        # A term waits for its one reader, so that a fused instruction can cover both.
        read_here = {carried.next for carried in loop.carried}
        read_here.update(arg for node in loop.body if isinstance(node, Op) for arg in node.args)
        for node in nodes:
            self.build.span = node.span
            if isinstance(node, Loop):
                self._inner_loop(node, loop)
            elif self.lanes.varying.isdisjoint(ir.operands(node)):
                self.build.visit(node, self.new)
            elif isinstance(node, Op):
                self._operation(node, may_wait=node.result in self._read_once and node.result in read_here)
            elif isinstance(node, Load):
                self._load(node)
            elif isinstance(node, Store):
                self._store(node)
            else:
                raise NotVectorisable("it branches")

    def _guarded_update(self, loop: Loop, carried: Carried) -> Op | None:
        """Return the `select` by which every lane keeps the variable as it is, or none does."""
        for node in loop.body:
            match node:
                case Op(carried.next, "select", (condition, _, carried.value)):
                    is_uniform = condition not in self.lanes.varying
                    return node if is_uniform and carried.next in self._read_once else None
        return None

    # Operations and accesses

    def _operation(self, op: Op, may_wait: bool) -> None:
        varying = [arg for arg in op.args if arg in self.lanes.varying]
        if all(arg in self.new for arg in varying):  # it follows from the index, and may be a subscript
            self.build.visit(op, self.new)
        if not all(arg in self.terms for arg in varying):
            return
        args = tuple(map(self.term, op.args))
        if any(operand.type not in (I32, F32) for operand in (op.result, *op.args)):
            raise NotVectorisable("the vector unit has no 64-bit elements")
        if op.opcode == "select" and isinstance(args[0], Operand):
            self.terms[op.result] = buffer = self._new_buffer(op.result.type, op.result.name)
            self.build.both_sides(args[0], args[1:], lambda side: self.assign(buffer, side))
            return
        term = VectorTerm(op.opcode, args)
        self._check_covered(term)
        self.terms[op.result] = term if may_wait else self._computed(term, op.result)

    def _check_covered(self, term: VectorTerm) -> None:
        patterns = self.emitter.patterns
        if not patterns.cover(term, patterns.scratchpads[VECTOR]):
            raise NotVectorisable(f"the vector unit has no `{OPCODES[term.opcode].spelling}`")

    def _load(self, load: Load) -> None:
        source, guard = self._in_memory(load), load.guard
        buffer = self.destinations.get(load.result) or self._new_buffer(
            load.result.type, load.place.array.name
        )
        self.terms[load.result] = buffer
        needs_zero = guard is not None and not self.lanes.is_zero_unseen(load)
        if guard is None or guard in self.lanes.varying:
            if guard is not None and not self.lanes.is_in_bounds(load.place):
                raise NotVectorisable(f"a condition keeps it within `{load.place.array.name}`")
            self.assign(buffer, source)
            if guard is not None and needs_zero:
                term = VectorTerm("select", (self.term(guard), buffer, zero(load.result.type)))
                self._check_covered(term)
                self.terms[load.result] = self._computed(term, load.result)
            return
        if needs_zero:
            self.assign(buffer, zero(load.result.type))
        with self.build.guarded_by(self.new(guard)):
            self.assign(buffer, source)

    def _store(self, store: Store) -> None:
        if store.guard in self.lanes.varying:
            raise NotVectorisable(f"it stores to `{store.place.array.name}` in some iterations only")
        target, term = self._in_memory(store), self.term(store.value)
        buffer = term if isinstance(term, Window) else self._computed(term, store.value)
        with self.build.guarded_by(self.new.optional(store.guard) or self.build.guard):
            self.emitter.emit_move(target, buffer)

    def _in_memory(self, access: MemoryAccess) -> Window:
        """Return the neighbouring elements that the tile's iterations touch."""
        array = access.place.array
        if self.lanes.stride(access) != 1:
            raise NotVectorisable(f"it does not go through `{array.name}` element by element")
        window = self._window(self.new.place(access.place), (self.lanes.lanes,), (self.used,))
        spaces = (self.emitter.patterns.scratchpads[VECTOR], MEMORY)
        target, source = spaces if isinstance(access, Load) else spaces[::-1]
        if not self.emitter.find_move(target, source, window):
            raise NotVectorisable(f"the vector unit cannot transfer the elements of `{array.name}`")
        return window

    def _window(self, first: Place, shape: tuple[int, ...], used: tuple[Operand, ...]) -> Window:
        whole = SubArray(first.array, first.sizes)
        return Window(whole, first.subscripts, ValueType(first.type, shape), self.build.span, used)

    def _new_buffer(self, scalar: Type, name: str) -> Window:
        buffer = self.emitter.new_buffer(ValueType(scalar, (self.lanes.lanes,)), self.build.span, name)
        return evolve(buffer, used=(self.used,))

    def _computed(self, term: TermOperand, value: Operand) -> Window:
        buffer = self._new_buffer(value.type, value.name if isinstance(value, Value) else "")
        self.assign(buffer, term)
        return buffer

    # Inner loops

    def _inner_loop(self, loop: Loop, outer: Loop) -> None:
        if product := find_product(loop, self.lanes, self.emitter):
            (total,) = loop.carried
            term = VectorTerm("add", (self._multiply(product), self.term(total.init)))
            self._check_covered(term)
            self.terms[total.result] = (
                term.args[0] if total.init == ZERO else self._computed(term, total.value)
            )
            return
        accumulators = {}
        for carried in loop.carried:
            if carried.value in self.lanes.varying:
                init = self.term(carried.init)
                is_handed_on = carried.init in self._read_once and carried.init in ir.block_arguments(outer)
                keeps_buffer = is_handed_on and isinstance(init, Window)
                buffer = init if keeps_buffer else self._computed(init, carried.value)
                assert isinstance(buffer, Window)
                self.terms[carried.result] = accumulators[carried] = buffer
        self._repeat(loop, _unrolled_copies(loop), lambda: self.emit_body(loop, accumulators))

    def _repeat(self, loop: Loop, copies: float, emit_body: Callable[[], None]) -> None:
        """Emit an inner loop, with the variables that all lanes share, or unroll it into so many copies."""
        new = self.new
        shared = [carried for carried in loop.carried if carried.value not in self.lanes.varying]

        def iteration(index: Operand, values: Sequence[Operand]) -> Sequence[Operand]:
            new[loop.index] = index
            new.update(zip((carried.value for carried in shared), values, strict=True))
            emit_body()
            return [new(carried.next) for carried in shared]

        values: Sequence[Operand] = [new(carried.init) for carried in shared]
        if self._copies * copies <= MAX_COPIES:
            trips, before = constant_int(loop.count) or 0, self._copies
            self._copies *= trips
            for trip in range(trips):
                values = iteration(Const(trip), values)
            self._copies = before
        else:
            self.build.span = loop.span
            variables = [(carried.value.name, value) for carried, value in zip(shared, values, strict=True)]
            values = self.build.loop(LoopHead(new(loop.bound), loop.index.name), variables, iteration)
        new.update(zip((carried.result for carried in shared), values, strict=True))

    # Sums of products

    def _multiply(self, product: MatrixProduct) -> Window:
        """Emit the matrix by the vector, and return the buffer with each lane's sum."""
        span, place = self.build.span, product.matrix.place
        at_start = Substitution(self.new | {loop.index: ZERO for loop in product.nest})
        subscripts = tuple(self.lanes.affine(each).build(self.build, at_start) for each in place.subscripts)
        order = 1 if product.name == "MMV" else -1
        shape = (self.lanes.lanes, product.length)[::order]
        used = (self.used, Const(product.length))[::order]
        stored = self._window(evolve(self.new.place(place), subscripts=subscripts), shape, used)
        matrix = evolve(self.emitter.new_buffer(stored.type, span, place.array.name), used=used)
        self.emitter.emit_move(matrix, evolve(stored, pitch=Const(product.pitch)))
        vector = self._gather(product)
        sums = self._new_buffer(I32, product.nest[0].carried[0].value.name)
        self.emitter.emit_vector_call(product.name, sums, (matrix, vector)[::order], span)
        self.products.add(product.name)
        return sums

    def _gather(self, product: MatrixProduct) -> Window:
        """Return a buffer with the factor that all lanes share, for each iteration of the product's loops."""
        build, new, last = self.build, self.new, product.factor_loop
        vector = self.emitter.new_buffer(ValueType(I32, (product.length,)), build.span)
        staging = (
            None
            if self._can_gather_runs(product)
            else build.new_array("factors", Element.I32, (product.length,))
        )

        def one_element(start: Operand, index: Value, into: SubArray) -> Sequence[Operand]:
            new[last.index] = index
            build.copy(last.body, new)
            build.write(into.at(build.op("add", start, index)), new(product.factor))
            return ()

        def descend(nest: Sequence[Loop], position: Operand) -> None:
            loop = nest[0]
            start = build.op("mul", position, loop.bound)
            if len(nest) > 1:

                def body() -> None:
                    scalar = (node for node in loop.body if self.lanes.varying.isdisjoint(ir.operands(node)))
                    build.copy(scalar, new)
                    descend(nest[1:], build.op("add", start, new(loop.index)))

                # A whole run is one transfer. With the loops around it unrolled, the caller's is innermost.
                runs = math.prod(constant_int(each.count) or 0 for each in nest[:-1])
                self._repeat(loop, math.inf if staging else runs, body)
            elif staging:
                build.loop(
                    LoopHead(loop.bound, loop.index.name), (), lambda k, _: one_element(start, k, staging)
                )
            else:
                run = ValueType(I32, (constant_int(loop.count) or 0,))
                _emit_factors(
                    self.emitter, self.lanes, product, new, evolve(vector, starts=(start,), type=run)
                )

        descend(product.nest, ZERO)
        if staging:
            self.emitter.emit_move(vector, Window(staging, (ZERO,), vector.type, build.span))
        return vector

    def _can_gather_runs(self, product: MatrixProduct) -> bool:
        """Return whether the vector unit can compute the factors of the innermost loop in one go."""
        trial = VectorEmitter(Emitter(self.build.span), self.emitter.patterns, self.emitter.tile_limits)
        run = ValueType(I32, (constant_int(product.factor_loop.count) or 0,))
        try:
            _emit_factors(trial, self.lanes, product, Substitution(), trial.new_buffer(run, self.build.span))
        except NotVectorisable:
            return False
        return True


def _emit_factors(
    emitter: VectorEmitter, outer: LaneAnalysis, product: MatrixProduct, new: Substitution, into: Window
) -> None:
    """Vectorise a product's innermost loop, as far as it computes the factor that the outer lanes share."""
    loop = product.factor_loop
    lanes = LaneAnalysis(loop, outer.affine, into.type.shape[0])
    tile = LoopTile(emitter, lanes, Substitution(new | {loop.index: ZERO}), loop.bound)
    tile.destinations[product.factor] = into
    tile.emit_body(loop, {})
    tile.assign(into, tile.term(product.factor))


def _unrolled_copies(loop: Loop) -> float:
    """Return how many copies of its deepest body unrolling a whole nest makes."""
    trips = constant_int(loop.count)
    inner = (_unrolled_copies(node) for node in loop.body if isinstance(node, Loop))
    return math.inf if trips is None else max(trips, 0) * max(inner, default=1)
