"""Hardware loops whose set-up names their end, and the limits that a machine puts on a loop's body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import evolve

from asm.flow import ControlFlow, HardwareLoop, targets
from asm.program import Bundle, Operation, Program
from asm.wording import counted
from isa.meaning import SetCount
from isa.model import HardwareLoops, Machine
from lang.diagnostics import Diagnostic, Note


def mark_named_loops(bundles: Sequence[Bundle], machine: Machine) -> list[Bundle]:
    """Return parsed code with the marks of each loop that a set-up gives by its end."""
    labels = {label: number for number, bundle in enumerate(bundles) for label in bundle.labels}
    flow = ControlFlow(labels, ())
    loops = dict.fromkeys(loop for loop, _ in _named_loops(bundles, flow, machine))
    marked = list(bundles)
    for loop in sorted(loops, key=lambda loop: (loop.first - loop.last, -loop.level)):  # the outer first
        if not machine.loops.start:
            marked[loop.first] = evolve(marked[loop.first], starts=(*marked[loop.first].starts, loop.level))
        marked[loop.last] = evolve(marked[loop.last], ends=(loop.level, *marked[loop.last].ends))
    return marked


def missing_bundles(body: Sequence[Bundle], rules: HardwareLoops) -> int:
    """Return how many more bundles a loop needs at its end. Only its inner loops' ends are marked yet."""
    since_inner = next((count for count, bundle in enumerate(reversed(body)) if bundle.ends), rules.end_gap)
    return max(0, rules.min_body - len(body), rules.end_gap - since_inner)


def check_loop_rules(program: Program, flow: ControlFlow) -> None:
    """Raise an error at the first hardware loop that the machine could not run."""
    machine, bundles, rules = program.machine, program.bundles, program.machine.loops
    for loop, operation in _named_loops(bundles, flow, machine):
        if loop not in flow.around[loop.last]:
            raise Diagnostic(f"no loop of level {loop.level} lies where this says", operation.span)

    def broken(key: str, number: int, message: str) -> Diagnostic:
        return Diagnostic(
            message, bundles[number].span, notes=[Note("the rule", machine.rules[f"loops.{key}"])]
        )

    for number, (bundle, around) in enumerate(zip(bundles, flow.around, strict=True)):
        for depth, loop in enumerate(around):
            length = loop.last + 1 - loop.first
            if loop.first == number and length < rules.min_body:
                message = f"this loop has {counted(length, 'bundle')}, and needs at least {rules.min_body}"
                raise broken("min_body", number, message)
            if loop.last == number and depth and around[depth - 1].last - number < rules.end_gap:
                message = (
                    f"the outer loop must go on for {counted(rules.end_gap, 'bundle')} after this one ends"
                )
                raise broken("end_gap", number, message)
        if not rules.branches_inside:
            for label in targets(bundle):
                target = flow.labels[label]
                if around:
                    raise broken("branches_inside", number, "a hardware loop cannot hold a branch")
                if any(loop.first != target for loop in flow.around[target]):
                    raise broken("branches_inside", number, "this branches into a hardware loop")


def _named_loops(
    bundles: Sequence[Bundle], flow: ControlFlow, machine: Machine
) -> Iterator[tuple[HardwareLoop, Operation]]:
    """Yield each loop whose end a set-up names, with that set-up."""
    for number, bundle in enumerate(bundles):
        for operation in bundle.operations:
            for setup in operation.instruction.effects:
                if not (isinstance(setup, SetCount) and setup.end):
                    continue
                last = flow.target(operation, setup.end) - (0 if machine.loops.end_inclusive else 1)
                if setup.label or setup.starts_next:
                    first = flow.target(operation, setup.label) if setup.label else number + 1
                else:  # the nearest mark before the end
                    marks = (at for at in range(last, -1, -1) if setup.level in bundles[at].starts)
                    first = next(marks, last + 1)
                if last < first:
                    raise Diagnostic("this loop ends before it starts", operation.span)
                yield HardwareLoop(setup.level, first, last), operation
