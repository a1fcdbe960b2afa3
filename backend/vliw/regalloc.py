"""Register allocation of a whole plan, in one walk that cannot fail for want of registers.

It follows Braun and Hack (2009): straight-line code evicts by next use, and wherever paths meet, one state is
chosen and the other path moves its values to match. A loop's state comes from a rehearsal of its body, so
whatever the body would evict is stored before the loop, and whatever it would fetch is there already.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from attrs import evolve

from backend.mir import Temp
from backend.vliw.frame import Frame
from backend.vliw.lir import (
    AllocatedInstr,
    Diamond,
    Instr,
    LabelDef,
    Line,
    Location,
    LoopEnd,
    LoopStart,
    Move,
    Precoloured,
    Region,
    Rename,
    Renames,
    SequentialLoop,
)
from backend.vliw.liveness import Liveness
from backend.vliw.register_state import LocalAllocator, RegisterState
from isa.model import Register

SPARE = 2  # registers of a class that a loop leaves free for the operands of its branches


def allocate_registers(region: Region, frame: Frame, start: RegisterState) -> list[Line]:
    """The plan's lines, followed by those of every unlikely path."""
    allocator = _Allocator(frame, Liveness(region), start)
    allocator.walk(region)
    return [*allocator.registers.lines, *allocator.out_of_line]


class _Allocator:
    def __init__(self, frame: Frame, liveness: Liveness, start: RegisterState) -> None:
        self.frame, self.liveness = frame, liveness
        self.registers = LocalAllocator(frame, liveness, start.copy())
        self.out_of_line: list[Line] = []
        self.rehearsing = False

    def walk(self, region: Region) -> None:
        for node in region:
            if isinstance(node, Instr):
                self.registers.run(node)
            elif isinstance(node, LabelDef | Move | AllocatedInstr):
                self.emit(node)
            elif isinstance(node, Precoloured):
                self.fixed(node)
            elif isinstance(node, SequentialLoop):
                self.repeat(node)
            else:
                self.choice(node)

    def emit(self, *lines: Line) -> None:
        self.registers.lines += lines

    def fixed(self, node: Precoloured) -> None:
        self.registers.now = self.liveness.at[node] + 1
        self.registers.arrange(list(node.inputs.items()), node.clobbers)
        self.registers.state.held.update(node.outputs)
        self.emit(node)

    def repeat(self, loop: SequentialLoop) -> None:
        entering = tuple((carried.value, carried.init) for carried in loop.carried)
        again = tuple((carried.value, carried.next) for carried in loop.carried)
        skipped = tuple((carried.result, carried.init) for carried in loop.carried if carried.result)
        leaving = tuple((carried.result, carried.next) for carried in loop.carried if carried.result)
        head = self.head_state(loop, entering, again)
        self.reach(head, entering, self.liveness.at[loop] + 1)
        self.branches(loop.guard, head, {loop.after: skipped})
        self.emit(Rename(entering), LabelDef(loop.name))
        if loop.level is not None:
            self.emit(LoopStart(loop.level))
        self.enter(loop, head)
        self.walk(loop.body)
        self.reach(head, again, self.liveness.back[loop] + 1)
        self.branches(loop.close, head, {loop.after: leaving, loop.name: again})
        if loop.level is not None:
            self.emit(LoopEnd(loop.level, loop.name, again))
        named = any(instr.label == loop.after for instr in loop.guard + loop.close)
        self.emit(Rename(leaving), LabelDef(loop.after, target=named))
        self.registers.state = head.renamed({carried.value: carried.result for carried in loop.carried})

    def enter(self, loop: SequentialLoop, head: RegisterState) -> None:
        self.registers.state = head.copy()
        for carried in loop.carried:
            for register in self.registers.places(carried.value):
                self.liveness.hints[carried.next] = register
            if carried.value in head.saved:
                self.registers.wished_slots[carried.next] = head.saved[carried.value], carried.value

    def head_state(self, loop: SequentialLoop, entering: Renames, again: Renames) -> RegisterState:
        registers, end = self.registers, self.liveness.end[loop]
        branching = (temp for instr in loop.guard + loop.close for temp in instr.operation.uses)
        crowded = dict.fromkeys(temp.register_class for temp in branching)
        registers.now = self.liveness.at[loop] + 1
        guess = self.settled(entering, end, crowded)
        if self.rehearsing:  # only one level at a time, or a deep nest would take exponential time
            return guess
        before = registers.state
        registers.state = self.rehearsed(loop, guess)
        registers.now = self.liveness.back[loop] + 1
        head = self.settled(again, end, crowded)
        registers.state = before
        return head

    def rehearsed(self, loop: SequentialLoop, guess: RegisterState) -> RegisterState:
        """The state after one run of the body, whose lines and slots are then thrown away."""
        registers, frame, saved = self.registers, self.frame, self.registers.state.saved
        kept = registers.lines, self.out_of_line, dict(registers.wished_slots), frame.top
        registers.lines, self.out_of_line, self.rehearsing = [], [], True
        self.enter(loop, guess)
        self.walk(loop.body)
        (registers.lines, self.out_of_line, registers.wished_slots, frame.top), self.rehearsing = kept, False
        stored = (
            temp for temp in registers.state.saved if self.liveness.last(temp) >= self.liveness.end[loop]
        )
        slots = {temp: saved[temp] if temp in saved else frame.new_slot() for temp in stored}
        return RegisterState(registers.state.held, slots)

    def settled(self, renames: Renames, end: int, crowded: Collection[str] = ()) -> RegisterState:
        """A state close to the present one, for what lives until `end` and for each new name."""
        registers, liveness = self.registers, self.liveness
        now = registers.state
        state = RegisterState(
            {register: temp for register, temp in now.held.items() if liveness.last(temp) >= end},
            {temp: slot for temp, slot in now.saved.items() if liveness.last(temp) >= end},
        )
        homeless = []
        for new, old in renames:
            if spot := next((place for place in registers.places(old) if place not in state.held), None):
                state.held[spot] = new
            else:
                homeless.append((new, old))
        for new, old in homeless:
            full = not self.vacancies(state, new.register_class)
            if full or not (registers.places(old) or old in liveness.constants):
                state.saved[new] = self.frame.new_slot()
            else:
                state.held[registers.choose([new], state.held)] = new
        for name in crowded:
            self.thin_out(state, name)
        return state

    def vacancies(self, state: RegisterState, name: str) -> int:
        return sum(Register(name, index) not in state.held for index in self.frame.usable[name])

    def thin_out(self, state: RegisterState, name: str) -> None:
        movable = [register for register in state.held if register not in self.frame.area.base.values()]
        tenants = [register for register in movable if register.file == name]
        tenants.sort(key=lambda register: self.liveness.next_use(state.held[register], self.registers.now))
        while tenants and self.vacancies(state, name) < SPARE:
            temp = state.held.pop(tenants.pop())
            if not (temp in state.saved or temp in self.liveness.constants or temp in state.held.values()):
                state.saved[temp] = self.frame.new_slot()

    def reach(self, state: RegisterState, renames: Renames, now: int) -> None:
        old = dict(renames)
        places: list[tuple[Location, Temp]] = [(slot, temp) for temp, slot in state.saved.items()]
        places += state.held.items()
        self.registers.now = now
        self.registers.arrange([(place, old.get(temp, temp)) for place, temp in places])

    def branches(self, instrs: Sequence[Instr], state: RegisterState, edges: dict[str, Renames]) -> None:
        for instr in instrs:
            self.registers.run(instr, state.held)
            if instr.operation.instruction.branches:
                branch = self.registers.lines.pop()
                assert isinstance(branch, AllocatedInstr) and instr.label
                self.emit(evolve(branch, renames=edges[instr.label]))

    def choice(self, node: Diamond) -> None:
        registers, after = self.registers, self.liveness.end[node] + 1
        self.walk(node.test)
        fork = registers.state.copy()
        self.walk(node.likely)
        registers.now = after
        joined = self.settled(node.from_likely, after)
        self.reach(joined, node.from_likely, after)
        self.emit(Rename(node.from_likely), LabelDef(node.after))
        lines, registers.lines, registers.state = registers.lines, [LabelDef(node.name)], fork
        self.liveness.skipped = self.liveness.likely[node]
        self.walk(node.unlikely)
        self.liveness.skipped = range(0)
        self.reach(joined, node.from_unlikely, after)
        self.emit(*self.frame.jump(node.after, node.from_unlikely))
        self.out_of_line += registers.lines
        registers.lines, registers.state = lines, joined.copy()
