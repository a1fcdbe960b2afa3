"""Splits an innermost loop that keeps too many values in registers into several loops that each keep fewer.

A body is cut where no variable and no dependence leads back from the second piece to the first, which is loop
distribution (Allen and Kennedy, 1987). What the second piece needs of the first it loads or computes again
where that is cheap, and otherwise takes from a buffer (scalar expansion), a tile of iterations at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from attrs import evolve, frozen

from lang.middle import ir
from lang.middle.algebra import ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, may_follow, written_arrays
from lang.middle.analysis.uses import backward_slice
from lang.middle.builder import Substitution
from lang.middle.ir import Array, Body, Carried, Kernel, Load, Loop, Node, Op, Operand, Value
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.loop_builder import (
    LoopBuilder,
    Values,
    bind_results,
    buffered,
    index_from,
    inits_of,
    is_plain,
)
from lang.middle.transforms.unroll import FULL_UNROLLING, unroll_loops

_MOST_BUFFERS = 2  # at one cut; each costs a store and a load in every iteration
_MOST_ROUNDS = 3  # of cutting each crowded loop in two
_MOST_SECTIONS = 16  # iterations of an inner loop that is unrolled so that it can be cut
_MOST_OPERATIONS = 400  # in a body that is searched for a cut


def split_crowded_loops(kernel: Kernel, registers: int) -> Kernel:
    """Split each loop whose variables and invariants would take more than this many registers."""
    cascades = [inner for loop in ir.loops(kernel.body) if (inner := _short_cascade(loop))]
    start = cleanup(unroll_loops(kernel, dict.fromkeys(cascades, FULL_UNROLLING))) if cascades else kernel
    split = start
    for _ in range(_MOST_ROUNDS):
        affine = AffineAnalysis(split)
        cuts = {}
        for loop in filter(ir.is_hot_innermost, ir.loops(split.body)):
            if cut := _best_cut(loop, registers, affine):
                cuts[loop] = cut
        if not cuts:
            break
        split = cleanup(_Splitter(split, cuts).run())
    return kernel if split is start else split


def _short_cascade(loop: Loop) -> Loop | None:
    """Return the only inner loop, if it passes a value through a few sections that have state in memory."""
    inners = ir.loops(loop.body)
    if len(inners) != 1 or not is_plain(inner := inners[0]) or not inner.carried:
        return None
    count = constant_int(inner.count) or 0
    is_short = 1 < count <= _MOST_SECTIONS and count * len(inner.body) <= _MOST_OPERATIONS
    return inner if is_short and written_arrays(inner.body) else None


@frozen
class _Piece:
    """The nodes and the variables that make one of the two loops."""

    nodes: Body
    variables: tuple[Carried, ...]


@frozen
class _Cut:
    """A loop in two pieces. The second may repeat nodes of the first, and `passed` go through buffers."""

    first: _Piece
    second: _Piece
    passed: tuple[Value, ...]


def _best_cut(loop: Loop, registers: int, affine: AffineAnalysis) -> _Cut | None:
    """Return the cut that leaves the more crowded piece least crowded, if the loop needs one."""
    if not is_plain(loop) or len(loop.body) > _MOST_OPERATIONS:
        return None
    resident = _resident_values(loop, affine)

    def pressure(piece: _Piece) -> int:
        return len(piece.variables) + len({value for node in piece.nodes for value in resident[node]})

    def cost(cut: _Cut) -> int:
        return max(pressure(cut.first), pressure(cut.second)) + 2 * len(cut.passed)

    whole = pressure(_Piece(loop.body, loop.carried))
    if whole <= registers:
        return None
    best = min(_legal_cuts(loop, affine), key=cost, default=None)
    return best if best and cost(best) < whole else None


def _resident_values(loop: Loop, affine: AffineAnalysis) -> dict[Node, list[object]]:
    """Return, for each node, the invariants and the fixed array elements that it would keep in registers."""
    resident: dict[Node, list[object]] = {}
    for node in loop.body:
        resident[node] = []
        if isinstance(node, Op):
            resident[node] += [x for x in node.args if isinstance(x, Value) and not affine.varies(x, loop)]
        elif isinstance(node, MemoryAccess) and affine.invariant(address := affine.address(node.place), loop):
            resident[node].append((node.place.array, address))
    return resident


def _legal_cuts(loop: Loop, affine: AffineAnalysis) -> Iterator[_Cut]:
    position = {node: at for at, node in enumerate(loop.body)}
    written = written_arrays(loop.body)
    forbidden: set[int] = set()
    for accesses in written.values():
        for early, late in combinations(accesses, 2):
            if may_follow(late, early, affine, loop):
                forbidden.update(range(position[early] + 1, position[late] + 1))
    repeatable = _repeatable_nodes(loop, list(written), affine)
    for at in range(1, len(loop.body)):
        if at not in forbidden and (cut := _cut_at(loop, at, repeatable)):
            yield cut


def _repeatable_nodes(loop: Loop, written: list[Array], affine: AffineAnalysis) -> list[Node]:
    """Return the arithmetic on the index, and the loads that it addresses from arrays that do not change."""
    known: set[Operand] = {loop.index}
    found: list[Node] = []
    for node in loop.body:
        if any(affine.varies(x, loop) and x not in known for x in ir.operands(node)):
            continue
        if isinstance(node, Op):
            known.add(node.result)
            found.append(node)
        elif isinstance(node, Load) and node.place.array not in written:
            found.append(node)
    return found


def _cut_at(loop: Loop, at: int, repeatable: list[Node]) -> _Cut | None:
    """Return the cut before this position, unless a variable leads back across it or too much crosses it."""
    front, back = loop.body[:at], loop.body[at:]
    defined_in_back = {value for node in back for value in ir.results(node)}
    read = set(ir.all_operands(front))
    # A delay line goes with whatever reads it, up to the variable at its head.
    while more := {c.next for c in loop.carried if c.value in read} - read:
        read |= more
    early = tuple(carried for carried in loop.carried if carried.value in read)
    late = tuple(carried for carried in loop.carried if carried.value not in read)
    if any(carried.next in defined_in_back for carried in early):
        return None
    repeated = tuple(node for node in repeatable if node in front)
    needed = {*ir.all_operands(back), *(carried.next for carried in late)}
    offered = [carried.value for carried in early]
    offered += [value for node in front if node not in repeated for value in ir.results(node)]
    passed = tuple(value for value in offered if value in needed)
    if len(passed) > _MOST_BUFFERS:
        return None
    return _Cut(_Piece(front, early), _Piece(backward_slice(repeated, needed) + back, late), passed)


class _Splitter(LoopBuilder):
    def __init__(self, kernel: Kernel, cuts: dict[Loop, _Cut]) -> None:
        super().__init__(kernel)
        self.cuts = cuts

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if loop not in self.cuts:
            super().visit_loop(loop, new)
            return
        cut = self.cuts[loop]
        buffers = {value: self.add_buffer(value) for value in cut.passed}
        both = evolve(loop, carried=cut.first.variables + cut.second.variables)
        early = len(cut.first.variables)

        def tile(first: Operand, length: Operand, values: Values) -> Values:
            results: list[Operand] = []
            results += self._emit_piece(loop, cut.first, (first, length), values[:early], {}, buffers, new)
            results += self._emit_piece(loop, cut.second, (first, length), values[early:], buffers, {}, new)
            return results

        count, inits = new(loop.bound), inits_of(both, new)
        results = self.in_tiles(both, count, inits, tile) if buffers else tile(ZERO, count, inits)
        bind_results(both, results, new)

    def _emit_piece(
        self,
        loop: Loop,
        piece: _Piece,
        iterations: tuple[Operand, Operand],
        inits: Values,
        takes: dict[Value, Array],
        gives: dict[Value, Array],
        new: Substitution,
    ) -> Values:
        """Emit a loop for one piece. `iterations` are the first to run, and how many."""
        first, length = iterations
        part = evolve(loop, body=piece.nodes, carried=piece.variables)

        def iteration(index: Value, values: Values) -> Values:
            own = Substitution(new)
            for value, buffer in takes.items():
                own[value] = self.load(buffered(buffer, index), name=value.name)
            nexts = self.copy_iteration(part, self.op("add", first, index), list(values), own)
            for value, buffer in gives.items():
                self.store(own(value), buffered(buffer, index))
            return nexts

        note = "split from a loop that kept too many values in registers"
        info = evolve(loop.info.for_copy(), notes=tuple(dict.fromkeys((*loop.info.notes, note))))
        like = evolve(part, index=index_from(loop, first))
        return self.build_loop(like, length, info, inits, iteration)
