"""Chooses the instructions, from the last node to the first.

By the time that a node is reached, every reader has said which register class it wants the value in. A value
that all its readers have absorbed is wanted in none, and costs nothing.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from attrs import define, evolve, field

from backend import mir
from backend.mir import Input, Operation, Temp
from backend.select.addressing import MemOp
from backend.select.costs import BasicBlock, CostLabeller, Tile
from backend.select.fusion import taken_apart
from backend.select.instr_info import MOVED, MovePattern
from backend.select.intrinsics import access_of, timed
from backend.select.matching import Match, bits
from backend.select.multiple_results import explain_missing_move
from backend.select.patterns import ComputePattern, MemoryPattern
from isa.meaning import CoreIndex, Ref
from isa.model import RegisterKind
from lang.diagnostics import Diagnostic, Note, Span
from lang.middle.algebra import constant_int
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.ir import Barrier, Const, Intrinsic, Load, Loop, Node, Op, Operand, Value
from lang.middle.opcodes import OPCODES


@define
class InsertionPoint:
    """Where instructions are going: `code` grows forwards, and stands before all that is already chosen."""

    run: BasicBlock
    span: Span
    code: list[Operation] = field(factory=list)


class InstrSelector:
    def __init__(self, costs: CostLabeller, supplied: Mapping[Value, Input]) -> None:
        self.costs, self.instr_info = costs, costs.instr_info
        self.supplied = supplied
        self.inputs: dict[Temp, Input] = {}
        self.accesses: dict[MemOp, mir.Access] = {}
        self.bulks: dict[Intrinsic, mir.Access] = {}
        self._wanted: defaultdict[Operand, dict[str, Temp]] = defaultdict(dict)
        self._hoisted: dict[tuple[Operand, str], Temp] = {}  # by the innermost loop in hand
        self._preheader: list[Operation] = []

    def adopt(self, value: Value, temp: Temp) -> None:
        """Say that a value from outside is already in this temporary."""
        self._wanted[value][temp.register_class] = temp

    def core_number(self, value: Value, span: Span) -> list[Operation]:
        """The code that gives the core's number to all who have asked for it."""
        site = InsertionPoint(BasicBlock((), False), span)
        found = [
            pattern for pattern in self.instr_info.computations["copy", ""] if pattern.tree == CoreIndex()
        ]
        if not found:
            raise self._refusal("that tells a core its number", span)
        temp = self._temp(value, found[0].into)
        site.code.append(Operation(found[0].form.instruction, {}, {found[0].target: (temp,)}, {}, span))
        self._share(value, temp, site)
        return site.code

    # What readers ask for

    def want(self, operand: Operand, file: str, site: InsertionPoint, tied: bool = False) -> Temp:
        """A temporary that will hold the operand. Scarce registers are filled as late as can be."""
        instr_info = self.instr_info
        lasting = file in (instr_info.data_class, instr_info.address_class)
        if isinstance(operand, Value):
            if lasting or self.costs.runs.get(operand) is site.run:
                return self._temp(operand, file)
        elif not instr_info.constant(operand, file) and lasting:
            return self._input(operand, Input(bits(operand.value)), file)
        if not site.run.repeats or tied or file in instr_info.flags:
            return self._filled(operand, file, site)
        if (operand, file) not in self._hoisted:
            before = InsertionPoint(BasicBlock((), False), site.span, self._preheader)
            self._hoisted[operand, file] = self._filled(operand, file, before)
        return self._hoisted[operand, file]

    def _temp(self, value: Value, file: str) -> Temp:
        if value in self.supplied:
            return self._input(value, self.supplied[value], file)
        return self._wanted[value].setdefault(file, Temp(file, value.name))

    def _input(self, operand: Operand, what: Input, file: str) -> Temp:
        name = operand.name if isinstance(operand, Value) else str(operand.value)
        temp = self._wanted[operand].setdefault(file, Temp(file, name))
        self.inputs[temp] = what
        return temp

    def _filled(self, operand: Operand, file: str, site: InsertionPoint) -> Temp:
        target = Temp(file, operand.name if isinstance(operand, Value) else str(operand.value))
        if isinstance(operand, Const) and (moves := self.instr_info.constant(operand, file)):
            self._follow(moves, target, target, site)
        else:
            self.move(self.want(operand, self.instr_info.data_class, site), target, site)
        return target

    def move(self, source: Temp, target: Temp, site: InsertionPoint) -> None:
        ends = (source.register_class, target.register_class)
        moves = self.instr_info.route(*ends)
        if not moves:
            explained = explain_missing_move(self.instr_info.machine, ends[1])
            raise explained or self._refusal(f"to move a value from `{ends[0]}` to `{ends[1]}`", site.span)
        self._follow(moves, source, target, site)

    def _follow(self, moves: Sequence[MovePattern], source: Temp, target: Temp, site: InsertionPoint) -> None:
        for left, move in zip(range(len(moves), 0, -1), moves, strict=True):
            written = target if left == 1 else Temp(move.pattern.into, target.name)
            operation = self._operation(move.match, {move.pattern.target: (written,)}, site, source)
            plain = operation.uses == [source] and source.register_class == written.register_class
            site.code.append(evolve(operation, copy=plain and not move.changes_value))
            source = written

    def _operation(
        self,
        match: Match,
        writes: dict[str, tuple[Temp, ...]],
        site: InsertionPoint,
        moved: Temp | None = None,
    ) -> Operation:
        reads = {}
        for name, operands in match.registers.items():
            slot = match.form.slots[name]
            assert slot.register_class is not None
            reads[name] = tuple(
                moved
                if moved and operand is MOVED
                else self.want(operand, slot.register_class, site, slot.tied)
                for operand in operands
            )
        return Operation(match.form.instruction, reads, writes, match.immediates, site.span)

    # Nodes

    def branch(
        self, condition: Operand, negated: bool, may_leave: bool, site: InsertionPoint
    ) -> Operation | None:
        """Branch on the condition or its opposite, ending the hardware loop too if `may_leave`."""
        matcher = self.costs.matcher(site.run)
        ranked = [
            (jump.leaves_loop != may_leave, cost, match)
            for jump in self.instr_info.jumps
            if may_leave or not jump.leaves_loop
            for match in matcher.jumps(jump, condition, negated)
            if (cost := self.costs.of_match(match, [condition], site.run)) < math.inf
        ]
        if not ranked:
            return None
        site.code.append(self._operation(min(ranked, key=lambda found: found[:2])[2], {}, site))
        return site.code[-1]

    def run(self, last: InsertionPoint, arriving: Sequence[Value]) -> mir.Block:
        """The block for a run. `last` has its closing code, and `arriving` what exists at its start."""
        pieces = [last.code]
        for node in reversed(last.run.nodes):
            pieces.append((site := InsertionPoint(last.run, node.span)).code)
            self._node(node, site)
        pieces.append((first := InsertionPoint(last.run, last.span)).code)
        for value in (value for value in arriving if self._wanted[value]):
            self._share(value, self._temp(value, self.costs.homes[value]), first)
        return mir.Block(tuple(operation for piece in reversed(pieces) for operation in piece))

    def _node(self, node: Node, site: InsertionPoint) -> None:
        if isinstance(node, MemoryAccess):
            mem_op = self.costs.mem_ops[node]
            if mem_op not in self.accesses:
                self._transfer(node, mem_op, site)
        elif isinstance(node, Intrinsic):
            site.code.append(self._bulk(node, site))
        elif isinstance(node, Barrier):
            site.code.append(self._barrier(node))
        elif isinstance(node, Op) and self._wanted.get(node.result) and node not in self.costs.steps:
            self._computation(node, site)

    def _computation(self, node: Op, site: InsertionPoint) -> None:
        wanted = self._wanted[node.result]
        # A class that no move enters or leaves has the value computed again, for itself alone.
        isolated = [file for file in wanted if self._is_isolated(file) and file in self.costs.choices[node]]
        for file in isolated if len(wanted) > 1 else ():
            self._compute(node, self.costs.choices[node][file], wanted.pop(file), site)
        if wanted:
            what = f"for `{OPCODES[node.opcode].spelling or node.opcode}`"
            file, choice = self._cheapest(node, [node.result], what)
            result = self._temp(node.result, file)
            self._compute(node, choice, result, site)
            self._share(node.result, result, site)

    def _is_isolated(self, file: str) -> bool:
        instr_info = self.instr_info
        return not instr_info.can_read(file) and not instr_info.route(instr_info.data_class, file)

    def _compute(self, node: Op, choice: Tile, result: Temp, site: InsertionPoint) -> None:
        assert isinstance(choice.pattern, ComputePattern)
        operation = self._operation(choice.match, {choice.pattern.target: (result,)}, site)
        if site.run.repeats:
            operation = taken_apart(operation, node, choice.match, self.costs.matcher(site.run))
        site.code.append(operation)

    def _transfer(self, node: MemoryAccess, mem_op: MemOp, site: InsertionPoint) -> None:
        loaded = [lane.result for lane in mem_op.lanes if isinstance(lane, Load)]
        what = f"to {'load' if loaded else 'store'} this `{mem_op.traffic.element.value}`"
        file, choice = self._cheapest(node, loaded, what)
        pattern = choice.pattern
        assert isinstance(pattern, MemoryPattern)
        results = {value: self._temp(value, file) for value in loaded}
        writes = {
            ref.name: tuple(results.values()) for ref in pattern.data[:1] if loaded and isinstance(ref, Ref)
        }
        if pattern.step and mem_op.step:
            name = pattern.step.target.name
            results[mem_op.step.result] = self._temp(mem_op.step.result, pattern.form.writes[name])
            writes[name] = (results[mem_op.step.result],)
        self.accesses[mem_op] = mir.Access(node.place.array, mem_op.traffic.store)
        operation = self._operation(choice.match, writes, site)
        site.code.append(evolve(operation, access=self.accesses[mem_op]))
        for value, temp in results.items():
            self._share(value, temp, site)

    def _bulk(self, node: Intrinsic, site: InsertionPoint) -> Operation:
        instruction, self.bulks[node] = timed(node, self.instr_info.machine), access_of(node)
        given = dict(
            (*node.sizes, *node.scalars, *((r.operand, r.place.subscripts[0]) for r in node.regions))
        )
        reads: dict[str, tuple[Temp, ...]] = {
            operand.name: (self.want(given[operand.name], operand.kind.file, site),)
            for operand in instruction.operands
            if isinstance(operand.kind, RegisterKind)
        }
        return Operation(instruction, reads, {}, {}, node.span, self.bulks[node])

    def _barrier(self, node: Barrier) -> Operation:
        """To the schedulers it is a store, which every access of its block is then ordered against."""
        if self.instr_info.barrier is None:
            raise self._refusal("that waits for the other cores", node.span)
        return Operation(self.instr_info.barrier, {}, {}, {}, node.span, mir.Access.barrier())

    def _cheapest(self, node: Node, results: Sequence[Value], what: str) -> tuple[str, Tile]:
        """The class to compute in, counting the moves to all the others that are wanted."""
        totals = {
            file: choice.cost
            + sum(self.costs.of_move(v, file, to) for v in results for to in self._wanted[v])
            for file, choice in self.costs.choices[node].items()
        }
        if min(totals.values(), default=math.inf) == math.inf:
            raise self._refusal(what, node.span, self._missing_moves())
        file = min(totals, key=totals.__getitem__)
        return file, self.costs.choices[node][file]

    def _share(self, value: Value, source: Temp, site: InsertionPoint) -> None:
        for target in list(self._wanted[value].values()):
            if target is not source:
                self.move(source, target, site)

    def _missing_moves(self) -> list[Note]:
        """Return a note for each register class whose instructions are of no use for want of a move."""
        instr_info, notes = self.instr_info, []
        for file in instr_info.classes:
            place = instr_info.machine.rules.get(f"registers.{file}")
            if not instr_info.can_fill(file):
                notes.append(Note(f"nothing moves a value from `{instr_info.data_class}` to `{file}`", place))
            elif not instr_info.can_read(file):
                notes.append(Note(f"nothing moves a value from `{file}` to `{instr_info.data_class}`", place))
        return notes

    def _refusal(self, what: str, span: Span, notes: Sequence[Note] = ()) -> Diagnostic:
        message = f"`{self.instr_info.machine.name}` has no instruction {what}"
        return Diagnostic(message, span, "add one to the ISA file", notes=notes)

    # Loops

    def body(self, loop: Loop | None, last: InsertionPoint) -> mir.Body:
        """The parts of a loop's body, or of the whole kernel's, given the code that closes it."""
        parts = self.costs.parts[loop]
        built: list[mir.Block | mir.Loop] = []
        for position in range(len(parts) - 2, 0, -2):
            inner, before = parts[position], parts[position - 1]
            assert isinstance(inner, Loop)
            assert isinstance(before, BasicBlock)
            after = self.run(last, [carried.result for carried in inner.carried])
            last = InsertionPoint(before, inner.span)
            built += after, self._loop(inner, last)
        return (self.run(last, [c.value for c in loop.carried] if loop else []), *reversed(built))

    def closing(self, loop: Loop | None, span: Span) -> InsertionPoint:
        run = self.costs.parts[loop][-1]
        assert isinstance(run, BasicBlock)
        return InsertionPoint(run, span)

    def _loop(self, loop: Loop, before: InsertionPoint) -> mir.Loop:
        self._hoisted, self._preheader = {}, before.code
        last, homes = self.closing(loop, loop.span), self.costs.homes
        info = evolve(loop.info)  # copies of an IR loop share theirs
        leave = loop.keep_going and self.branch(loop.keep_going, True, True, last)
        if leave:
            leave = last.code[-1] = evolve(leave, control=mir.ExitsLoop(info))
        following: list[Temp] = []
        for carried in loop.carried:
            following.append(self._following(carried.next, homes[carried.value], loop, following, last))
        body = self.body(loop, last)
        variables = tuple(
            mir.Carried(
                self._temp(carried.value, homes[carried.value]),
                self.want(carried.init, homes[carried.value], before),
                temp,
                self._wanted[carried.result].get(homes[carried.value]),
            )
            for carried, temp in zip(loop.carried, following, strict=True)
        )
        count = constant_int(loop.count)
        counted = self.want(loop.count, self.instr_info.data_class, before) if count is None else count
        return mir.Loop(counted, variables, body, info, leave or None, loop.keep_going is not None)

    def _following(
        self, operand: Operand, file: str, loop: Loop, taken: list[Temp], last: InsertionPoint
    ) -> Temp:
        """A carried variable's next value: written inside the loop, and for that variable alone."""
        if isinstance(operand, Const) and self.instr_info.constant(operand, file):
            return self._filled(operand, file, last)
        temp = self.want(operand, file, last)
        if (
            operand in self.costs.computed
            and self.costs.runs[operand] in self.costs.parts[loop]
            and temp not in taken
        ):
            return temp
        self.move(temp, copied := Temp(file, temp.name), last)
        return copied
