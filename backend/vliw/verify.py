"""Checks every schedule and allocation, sharing no logic with the passes that made them.

- `check_loop` replays a modulo schedule on its registers for enough iterations to reach the steady state.
- `check_allocation` follows the names of values through registers and slots, round every loop, as the
  checker of regalloc2 does.
- `check_stretch` replays packed straight-line code against its sequential order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from attrs import frozen

from backend.mir import Temp
from backend.schedule.result import Schedule
from backend.verify.error import VerificationError
from backend.vliw.lir import (
    AllocatedInstr,
    LabelDef,
    Line,
    Location,
    LoopEnd,
    Move,
    Precoloured,
    Rename,
    Renames,
)
from backend.vliw.loop_body import LoopBody
from backend.vliw.modulo_regalloc import Colouring
from backend.vliw.packetizer import Stretch
from isa.meaning import Halt
from isa.model import HazardPolicy, Machine, Operand, Register, Reservation, delay

Names = dict[Location, frozenset[Temp]]


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise VerificationError(problem)


@frozen
class _Event:
    """One issue, with a tag for each value that it must find and each that it leaves."""

    time: int
    text: str
    reservation: Reservation
    reads: list[tuple[Register, Hashable, Operand]]
    writes: list[tuple[Register, Hashable, Operand]]


def _replay(events: Sequence[_Event], machine: Machine) -> None:
    """Tags that no event writes are taken to be in their registers from the start."""
    booked = Counter((use.unit, event.time + use.cycle) for event in events for use in event.reservation)
    for (unit, time), count in booked.items():
        _require(count <= machine.units[unit], f"unit {unit} is overbooked in cycle {time}")
    history: dict[Register, list[tuple[int, Hashable, Operand]]] = {}
    for event in sorted(events, key=lambda event: event.time):
        for register, tag, operand in event.writes:
            for time, _, earlier in history.get(register, [])[-1:]:
                in_order = event.time + operand.latency > time + earlier.latency
                in_order |= machine.pipeline is HazardPolicy.INTERLOCKED
                _require(
                    in_order and event.time > time, f"`{event.text}` writes too soon after another write"
                )
            history.setdefault(register, []).append((event.time, tag, operand))
    written = {tag for writes in history.values() for _, tag, _ in writes}
    for event in events:
        for register, tag, operand in event.reads:
            seen = [write for write in history.get(register, []) if write[0] < event.time + operand.forwarded]
            if seen or tag in written:
                _require(seen and seen[-1][1] == tag, f"`{event.text}` reads the wrong value in {register}")
                time, _, source = seen[-1]
                _require(event.time - time >= delay(source, operand), f"`{event.text}` reads too early")


def check_loop(body: LoopBody, schedule: Schedule, colouring: Colouring, machine: Machine) -> None:
    ii, times = schedule.ii, schedule.times
    nexts = {carried.value: carried.next for carried in body.carried}
    defined = {temp for operation in body.operations for temp in operation.defines}

    def operands(node: int, names: Mapping[str, tuple[Temp, ...]], now: int) -> Iterator[_Held]:
        for name, temps in names.items():
            operand, first = body.operations[node].instruction.operand(name), None
            for lane, temp in enumerate(temps):
                iteration = now
                while temp in nexts:
                    temp, iteration = nexts[temp], iteration - 1
                register = colouring.of(temp, iteration)
                first = first or register
                in_row = register == Register(first.file, first.index + lane) and not first.index % len(temps)
                _require(in_row and register.file == temp.register_class, "a wide operand is out of line")
                # Earlier iterations than the first are not replayed, so their values go unchecked.
                if temp not in defined or iteration >= 0:
                    yield register, (temp, iteration if temp in defined else 0), operand

    events = []
    for iteration in range(schedule.stages + 2 * colouring.copies + len(nexts) + 1):
        for node, op in enumerate(body.operations):
            reads, writes = (
                list(operands(node, op.reads, iteration)),
                list(operands(node, op.writes, iteration)),
            )
            for register, _, operand in reads:
                tied = [place for place, _, other in writes if other is operand]
                _require(not tied or register in tied, "a tied operand has two registers")
            uses = op.instruction.reservations[schedule.choices[node]]
            events.append(_Event(times[node] + iteration * ii, op.instruction.text, uses, reads, writes))
    _replay(events, machine)
    homes = [colouring.of(temp, 0) for temp in body.invariants]
    _require(len(set(homes)) == len(homes), "two invariants share a register")
    issued = {operation.access: time for operation, time in zip(body.operations, times, strict=True)}
    for edge in body.memory:
        gap = issued[edge.sink] + edge.distance * ii - issued[edge.source]
        _require(gap >= edge.source.store, f"two accesses of `{edge.source.array.name}` are out of order")


_Held = tuple[Register, Hashable, Operand]


def check_stretch(stretch: Stretch, machine: Machine) -> None:
    latest: dict[Register, Hashable] = {}
    events = []
    for number, issue in enumerate((*stretch.earlier, *stretch.issues)):
        reads = [(r, latest.get(r, r), operand) for r, _, operand in issue.bound.reads if issue.time >= 0]
        writes: list[_Held] = [(r, (number, r), operand) for r, _, operand in issue.bound.writes]
        latest.update((register, tag) for register, tag, _ in writes)
        text = issue.bound.operation.instruction.text
        events.append(_Event(issue.time, text, issue.reservation, reads, writes))
        last = issue.time == stretch.length - 1 or issue.time < 0
        _require(last or not issue.bound.operation.instruction.branches, "a branch leaves too early")
    _replay(events, machine)
    finals = {r: tag for event in sorted(events, key=lambda event: event.time) for r, tag, _ in event.writes}
    _require(finals == latest, "two writes of a register are out of order")
    accesses = [(i.time, i.bound.step, a) for i in stretch.issues if (a := i.bound.operation.access)]
    for at, (time, step, access) in enumerate(accesses):
        for later, other, second in accesses[at + 1 :]:
            if (
                later < time + access.store
                and set(access.arrays) & set(second.arrays)
                and (access.store or second.store)
            ):
                known = step.order if step.order is other.order else None
                apart = other.iteration - step.iteration
                free = known is not None and known.get((access, second), apart + 1) > apart
                free = free and access is not second  # nothing says that a store never meets itself
                _require(free, f"two accesses of `{access.array.name}` are out of order")


def check_allocation(lines: Sequence[Line], start: Iterable[tuple[Location, Temp]]) -> None:
    first: Names = {}
    for place, temp in start:
        first[place] = first.get(place, frozenset()) | {temp}
    marks = {line.name: at for at, line in enumerate(lines) if isinstance(line, LabelDef) and line.target}
    known: dict[int, Names] = {}
    work = [(0, first)]
    while work:
        at, names = work.pop()
        for position in range(at, len(lines)):
            line = lines[position]
            if isinstance(line, LabelDef) and line.target:
                before = known.get(position)
                names = {
                    p: both for p, temps in names.items() if (both := temps & (before or names).get(p, set()))
                }
                if names == before:
                    break
                known[position] = dict(names)
            _interpret(line, names)
            label = _destination(line)
            if label in marks and isinstance(line, AllocatedInstr | LoopEnd):
                work.append((marks[label], _renamed(names, line.renames)))
            if isinstance(line, AllocatedInstr) and _never_falls_through(line):
                break


def _destination(line: Line) -> str | None:
    if isinstance(line, LoopEnd):
        return line.head
    return (
        line.step.label if isinstance(line, AllocatedInstr) and line.operation.instruction.branches else None
    )


def _never_falls_through(bound: AllocatedInstr) -> bool:
    effects = bound.operation.instruction.effects
    return bound.always or any(isinstance(effect, Halt) for effect in effects)


def _renamed(names: Names, renames: Renames) -> Names:
    stale = {new for new, _ in renames}
    return {p: (temps - stale) | {new for new, old in renames if old in temps} for p, temps in names.items()}


def _interpret(line: Line, names: Names) -> None:
    match line:
        case AllocatedInstr():
            _execute([line], names)
        case Move():
            moved = names.get(line.source, frozenset())
            for register in (register for bound in line.code for register, _, _ in bound.writes):
                names.pop(register, None)
            names[line.target] = moved
        case Rename():
            names.update(_renamed(names, line.renames))
        case Precoloured(kernel=kernel):
            for register, temp in line.inputs.items():
                _require(temp in names.get(register, ()), f"`{temp.name}` is not in {register} when needed")
            if kernel is None:
                names.update((register, frozenset([temp])) for register, temp in line.outputs.items())
            else:
                for _, row in groupby(kernel.issues, key=lambda issue: issue.time):
                    _execute([issue.bound for issue in row], names)


def _execute(bundle: Sequence[AllocatedInstr], names: Names) -> None:
    for bound in bundle:
        for register, temp, _ in bound.reads:
            text = bound.operation.instruction.text
            _require(temp in names.get(register, ()), f"`{text}` does not find its value in {register}")
    for bound in bundle:
        for register, temp, _ in bound.writes:
            if not bound.operation.is_constant:  # what an earlier iteration left under this name is stale
                names.update({place: temps - {temp} for place, temps in names.items() if temp in temps})
            names[register] = frozenset([temp])
