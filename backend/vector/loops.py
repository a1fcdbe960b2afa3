"""Moves scalar loops onto the vector and matrix units, a tile of iterations at a time.

In each nest the outermost loop that can go is taken, since that leaves the least to the scalar core.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import evolve

from backend.vector.emitter import VectorEmitter
from backend.vector.loop_tile import LoopTile
from backend.vector.tiles import VECTOR
from backend.vector.vector_patterns import VectorPatternTable
from lang.middle import ir
from lang.middle.algebra import ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.lanes import LaneAnalysis, NotVectorisable, scalar_note, vectorised_note
from lang.middle.analysis.reductions import Reduction
from lang.middle.analysis.uses import use_counts
from lang.middle.builder import Substitution
from lang.middle.ir import Const, Kernel, Loop, Operand, Value
from lang.middle.lower.emitter import Emitter, LoopHead
from lang.middle.lower.tensors import Window
from lang.middle.transforms.cleanup import cleanup
from lang.signature import Element
from lang.typed import ValueType
from lang.types import I32

WHOLE_TRIPS = 1024  # a loop of this many iterations is a single tile...
TILE_TRIPS = 256  # ...and a longer one is streamed, so that transfers overlap with computation
MIN_TRIPS = 8  # fewer are quicker on the scalar core...
MIN_REDUCED_TRIPS = 24  # ...and more so where a result must come back to it through memory
ACROSS_LANES = {"add": "VSUM", "max": "VMAX"}


def vectorise_loops(kernel: Kernel, patterns: VectorPatternTable, tile_limits: Mapping[int, int]) -> Kernel:
    """Return the kernel with intrinsics in place of the loops that allow it, and a note on each loop."""
    clean = cleanup(kernel)
    vectoriser = _LoopVectoriser(clean, patterns, tile_limits)
    rewritten = vectoriser.rewrite(clean)
    chosen = evolve(rewritten, arrays=tuple(vectoriser.arrays.values())) if vectoriser.has_changed else kernel
    return evolve(chosen, notes=tuple(dict.fromkeys(vectoriser.notes)))


class _LoopVectoriser(Emitter):
    def __init__(self, kernel: Kernel, patterns: VectorPatternTable, tile_limits: Mapping[int, int]) -> None:
        super().__init__(kernel.span)
        self.arrays.update((array.name, array) for array in kernel.arrays)
        self.notes: list[str] = []
        self.has_changed = False
        self._emitter = VectorEmitter(self, patterns, tile_limits)
        self._affine = AffineAnalysis(kernel)
        self._uses = use_counts(kernel.body, *kernel.outputs)
        self._stays_scalar = False  # within the twin of a vectorised loop

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if self._stays_scalar or ir.has_fence(loop):
            super().visit_loop(loop, new)
            return
        try:
            lanes = self._analyse(loop)
            trial = VectorEmitter(Emitter(loop.span), self._emitter.patterns, self._emitter.tile_limits)
            products = _emit_tiles(trial, lanes, Substitution())
        except NotVectorisable as reason:
            if ir.is_hot_innermost(loop):
                self.notes.append(scalar_note(loop, str(reason)))
            super().visit_loop(loop, new)
            return
        how = "".join(f", with its sums of products by `{name}`" for name in sorted(products))
        self.notes.append(
            vectorised_note(loop, f"{lanes.lanes} iterations at a time on the vector unit{how}")
        )
        self.has_changed = True
        if self._affine.ranges(loop.bound).low >= _least_trips(lanes):
            _emit_tiles(self._emitter, lanes, new)
        else:
            self._emit_both_ways(lanes, new)

    def _analyse(self, loop: Loop) -> LaneAnalysis:
        if loop.info.requested_unroll is not None:
            raise NotVectorisable("its source says how to unroll it")
        most = int(self._affine.ranges(loop.bound).high)
        tile = min(most if most <= WHOLE_TRIPS else TILE_TRIPS, self._emitter.tile_limits[VECTOR])
        lanes = LaneAnalysis(loop, self._affine, max(2, tile))
        if tile < _least_trips(lanes):
            raise NotVectorisable("it is too short")
        for carried in lanes.inductions:
            if self._uses[carried.result]:
                raise NotVectorisable(f"`{carried.value.variable or 'a counter'}` is read after it")
        for carried, opcode in lanes.reductions.items():
            name = ACROSS_LANES.get(opcode)
            if not (
                name and carried.value.type is I32 and self._emitter.patterns.find_vector_call(name, I32)
            ):
                raise NotVectorisable(f"the vector unit cannot join the lanes of `{carried.value.variable}`")
        return lanes

    def _emit_both_ways(self, lanes: LaneAnalysis, new: Substitution) -> None:
        """Emit the tiles for a long count, and then the loop as it was for a short one."""
        loop, reduced = lanes.loop, list(lanes.reductions)
        is_long = self.op("ge", new(loop.bound), Const(_least_trips(lanes)))

        def tiles(_: Value, __: Sequence[Value]) -> Sequence[Operand]:
            inner = Substitution(new)
            _emit_tiles(self._emitter, lanes, inner)
            return [inner(carried.result) for carried in reduced]

        variables = [(carried.value.name, new(carried.init)) for carried in reduced]
        totals = dict(zip(reduced, self.loop(LoopHead(is_long, "long"), variables, tiles), strict=True))
        carried = tuple(evolve(each, init=totals.get(each, each.init)) for each in loop.carried)
        few = self.op("min", new(loop.bound), Const(_least_trips(lanes) - 1))
        twin = evolve(loop, count=self.op("select", is_long, ZERO, few), carried=carried)
        self._stays_scalar = True
        super().visit_loop(
            twin.with_notes("runs only if there are too few iterations for the vector unit"), new
        )
        self._stays_scalar = False


def _least_trips(lanes: LaneAnalysis) -> int:
    return MIN_REDUCED_TRIPS if lanes.reductions and ir.is_innermost(lanes.loop) else MIN_TRIPS


def _emit_tiles(emitter: VectorEmitter, lanes: LaneAnalysis, new: Substitution) -> set[str]:
    """Emit a loop of at least one iteration as tiles. Return the names of the products that it holds."""
    build, loop, size = emitter.build, lanes.loop, lanes.lanes
    count, products = new(loop.bound), set()
    build.span = loop.span
    partial = {}
    for carried, opcode in lanes.reductions.items():
        partial[carried] = buffer = emitter.new_buffer(ValueType(I32, (size,)), loop.span, carried.value.name)
        emitter.emit_term(Reduction(opcode).neutral(I32), buffer.type, loop.span, buffer)

    def one_tile(number: Operand, _: Sequence[Value] = ()) -> Sequence[Operand]:
        first = Substitution(new)
        first[loop.index] = start = build.op("mul", number, Const(size))
        for carried in lanes.inductions:
            first[carried.value] = lanes.affine(carried.value).build(build, first)
        is_whole = (constant_int(count) or 1) % size == 0
        used = Const(size) if is_whole else build.op("min", build.op("sub", count, start), Const(size))
        tile = LoopTile(emitter, lanes, first, used)
        tile.emit_body(loop, {carried: evolve(buffer, used=(used,)) for carried, buffer in partial.items()})
        products.update(tile.products)
        return ()

    if lanes.affine.ranges(loop.bound).high <= size:
        one_tile(ZERO)
    else:
        last = build.op("sub", count, Const(1))
        is_power = size.bit_count() == 1
        before = (
            build.op("sar", last, Const(size.bit_length() - 1))
            if is_power
            else build.op("div", last, Const(size))
        )
        build.loop(LoopHead(build.op("add", before, Const(1)), "tile"), (), one_tile)

    for carried, buffer in partial.items():
        opcode = lanes.reductions[carried]
        joined = emitter.emit_reduction(ACROSS_LANES[opcode], [buffer], size, loop.span)
        total = build.new_array(carried.value.variable or "total", Element.I32, (1,))
        emitter.emit_move(Window(total, (ZERO,), joined.type, loop.span), joined)
        new[carried.result] = build.op(opcode, new(carried.init), build.load(total.at(ZERO).place))
    return products
