"""Prices every value in every register class, so that instructions can be chosen from the uses backwards.

This is tree covering by dynamic programming (Aho, Ganapathi and Tjiang 1989). A value with several readers
charges each a share of its cost, as in the area flow of technology mapping (Manohararajah et al. 2006).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import frozen

from backend.select.addressing import MemOp
from backend.select.instr_info import InstrInfo
from backend.select.matching import Match, PatternMatcher
from backend.select.patterns import ComputePattern, MemoryPattern
from isa.meaning import Ref
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.ranges import Ranges
from lang.middle.ir import Body, Const, Load, Loop, Node, Op, Operand, Store, Value, is_innermost, operands
from lang.middle.transforms.dead_code import use_counts

DEEPEST = 3  # levels of operations that one instruction is expected to absorb
HELD = 0.2  # what it costs to keep a value in a register from outside the block, in issue slots
ABSORBED = 0.01  # each register read, so that of equals the instruction that reads fewest wins


@frozen(eq=False)
class BasicBlock:
    """The nodes between two loops, which become one block."""

    nodes: tuple[Node, ...]
    repeats: bool  # it is the body of an innermost loop


@frozen
class Tile:
    pattern: ComputePattern | MemoryPattern
    match: Match
    cost: float


class CostLabeller:
    """Made in one pass over `body`. `homes` has the class of each value that no instruction computes."""

    def __init__(
        self,
        instr_info: InstrInfo,
        ranges: Ranges,
        mem_ops: Mapping[MemoryAccess, MemOp],
        homes: Mapping[Value, str],
        body: Body,
        outputs: Iterable[Operand],
    ) -> None:
        self.instr_info, self.ranges, self.mem_ops = instr_info, ranges, mem_ops
        self.homes = dict(homes)
        self.parts: dict[Loop | None, list[BasicBlock | Loop]] = {}
        self.choices: dict[Node, dict[str, Tile]] = {}  # by the class of the result; "" for a store
        self.runs: dict[Operand, BasicBlock] = {}  # where each value first exists
        self._definitions: dict[Operand, Op] = {}
        self.computed: dict[Operand, dict[str, float]] = {}  # each one's whole cost, by class
        self.steps: set[Op | None] = set()  # the additions that post-increments do
        self._uses: dict[Operand, int] = {value: n for value, n in use_counts(body, *outputs).items() if n}
        self._survey(body, None)

    def matcher(self, run: BasicBlock) -> PatternMatcher:
        def inside(operand: Operand) -> Op | None:
            return self._definitions.get(operand) if self.runs.get(operand) is run else None

        return PatternMatcher(self.instr_info, self.ranges, inside, self._definitions.get)

    def of_match(self, match: Match, roots: Sequence[Operand], run: BasicBlock) -> float:
        """`roots` are the operands of the node that was matched."""
        cost = match.form.cost
        for name, held in match.registers.items():
            slot = match.form.slots[name]
            assert slot.register_class is not None
            for operand in held:
                share = self._share(operand, roots, DEEPEST) or 1
                cost += ABSORBED + self._of_operand(operand, slot.register_class, slot.tied, share, run)
        return cost

    def of_move(self, value: Operand, source: str, target: str) -> float:
        """A flag has forgotten all of a value but whether it was zero."""
        if source != target and source in self.instr_info.flags and not self.ranges(value).boolean:
            return math.inf
        return self.instr_info.route_cost(source, target)

    def _share(self, leaf: Operand, roots: Sequence[Operand], depth: int) -> float | None:
        """The part of a value's cost that falls to one reader, through whatever that absorbs."""
        if leaf in roots:
            return 1 / self._uses.get(leaf, 1)
        for op in filter(None, map(self._definitions.get, roots) if depth else ()):
            if share := self._share(leaf, op.args, depth - 1):
                return share / self._uses.get(op.result, 1)
        return None

    def _of_operand(self, operand: Operand, file: str, tied: bool, share: float, run: BasicBlock) -> float:
        instr_info = self.instr_info
        if isinstance(operand, Const):
            moves = instr_info.constant(operand, file)
            if not moves and instr_info.route_cost(instr_info.data_class, file) == math.inf:
                return math.inf
            made = sum(move.cost for move in moves) or 2
            return HELD if run.repeats and not tied and file not in instr_info.flags else made
        uses = self._uses.get(operand, 1)
        here = self.runs.get(operand) is run
        copied = 0.0 if not tied else 1 if run.repeats and not here else 1 - 1 / uses
        if here and operand in self.computed:
            return copied + self.computed[operand].get(file, math.inf) * share
        moved = self.of_move(operand, self.homes.get(operand, instr_info.data_class), file)
        if here or file in instr_info.flags or moved == math.inf:
            return copied + moved * share
        return copied + (HELD + (moved / 16 if run.repeats else moved)) * share

    def _survey(self, body: Body, loop: Loop | None) -> None:
        parts = self.parts[loop] = list(_parts(body, loop is not None and is_innermost(loop)))
        arriving = [carried.value for carried in loop.carried] if loop else []
        for part in parts:
            if isinstance(part, Loop):
                for carried in part.carried:
                    home = self.homes.setdefault(carried.value, self.instr_info.data_class)
                    self.homes[carried.result] = home
                self._survey(part.body, part)
                arriving = [carried.result for carried in part.carried]
            else:
                self.runs.update(dict.fromkeys(arriving, part))
                matcher = self.matcher(part)
                for node in part.nodes:
                    self._price(node, part, matcher)

    def _price(self, node: Node, run: BasicBlock, matcher: PatternMatcher) -> None:
        best: dict[str, Tile] = {}
        for file, pattern, match in self._matches(node, matcher):
            cost = self.of_match(match, operands(node), run)
            if cost < (best[file].cost if file in best else math.inf):
                best[file] = Tile(pattern, match, cost)
        self.choices[node] = best
        if isinstance(node, Op):
            self._definitions[node.result] = node
        if isinstance(node, Op | Load):
            self.runs[node.result] = run
            flows = self.computed[node.result] = {}
            for target in self.instr_info.classes if best else ():
                flows[target] = min(
                    c.cost + self.of_move(node.result, file, target) for file, c in best.items()
                )
            if flows and flows[self.instr_info.address_class] < flows[self.instr_info.data_class]:
                self.homes[node.result] = self.instr_info.address_class

    def _matches(
        self, node: Node, matcher: PatternMatcher
    ) -> Iterator[tuple[str, ComputePattern | MemoryPattern, Match]]:
        if isinstance(node, Op):
            yield from (
                (found.into, found, match) for found, match in matcher.computations(node.opcode, node.args)
            )
        elif isinstance(node, MemoryAccess):
            mem_op = self.mem_ops[node]
            self.steps.add(mem_op.step)
            stored = tuple(lane.value for lane in mem_op.lanes if isinstance(lane, Store))
            for pattern in self.instr_info.transfers[mem_op.traffic]:
                target = pattern.data[0]
                file = pattern.form.writes[target.name] if isinstance(target, Ref) and not stored else ""
                matches = matcher.transfers(
                    pattern, node.place.subscripts[0], stored, node.guard, mem_op.step
                )
                yield from ((file, pattern, match) for match in matches)


def _parts(body: Body, repeats: bool) -> Iterator[BasicBlock | Loop]:
    """Runs and loops in turn, with a run at each end."""
    nodes: list[Node] = []
    for node in body:
        if isinstance(node, Loop):
            yield from (BasicBlock(tuple(nodes), repeats), node)
            nodes = []
        else:
            nodes.append(node)
    yield BasicBlock(tuple(nodes), repeats)
