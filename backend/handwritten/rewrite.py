"""Replaces each innermost hardware loop of a program by a prolog, a kernel and an epilog.

The code around a loop stays as its author wrote it. The new code starts once earlier results have landed,
touches no register that is needed later but those that the loop wrote, and leaves nothing under way.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from asm.flow import Loop, flow_of
from asm.program import Bundle, Operation, Program, bind
from backend.code import Temp
from backend.handwritten.lift import lift
from backend.handwritten.liveness import live_after, reads, targets, writes
from backend.options import Options
from backend.result import Generated, LoopResult
from backend.select import Toolbox
from backend.vliw.lone import pipeline_loop
from isa.meaning import Literal, Ref, SetCount, SkipLoop
from isa.model import Label, Pipeline, Register
from lang.diagnostics import Diagnostic, Span


def pipeline_program(program: Program, options: Options) -> Generated:
    """A loop that cannot be pipelined is left, with a note. If none can be, the first reason is raised."""
    machine, flow = program.machine, flow_of(program)
    if machine.grid or machine.pipeline is Pipeline.EXPOSED:
        what = "is a mesh" if machine.grid else "lets instructions read stale registers"
        raise Diagnostic(f"only sequential VLIW code can be pipelined, and `{machine.name}` {what}")
    loops = dict.fromkeys(around[-1] for around in flow.around if around)
    innermost = [
        loop for loop in loops if all(flow.around[k][-1] == loop for k in range(loop.first, loop.last + 1))
    ]
    results: list[LoopResult] = []
    refusals: list[tuple[Span, Diagnostic]] = []
    for loop in reversed(innermost):  # from the end, so that the positions of the others hold
        span = program.bundles[loop.first].span
        assert span
        try:
            program, result = _replaced(program, loop, options, span)
            results.insert(0, result)
        except Diagnostic as refusal:
            refusals.insert(0, (span, refusal))
    if not results:
        marks = (
            mark.replace("{level}", "0") for mark in (machine.loops.start or "a label", machine.loops.end)
        )
        hint = "put the body between `{}` and `{}`".format(*marks)
        raise refusals[0][1] if refusals else Diagnostic("there is no hardware loop to pipeline", hint=hint)
    notes = tuple(f"the loop at line {span.line} is left as it was: {why.message}" for span, why in refusals)
    return Generated(program, tuple(results), notes=notes)


def _replaced(program: Program, loop: Loop, options: Options, span: Span) -> tuple[Program, LoopResult]:
    bundles = program.bundles
    body, live = bundles[loop.first : loop.last + 1], live_after(program, loop)
    before, count = _set_up(program, loop, span)
    lifted = lift(program, body, count, live, span)
    keep = sorted(live - writes(*(operation for bundle in body for operation in bundle.operations)))
    new, result = pipeline_loop(lifted.loop, program.machine, options, lifted.homes, keep, loop.level)
    *new, ending = _relabelled(new, {label for bundle in bundles for label in bundle.labels})
    new = [*[Bundle()] * _under_way(before), *new]
    after, outer_ends = list(bundles[loop.last + 1 :]), body[-1].ends[1:]
    if outer_ends or not after or after[0].starts:
        after.insert(0, evolve(ending, ends=outer_ends))
    else:
        after[0] = evolve(after[0], labels=(*ending.labels, *after[0].labels))
    return evolve(program, bundles=(*before, *new, *after)), result


def _set_up(program: Program, loop: Loop, span: Span) -> tuple[list[Bundle], Register | int]:
    """The bundles before the loop, and what holds the trip count after them."""
    position, setter, effect = _count_setter(program, loop, span)
    before = list(program.bundles[: loop.first])
    between = [operation for bundle in before[position:] for operation in bundle.operations]
    count = setter[effect.count.name] if isinstance(effect.count, Ref) else effect.count
    count = int(count.value) if isinstance(count, Literal) else count
    if effect.guard or not isinstance(count, Register | int):
        raise Diagnostic("the trip count must be a plain register or number, with no condition", setter.span)
    bundle = before[position]
    if not any(isinstance(e, SkipLoop) for operation in between for e in operation.instruction.effects):
        bundle = evolve(bundle, operations=tuple(op for op in bundle.operations if op is not setter))
    before[position] = bundle
    if isinstance(count, Register) and count in writes(*between):
        copy, count = _saved(program, count, setter)
        before[position : position + 1] = [
            Bundle((copy,), bundle.labels, bundle.starts),
            *[Bundle()] * (copy.instruction.latency - 1),
            evolve(bundle, labels=(), starts=()),
        ]
    return before, count


def _count_setter(program: Program, loop: Loop, span: Span) -> tuple[int, Operation, SetCount]:
    """The instruction that arms the loop, which must be on the only way into it."""
    bundles = program.bundles
    joins = {label for bundle in bundles for label in targets(bundle)}
    for bundle in bundles[loop.first + 1 : loop.last + 1]:
        if joins.intersection(bundle.labels):
            raise Diagnostic("a loop that is branched into cannot be pipelined", bundle.span)
    for position in reversed(range(loop.first)):
        following = bundles[position + 1]
        nested = len(following.starts) > (position + 1 == loop.first)
        if nested or bundles[position].ends or joins.intersection(following.labels):
            break
        for operation in bundles[position].operations:
            for effect in operation.instruction.effects:
                if isinstance(effect, SetCount) and effect.level == loop.level:
                    return position, operation, effect
    hint = "set it just before the loop, with no branch target or other loop between"
    raise Diagnostic("cannot tell this loop's trip count", span, hint)


def _saved(program: Program, count: Register, setter: Operation) -> tuple[Operation, Register]:
    """A copy of the count to a register that the program never names."""
    machine = program.machine
    everything = [operation for bundle in program.bundles for operation in bundle.operations]
    taken = {
        *reads(*everything),
        *writes(*everything),
        *machine.convention.preserved,
        machine.convention.stack,
    }
    file = machine.registers[count.file]
    spare = [Register(file.name, k) for k in range(file.count) if k not in file.reserved]
    spare = [register for register in spare if register not in taken and register != program.result]
    (move, *more), _ = Toolbox(machine).move(Temp(count.file), count.file)
    if more or not spare:
        message = (
            f"`{machine.spell(count)}` changes before the loop starts, and no register is free for the count"
        )
        raise Diagnostic(message, setter.span)
    values = {**move.immediates, **dict.fromkeys(move.reads, count), **dict.fromkeys(move.writes, spare[-1])}
    return Operation(move.instruction, bind(move.instruction, values), note="the trip count"), spare[-1]


def _under_way(bundles: Sequence[Bundle]) -> int:
    """The cycles after these bundles until every result has landed and every unit is free."""
    waits = [0]
    for elapsed, bundle in enumerate(reversed(bundles), 1):
        for instruction in (operation.instruction for operation in bundle.operations):
            waits += (operand.latency - elapsed for operand in instruction.operands if operand.written)
            waits += (use.cycle + 1 - elapsed for uses in instruction.reservations for use in uses)
    return max(waits)


def _relabelled(bundles: Sequence[Bundle], taken: set[str]) -> list[Bundle]:
    own = [label for bundle in bundles for label in bundle.labels]
    suffix = next(
        "_" * k for k in range(len(taken) + 1) if taken.isdisjoint(label + "_" * k for label in own)
    )

    def renamed(operation: Operation) -> Operation:
        values = (Label(v.name + suffix) if isinstance(v, Label) else v for v in operation.values)
        return evolve(operation, values=tuple(values))

    return [
        evolve(
            b,
            labels=tuple(label + suffix for label in b.labels),
            operations=tuple(map(renamed, b.operations)),
        )
        for b in bundles
    ]
