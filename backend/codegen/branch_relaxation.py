"""Sends each branch whose label is out of reach to a jump that reaches further.

The jump goes where no code falls into it, if there is such a place within reach. Otherwise it follows
the branch, behind a second jump that steps over it. The branch keeps its condition either way, so the
verifier checks it like any other. Each jump lengthens the code, so this is repeated until all is in reach.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import count

from attrs import evolve

from asm.program import Bundle, Operation
from asm.reach import FarLabel, bundle_bytes, check_reach, far_labels
from isa.meaning import Branch, Halt
from isa.model import Instruction, Label, LabelKind, Machine

MAX_ROUNDS = 4  # for each branch; past these, jumps that are themselves too short are pushing each other away


def relax_branches(bundles: Sequence[Bundle], machine: Machine) -> tuple[Bundle, ...]:
    """Return the code with every label in reach, or raise an error if the machine's jumps are too short."""
    code = list(bundles)
    jump = _longest_jump(machine)
    branches = sum(operation.instruction.branches for bundle in code for operation in bundle.operations)
    for _ in range(MAX_ROUNDS * branches):
        far = next(far_labels(machine, code, _labels(code)), None)
        if far is None or jump is None or not _can_be_redirected(far, jump):
            break
        _redirect(code, far, jump, machine)
    if len(code) <= machine.max_bundles:  # otherwise the driver asks for less code
        check_reach(machine, code, _labels(code))
    return tuple(code)


def _labels(code: Sequence[Bundle]) -> dict[str, int]:
    return {label: number for number, bundle in enumerate(code) for label in bundle.labels}


def _reach_of(jump: Instruction) -> float:
    (label,) = jump.operands
    assert isinstance(label.kind, LabelKind)
    return label.kind.reach.high if label.kind.reach else math.inf


def _longest_jump(machine: Machine) -> Instruction | None:
    jumps = []
    for instruction in machine.instructions:
        match instruction.effects:
            case (Branch(guard=None, leaves_loop=False),):
                jumps.append(instruction)
    return max(jumps, key=_reach_of, default=None)


def _can_be_redirected(far: FarLabel, jump: Instruction) -> bool:
    return far.operation.instruction.branches and abs(far.distance) <= _reach_of(jump)


def _redirect(code: list[Bundle], far: FarLabel, jump: Instruction, machine: Machine) -> None:
    """Make one branch reach its label, by changing the code in place."""
    bundle = code[far.bundle]

    def replace_branch(new: Operation) -> None:
        operations = tuple(new if each is far.operation else each for each in bundle.operations)
        code[far.bundle] = evolve(bundle, operations=operations)

    def jump_to(label: str, *labels: str) -> Bundle:
        operation = Operation(jump, (Label(label),), line=far.operation.line, source=far.operation.source)
        return Bundle((operation,), labels, section=bundle.section)

    taken = _labels(code)
    relay = next(name for n in count(1) if (name := f"{far.label.name}_via{n}") not in taken)
    values = tuple(Label(relay) if value == far.label else value for value in far.operation.values)
    replace_branch(evolve(far.operation, values=values))
    place = _unreached_place(code, far, machine)
    if place is not None:
        code.insert(place, jump_to(far.label.name, relay))
        return
    after, resume = far.bundle + 1, f"{relay}_past"
    code[after] = evolve(code[after], labels=(resume, *code[after].labels))
    code[after:after] = jump_to(resume), jump_to(far.label.name, relay)


def _unreached_place(code: Sequence[Bundle], far: FarLabel, machine: Machine) -> int | None:
    """Return the nearest position, outside hardware loops, that follows a jump or a halt."""
    size = bundle_bytes(machine, code)
    places = []
    depth = 0
    for number, bundle in enumerate(code, 1):
        depth += len(bundle.starts) - len(bundle.ends)
        leaves = any(isinstance(effect, Branch | Halt) and not effect.guard for effect in bundle.effects)
        # Half the reach leaves room for the jumps that later rounds put in between.
        if leaves and not depth and far.reach.holds(2 * (number - far.bundle) * size):
            places.append(number)
    return min(places, key=lambda place: abs(place - far.bundle), default=None)
