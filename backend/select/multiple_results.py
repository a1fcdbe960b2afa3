"""Merges selected operations into the instructions that do several things at once.

The tree cover chooses an instruction for one value at a time. This pass then looks, in each block, for
independent operations that one instruction does together at less cost: a quotient and its remainder, two
flags of one compare, or a `mac` and two loads.

Such a `mac` cannot use what it loads. So a loop's last one is put off until the next iteration, where it
joins the loads of that. Its factors start as zero, and it is done once more after the loop. Nothing is loaded
early, so no array is read past its end.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from attrs import define, evolve, field

from backend import mir
from backend.mir import UNUSED, Access, Block, Carried, Operation, Temp, substitute
from backend.select.composite_instructions import Composite, Filling, composites, match_part
from backend.select.instr_builder import InstrBuilder
from isa.meaning import Assign
from isa.meaning_algebra import is_integer, value_of
from lang.diagnostics import Diagnostic
from lang.middle import ir

_SEARCH_WINDOW = 16  # operations on either side of the first part, so that no value has to live for long
_SAMPLES = (0, 1, -1, 12345, -(1 << 31), (1 << 31) - 1)


def merge_operations(body: mir.Body, memories: Mapping[ir.Array, int], builder: InstrBuilder) -> mir.Body:
    """Return the code with composite instructions wherever they pay."""
    return _Merger(memories, builder).rewrite(body) if composites(builder.instr_info) else body


@define
class _LoopDraft:
    """A block that is being rewritten and, if it is a loop's, the code that goes around that loop."""

    block: Block
    carried: list[Carried] = field(factory=list)
    before: list[Operation] = field(factory=list)
    after: list[Operation] = field(factory=list)


class _Merger:
    def __init__(self, memories: Mapping[ir.Array, int], builder: InstrBuilder) -> None:
        self._memories, self._builder = memories, builder
        self._composites = composites(builder.instr_info)
        self._costs = {desc.instruction: desc.cost for desc in builder.instr_info.descs.values()}

    def rewrite(self, body: mir.Body) -> mir.Body:
        parts = list(body)
        for position, part in enumerate(parts):
            if isinstance(part, mir.Loop) and part.innermost:
                draft = self._merge_loop(part)
                before, after = parts[position - 1], parts[position + 1]
                assert isinstance(before, Block) and isinstance(after, Block)
                parts[position - 1] = evolve(before, operations=(*before.operations, *draft.before))
                parts[position] = evolve(part, carried=tuple(draft.carried), body=(draft.block,))
                parts[position + 1] = evolve(after, operations=(*draft.after, *after.operations))
            elif isinstance(part, Block):
                parts[position] = self._merge_block(_LoopDraft(part)).block
            else:
                parts[position] = evolve(part, body=self.rewrite(part.body))
        return tuple(parts)

    def _merge_loop(self, loop: mir.Loop) -> _LoopDraft:
        """Merge a loop as it is, and then put off each sum for which that saves more."""
        best = self._merge_block(_LoopDraft(loop.block, list(loop.carried)))
        for variable in loop.carried if loop.exit is None else ():
            try:
                delayed = self._delay_sum(best, variable.value)
            except Diagnostic:  # the factors' registers cannot be cleared
                continue
            if delayed and self._cost(merged := self._merge_block(delayed)) < self._cost(best):
                best = merged
        return best

    def _cost(self, draft: _LoopDraft) -> float:
        return sum(self._costs.get(operation.instruction, 1) for operation in draft.block.operations)

    # Merging

    def _merge_block(self, draft: _LoopDraft) -> _LoopDraft:
        draft = evolve(draft, block=_share_results(draft.block))
        for composite in self._composites:
            while found := next(self._groups(composite, draft), None):
                draft = self._merge(composite, *found, draft)
        return draft

    def _groups(self, composite: Composite, draft: _LoopDraft) -> Iterator[tuple[list[int], Filling]]:
        """Yield the positions of independent operations that the composite does at less cost."""
        operations = draft.block.operations
        ancestors = _ancestors(draft.block)

        def extend(group: list[int], filling: Filling) -> Iterator[tuple[list[int], Filling]]:
            if len(group) == len(composite.parts):
                yield group, filling
                return
            for position in _near(group[0], len(operations)) if group else range(len(operations)):
                operation = operations[position]
                related = any((ancestors[position] >> n | ancestors[n] >> position) & 1 for n in group)
                if related or operation.control or operation.copy:
                    continue
                memory = self._memories.get(operation.array, 0) if operation.array else 0
                longer = match_part(composite.parts[len(group)], composite.desc, operation, memory, filling)
                if longer and self._can_move_pointers(composite, longer, draft):
                    yield from extend([*group, position], longer)

        for group, filling in extend([], Filling()):
            if composite.desc.cost < sum(self._costs.get(operations[n].instruction, 1) for n in group):
                yield group, filling

    def _can_move_pointers(self, composite: Composite, filling: Filling, draft: _LoopDraft) -> bool:
        """Return whether each pointer that is in the wrong class is a variable of one access alone."""
        instr_info = self._builder.instr_info
        for name, following in filling.writes.items():
            file, wanted = following.register_class, composite.desc.writes[name]
            if file == wanted:
                continue
            variable = next((each for each in draft.carried if each.next is following), None)
            if variable is None or variable.value is not filling.reads[name]:
                return False
            readers = Counter(temp for operation in draft.block.operations for temp in operation.uses)
            taken = sum(each.value.register_class == wanted for each in draft.carried)
            if (
                readers[variable.value] > 1
                or readers[following]
                or taken >= instr_info.machine.registers[wanted].count
            ):
                return False
            if not (instr_info.route(file, wanted) and instr_info.route(wanted, file)):
                return False
        return True

    def _merge(
        self, composite: Composite, group: list[int], filling: Filling, draft: _LoopDraft
    ) -> _LoopDraft:
        draft = _LoopDraft(draft.block, list(draft.carried), list(draft.before), list(draft.after))
        reads, writes = dict(filling.reads), dict(filling.writes)
        for name, file in composite.desc.writes.items():
            if writes[name].register_class != file:
                variable = self._move_variable(reads[name], file, draft)
                reads[name], writes[name] = variable.value, variable.next
        members = [draft.block.operations[position] for position in group]
        accesses = [member.access for member in members if member.access]
        merged = Operation(
            composite.desc.instruction,
            {name: (temp,) for name, temp in reads.items()},
            {name: (temp,) for name, temp in writes.items()},
            filling.immediates,
            members[0].span,
            _joint_access(accesses),
        )
        draft.block = _replace(draft.block, members, merged)
        return draft

    def _move_variable(self, value: Temp, file: str, draft: _LoopDraft) -> Carried:
        """Keep a loop's variable in another register class, and return it."""
        position = next(n for n, each in enumerate(draft.carried) if each.value is value)
        old = draft.carried[position]
        moves, init = self._builder.move(old.init, file)
        draft.before += moves
        result = None
        if old.result:
            result = Temp(file, value.name)
            moves, moved = self._builder.move(result, old.result.register_class)
            draft.after[:0] = [substitute(move, {moved: old.result}) for move in moves]
        draft.carried[position] = Carried(Temp(file, value.name), init, Temp(file, value.name), result)
        return draft.carried[position]

    # Putting off a sum

    def _delay_sum(self, draft: _LoopDraft, value: Temp) -> _LoopDraft | None:
        """Return the loop with the last step of a variable done at the top of the next iteration."""
        variable = next((each for each in draft.carried if each.value is value), None)
        operations = draft.block.operations
        if variable is None or any(variable.next in operation.uses for operation in operations):
            return None
        last = next(operation for operation in operations if variable.next in operation.defines)
        total = _accumulated_operand(last)
        if total is None:
            return None
        (earlier,) = last.reads[total]
        made = {temp for operation in operations for temp in operation.defines}
        factors = list(dict.fromkeys(temps[0] for name, temps in last.reads.items() if name != total))
        nexts = {each.next for each in draft.carried}
        if earlier in factors or not (earlier is value or earlier in made):
            return None
        if not made.issuperset(factors) or not nexts.isdisjoint((*factors, earlier)):
            return None

        carried = [each for each in draft.carried if each is not variable]
        before = list(draft.before)
        entering, leaving = {earlier: value}, {}
        for factor in factors:
            clearing, zero = self._builder.move(0, factor.register_class)
            before += clearing
            entering[factor], leaving[factor] = evolve(factor), evolve(factor)
            carried.append(
                Carried(entering[factor], zero, factor, leaving[factor] if variable.result else None)
            )
        caught_up = evolve(variable.next)
        body = [substitute(last, {**entering, variable.next: caught_up})]
        body += [
            substitute(operation, {value: caught_up}) for operation in operations if operation is not last
        ]
        leaving[earlier] = unfinished = evolve(value)
        following = caught_up if earlier is value else earlier
        carried.append(Carried(value, variable.init, following, unfinished if variable.result else None))
        after = list(draft.after)
        if variable.result:
            after.insert(0, substitute(last, {**leaving, variable.next: variable.result}))
        return _LoopDraft(evolve(draft.block, operations=tuple(body)), carried, before, after)


def _accumulated_operand(operation: Operation) -> str | None:
    """Return the operand that an operation leaves as it is when all its other registers are zero."""
    match operation.instruction.effects:
        case (Assign(_, value, None),) if is_integer(value) and len(operation.reads) > 1:
            if any(len(temps) > 1 for temps in operation.reads.values()):
                return None
            zeros = {**operation.immediates, **dict.fromkeys(operation.reads, 0)}
            for name, (temp,) in operation.reads.items():
                (result,) = operation.defines
                is_alike = (temp.register_class, temp.wide) == (result.register_class, result.wide)
                if is_alike and all(value_of(value, {**zeros, name: each}) == each for each in _SAMPLES):
                    return name
    return None


def _share_results(block: Block) -> Block:
    """Return the block with one copy of each instruction that was selected once for each of its results."""
    earlier: dict[object, Operation] = {}
    for operation in block.operations:
        if (
            len(operation.defines) < 2
            or operation.access
            or not operation.is_pure
            or operation.instruction.loads
        ):
            continue
        key = operation.instruction, tuple(operation.reads.items()), tuple(operation.immediates.items())
        if first := earlier.get(key):
            live = {name: temps for name, temps in operation.writes.items() if temps[0].name != UNUSED}
            if all(first.writes[name][0].name == UNUSED for name in live):
                shared = evolve(first, writes={**first.writes, **live})
                block = _replace(block, [first, operation], shared)
                operation = shared
        earlier[key] = operation
    return block


def _joint_access(accesses: Sequence[Access]) -> Access | None:
    """Return one access for several. Its arrays are in the order of the parts, with a store's first."""
    if len(accesses) < 2:
        return accesses[0] if accesses else None
    first, *others = sorted(accesses, key=lambda access: not access.store)
    sources = tuple(access.array for access in others if isinstance(access.array, ir.Array))
    originals = tuple(original for access in accesses for original in access.originals)
    return Access(first.array, first.store, sources, originals=() if first.store else originals)


def _predecessors(block: Block) -> list[set[int]]:
    """Return the positions of what each operation must follow within an iteration."""
    writers = {temp: n for n, operation in enumerate(block.operations) for temp in operation.defines}
    positions = {operation.access: n for n, operation in enumerate(block.operations)}
    found = [{writers[temp] for temp in operation.uses if temp in writers} for operation in block.operations]
    for edge in block.memory:
        if not edge.distance:
            found[positions[edge.sink]].add(positions[edge.source])
    return found


def _ancestors(block: Block) -> list[int]:
    """Return a bit set for each operation, of itself and of all that it depends on."""
    found: list[int] = []
    for position, predecessors in enumerate(_predecessors(block)):
        found.append(1 << position)
        for earlier in predecessors:
            found[position] |= found[earlier]
    return found


def _near(position: int, count: int) -> Iterator[int]:
    """Yield the positions around one, with the nearest later ones first."""
    for sign, distance in product((1, -1), range(1, _SEARCH_WINDOW + 1)):
        if 0 <= position + sign * distance < count:
            yield position + sign * distance


def _replace(block: Block, members: Sequence[Operation], merged: Operation) -> Block:
    """Return the block with one operation in place of several, and the rest moved as little as they must."""
    first = min(members, key=block.operations.index)
    kept = [
        merged if each is first else each for each in block.operations if each is first or each not in members
    ]
    replaced = {member.access: merged.access for member in members if member.access and merged.access}
    edges = []
    for edge in block.memory:
        source, sink = replaced.get(edge.source, edge.source), replaced.get(edge.sink, edge.sink)
        edges.append(evolve(edge, source=source, sink=sink))
    block = Block(tuple(kept), tuple(dict.fromkeys(edges)))

    waiting = _predecessors(block)
    successors: list[list[int]] = [[] for _ in kept]
    for position, predecessors in enumerate(waiting):
        for earlier in predecessors:
            successors[earlier].append(position)
    ready = [position for position, predecessors in enumerate(waiting) if not predecessors]
    ordered = []
    while ready:
        position = heapq.heappop(ready)
        ordered.append(kept[position])
        for later in successors[position]:
            waiting[later].remove(position)
            if not waiting[later]:
                heapq.heappush(ready, later)
    return evolve(block, operations=tuple(ordered))
