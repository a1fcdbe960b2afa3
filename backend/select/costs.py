"""Prices every value in every register class, so that instructions can be chosen from the uses backwards.

This is tree covering by dynamic programming (Aho, Ganapathi and Tjiang 1989). A value with several readers
charges each a share of its cost, as in the area flow of technology mapping (Manohararajah et al. 2006).
Costs are in issue slots.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen

from backend.select.instr_info import InstrInfo
from backend.select.legal_code import LegalCode
from backend.select.matching import Match, PatternMatcher, spellings_of
from backend.select.patterns import ComputePattern, MemoryPattern
from isa.meaning import Ref
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.uses import use_counts
from lang.middle.ir import (
    Body,
    Carried,
    Const,
    If,
    Load,
    Loop,
    MachineOp,
    Node,
    Op,
    Operand,
    Store,
    Value,
    block_arguments,
    operands,
    results,
)

MAX_PATTERN_DEPTH = 3  # levels of operations that one instruction is expected to absorb
LIVE_IN_COST = 0.2  # of keeping a value in a register from outside the block
REGISTER_READ_COST = 0.01  # so that, of equals, the instruction that reads fewest registers wins
CONSTANT_LOAD_COST = 2  # of a constant that fits no immediate, and so comes from memory
LEAST_GAIN = 0.5  # in each iteration, for a variable to be moved to a special class and back
HOISTING_GAIN = 16  # how much less a move costs before an innermost loop than in it


@frozen(eq=False)
class BasicBlock:
    """The nodes between two loops or `If`s, which become one `mir.Block`."""

    nodes: tuple[Node, ...]
    is_loop_body: bool  # it is the whole body of an innermost loop


@frozen
class Tile:
    """An instruction that covers a node, with the cost of it and of the operands that it needs."""

    pattern: ComputePattern | MemoryPattern
    match: Match
    cost: float


class CostLabeller:
    """Labels each node with its cheapest tile for each register class, in one forward pass over the code."""

    def __init__(self, code: LegalCode, instr_info: InstrInfo, arriving: Iterable[Value] = ()) -> None:
        """The `arriving` values exist from the start of the first block, in their own register classes."""
        self.code, self.instr_info = code, instr_info
        self.register_classes = dict(code.register_classes)  # where each value is best kept
        self.parts: dict[
            Loop | If | None, list[BasicBlock | Loop | If]
        ] = {}  # of each body; None is the kernel
        self.tiles: dict[Node, dict[str, Tile]] = {}  # by the class of the result, which is "" for a store
        self.block_of: dict[Value, BasicBlock] = {}  # where each value first exists
        self.value_costs: dict[Value, dict[str, float]] = {}  # of each computed value, by class
        self.matchers: dict[BasicBlock, PatternMatcher] = {}
        self.post_increments: set[Op | MachineOp] = (
            set()
        )  # the steps that an access does, and so need no tile
        self.accumulators: dict[Value, Value] = {}  # for each low word, the accumulator that it is read from
        self.constants: dict[Value, MachineOp] = {}  # the accumulators that are filled from immediates alone
        self._definitions: dict[Value, Op] = {}
        self._constant_uses: dict[BasicBlock, Counter[Const]] = {}
        self._uses = use_counts(code.body, *code.outputs)
        self._label_body(code.body, None)
        first = self.parts[None][0]
        assert isinstance(first, BasicBlock)
        self.block_of.update(dict.fromkeys(arriving, first))

    def match_costs(
        self, matches: Iterable[Match], roots: Sequence[Operand], block: BasicBlock
    ) -> list[float]:
        """Return the cost of each match of one node, whose own operands are `roots`."""
        known: dict[tuple[Operand, str, bool], float] = {}  # the matches mostly read the same operands
        costs = []
        for match in matches:
            cost = match.desc.cost
            for name, lanes in match.registers.items():
                file, tied = match.class_of(name), match.desc.slots[name].tied
                for operand in lanes:
                    read = known.get((operand, file, tied))
                    if read is None:
                        read = known[operand, file, tied] = self._read_cost(operand, file, tied, roots, block)
                    cost += REGISTER_READ_COST + read
            costs.append(cost)
        return costs

    def move_cost(self, value: Value, source: str, target: str) -> float:
        """Return the cost of moving a value between classes. Only a boolean can come back from a flag."""
        if source != target and source in self.instr_info.flags and not self.code.ranges(value).boolean:
            return math.inf
        return self.instr_info.route_cost(source, target)

    def _read_cost(
        self, operand: Operand, file: str, tied: bool, roots: Sequence[Operand], block: BasicBlock
    ) -> float:
        """Return what one reader pays to have an operand in a register class."""
        if isinstance(operand, Const):
            return self._constant_cost(operand, file, tied, block)
        operand = self.accumulators.get(operand, operand)
        share = self._share(operand, roots, MAX_PATTERN_DEPTH) or 1
        is_local = self.block_of.get(operand) is block
        if not tied:
            copy = 0.0
        elif block.is_loop_body and not is_local:
            copy = 1  # the next iteration needs the value again
        else:
            copy = 1 - 1 / self._use_count(operand)  # only the last reader may overwrite it
        if is_local and operand in self.value_costs:
            return copy + self.value_costs[operand].get(file, math.inf) * share
        home = self.register_classes.get(operand) or self.instr_info.class_for(operand.type)
        move = self.move_cost(operand, home, file)
        if is_local or file in self.instr_info.flags or move == math.inf:
            return copy + move * share
        if block.is_loop_body:
            move /= HOISTING_GAIN
        return copy + (LIVE_IN_COST + move) * share

    def _constant_cost(self, constant: Const, file: str, tied: bool, block: BasicBlock) -> float:
        instr_info = self.instr_info
        moves = instr_info.constant(constant, file)
        if not moves and instr_info.route_cost(instr_info.data_class, file) == math.inf:
            return math.inf
        if block.is_loop_body and not tied and file not in instr_info.flags:
            return LIVE_IN_COST  # it will be hoisted
        cost = sum(move.cost for move in moves) or CONSTANT_LOAD_COST
        if self.shares_constant(file, tied, block):
            cost /= self._constant_uses[block][constant] or 1
        return cost

    def shares_constant(self, file: str, tied: bool, block: BasicBlock) -> bool:
        """Return whether a block loads a constant once for all its readers. Others find idle slots for it."""
        is_shareable = file == self.instr_info.data_class and not tied
        return is_shareable and block in self._constant_uses and not block.is_loop_body

    def _share(self, leaf: Value, roots: Sequence[Operand], depth: int) -> float | None:
        """Return the part of a value's cost that falls to one reader, through whatever that absorbs."""
        if leaf in roots:
            return 1 / self._use_count(leaf)
        if depth == 0:
            return None
        for root in roots:
            op = self._definitions.get(root) if isinstance(root, Value) else None
            if op and (share := self._share(leaf, op.args, depth - 1)):
                return share / self._use_count(op.result)
        return None

    def _use_count(self, value: Value) -> int:
        return self._uses.get(value) or 1

    def _label_body(self, body: Body, owner: Loop | If | None) -> None:
        is_straight = not any(isinstance(node, Loop | If) for node in body)
        parts = self.parts[owner] = _split_into_blocks(body, isinstance(owner, Loop) and is_straight)
        arriving = block_arguments(owner) if owner else ()
        for part in parts:
            match part:
                case BasicBlock():
                    self.block_of.update(dict.fromkeys(arriving, part))
                    self._label_block(part)
                case Loop():
                    for carried in part.carried:
                        file = self.instr_info.class_for(carried.value.type)
                        file = self.register_classes.setdefault(carried.value, file)
                        self.register_classes[carried.result] = file
                    self._label_body(part.body, part)
                    self._choose_variable_classes(part)
                    arriving = results(part)
                case If():
                    for result in results(part):
                        self.register_classes[result] = self.instr_info.class_for(result.type)
                    self._label_body(part.body, part)
                    arriving = results(part)

    def _choose_variable_classes(self, loop: Loop) -> None:
        """Keep a variable of an innermost loop in a special class, if its next value is cheaper there.

        That is how a sum comes to stay in an accumulator that only a few instructions can use.
        """
        instr_info = self.instr_info
        general = {instr_info.data_class, instr_info.address_class, *instr_info.flags}
        for carried in loop.carried if len(self.parts[loop]) == 1 else ():
            op = self._definitions.get(carried.next) if isinstance(carried.next, Value) else None
            if op is None or self.block_of[op.result] is not self.parts[loop][0]:
                continue
            for file in [
                file for file, tile in self.tiles[op].items() if file not in general and _accumulates(tile)
            ]:
                home = self.register_classes[carried.value]
                taken = sum(self.register_classes[each.value] == file for each in loop.carried)
                can_move = instr_info.route(home, file) and instr_info.route(file, home)
                if (
                    home != instr_info.data_class
                    or not can_move
                    or taken >= instr_info.machine.registers[file].count
                ):
                    continue
                before = self.value_costs[op.result][home]
                self._relabel(loop, carried, file)
                if self.value_costs[op.result].get(file, math.inf) > before - LEAST_GAIN:
                    self._relabel(loop, carried, home)

    def _relabel(self, loop: Loop, carried: Carried, file: str) -> None:
        self.register_classes[carried.value] = self.register_classes[carried.result] = file
        (block,) = self.parts[loop]
        assert isinstance(block, BasicBlock)
        self._label_block(block)

    def _label_block(self, block: BasicBlock) -> None:
        block_of = self.block_of
        if self.instr_info.is_single_issue:
            self._constant_uses[block] = _count_constants(block)
        self.matchers[block] = PatternMatcher(
            self.instr_info,
            self.code.ranges,
            self._definitions.get,
            lambda value: block_of.get(value) is block,
        )
        for node in block.nodes:
            if isinstance(node, Op) and node.opcode == "low" and isinstance(node.args[0], Value):
                self.accumulators[node.result] = node.args[0]
                continue
            self.tiles[node] = self._best_tiles(node, block)
            if isinstance(node, Op):
                self._definitions[node.result] = node
            if isinstance(node, Op | Load):
                block_of[node.result] = block
                self._price_value(node.result, self.tiles[node])
            elif isinstance(node, MachineOp):  # its instruction is chosen already, so only moves are priced
                writes = self.instr_info.descs[node.opcode].writes
                # A pointer's step names the access that makes it, and has the pointer first.
                (file,) = [writes[node.reads[0][0]]] if node in self.post_increments else writes.values()
                if not node.reads and self.instr_info.fills_accumulator(node.results[0].type):
                    self.constants[node.results[0]] = node
                for result in node.results:
                    block_of[result] = block
                    classes = self.instr_info.classes
                    self.value_costs[result] = {each: self.move_cost(result, file, each) for each in classes}

    def _best_tiles(self, node: Node, block: BasicBlock) -> dict[str, Tile]:
        found = list(self._matches(node, self.matchers[block]))
        costs = self.match_costs([match for _, _, match in found], operands(node), block)
        best: dict[str, Tile] = {}
        for (file, pattern, match), cost in zip(found, costs, strict=True):
            if cost < (best[file].cost if file in best else math.inf):
                best[file] = Tile(pattern, match, cost)
        return best

    def _price_value(self, value: Value, tiles: dict[str, Tile]) -> None:
        """Find the least cost of a value in each class, where it may be computed in another and moved."""
        instr_info = self.instr_info
        costs = self.value_costs[value] = {}
        if not tiles:
            return
        for target in instr_info.classes:
            costs[target] = min(
                [tile.cost + self.move_cost(value, file, target) for file, tile in tiles.items()]
            )
        if costs[instr_info.address_class] < costs[instr_info.data_class]:
            self.register_classes[value] = instr_info.address_class

    def _matches(
        self, node: Node, matcher: PatternMatcher
    ) -> Iterator[tuple[str, ComputePattern | MemoryPattern, Match]]:
        """Yield each instruction that covers a node, with the class of its result."""
        if isinstance(node, Op):
            for computation, match in matcher.match_computation(node.opcode, node.args):
                yield computation.result_class, computation, match
        elif isinstance(node, MemoryAccess):
            mem_op = self.code.mem_ops[node]
            if mem_op.increment:
                self.post_increments.add(mem_op.increment)
            address = node.place.subscripts[0]
            stored = tuple(lane.value for lane in mem_op.lanes if isinstance(lane, Store))
            stored += node.place.masks
            for pattern in self.instr_info.accesses.get(mem_op.kind, ()):
                target = pattern.data[0]
                file = pattern.desc.writes[target.name] if isinstance(target, Ref) and not stored else ""
                for match in matcher.match_access(pattern, address, stored, node.guard, mem_op.increment):
                    yield file, pattern, match


def _count_constants(block: BasicBlock) -> Counter[Const]:
    """Count the nodes that may read each constant, in any of their spellings."""
    counts: Counter[Const] = Counter()
    for node in block.nodes:
        read = set(operands(node))
        if isinstance(node, Op):
            read.update(arg for _, args in spellings_of(node.opcode, node.args) for arg in args)
        counts.update(operand for operand in read if isinstance(operand, Const))
    return counts


def _accumulates(tile: Tile) -> bool:
    """Return whether an instruction always updates its result's register in place, as a `mac` does."""
    instruction = tile.match.desc.instruction
    return any(each.read and each.written and not each.conditional for each in instruction.operands)


def _split_into_blocks(body: Body, is_loop_body: bool) -> list[BasicBlock | Loop | If]:
    """Return the loops and `If`s, with a block between any two and at each end."""
    parts: list[BasicBlock | Loop | If] = []
    nodes: list[Node] = []
    for node in body:
        if isinstance(node, Loop | If):
            parts += BasicBlock(tuple(nodes), is_loop_body), node
            nodes = []
        else:
            nodes.append(node)
    return [*parts, BasicBlock(tuple(nodes), is_loop_body)]
