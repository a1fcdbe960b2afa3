"""Replaces each innermost hardware loop of a program by a prolog, a kernel and an epilog.

The code around a loop stays as its author wrote it. The new code starts once earlier results have landed,
touches no register that is needed later but those that the loop wrote, and leaves nothing under way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from attrs import evolve

from asm.flow import HardwareLoop, control_flow, targets
from asm.program import Bundle, Operation, Program
from backend.cycles.loop_timing import with_formulas
from backend.handwritten.baseline import Baseline, baseline_of
from backend.handwritten.hazards import cycles_to_drain
from backend.handwritten.lift import lift
from backend.handwritten.liveness import live_after, operations_in, registers_written
from backend.handwritten.pipeline_loop import pipeline_loop
from backend.handwritten.spare_registers import SpareRegisters
from backend.options import Options
from backend.result import GeneratedCode, LoopReport
from isa.meaning import Literal, Ref, SetCount, SkipLoop
from isa.model import HazardPolicy, Label, Register
from lang.diagnostics import Diagnostic, Span

# Given a program before and after one loop is replaced, says why the new one is slower, if it is.
SlowdownCheck = Callable[[Program, Program], str | None]


def pipeline_program(
    program: Program, options: Options, check_slowdown: SlowdownCheck | None = None
) -> GeneratedCode:
    """Return the program with its loops pipelined, except where that would slow it down.

    A loop that cannot be pipelined is left, with a note. If none can be, the first reason is raised.
    """
    machine, flow = program.machine, control_flow(program)
    if machine.grid or machine.pipeline is HazardPolicy.EXPOSED:
        what = "is a mesh" if machine.grid else "lets instructions read stale registers"
        raise Diagnostic(f"only sequential VLIW code can be pipelined, and `{machine.name}` {what}")
    loops = dict.fromkeys(around[-1] for around in flow.around if around)
    innermost = [
        loop for loop in loops if all(flow.around[k][-1] == loop for k in range(loop.first, loop.last + 1))
    ]
    results: list[LoopReport] = []
    refusals: list[tuple[Span, Diagnostic]] = []
    for loop in reversed(innermost):  # from the end, so that the positions of the others hold
        span = program.bundles[loop.first].span
        assert span
        try:
            candidate, result, baseline = _replace_loop(program, loop, options, span)
        except Diagnostic as refusal:
            refusals.insert(0, (span, refusal))
            continue
        loss = None
        if result.ii > baseline.ii:
            loss = f"it takes {baseline.ii} cycles an iteration, and the best II found is {result.ii}"
        elif check_slowdown:
            loss = check_slowdown(program, candidate)
        if loss:
            refusals.insert(0, (span, Diagnostic(loss, span)))
            results.insert(0, baseline.report_original(result))
        else:
            program = candidate
            results.insert(0, result)
    if not results:
        raise refusals[0][1] if refusals else _explain_no_loop(program)
    notes = tuple(f"the loop at line {span.line} is left as it was: {why.message}" for span, why in refusals)
    return with_formulas(GeneratedCode(program, tuple(results), notes=notes))


def _explain_no_loop(program: Program) -> Diagnostic:
    """Return the error for a program with no hardware loop. It points at a backward branch, if any."""
    loops, labels = program.machine.loops, control_flow(program).labels
    start, end = (mark.replace("{level}", "0") for mark in (loops.start or "a label", loops.end))
    span = None
    for position, bundle in enumerate(program.bundles):
        if any(labels[label] <= position for label in targets(bundle)):
            span = bundle.span
            break
    hint = f"put the body between `{start}` and `{end}`"
    return Diagnostic("there is no hardware loop to pipeline", span, hint)


def _replace_loop(
    program: Program, loop: HardwareLoop, options: Options, span: Span
) -> tuple[Program, LoopReport, Baseline]:
    """Return the program with one loop pipelined, that loop's report, and how the original ran."""
    bundles, spares = program.bundles, SpareRegisters(program, span)
    before, count = _detach_count(program, loop, spares, span)
    body, live = bundles[loop.first : loop.last + 1], live_after(program, loop)
    baseline = baseline_of(body, lift(program, body, count, live, span).loop, program.machine)
    parts = spares.move_flags_to_registers(body, live)
    lifted = lift(program, parts.body, count, parts.live, span)
    keep = sorted(parts.live - registers_written(program.machine, operations_in(parts.body)))
    new, result = pipeline_loop(lifted.loop, program.machine, options, lifted.homes, keep, loop.level)
    suffix = _label_suffix(new, {label for bundle in bundles for label in bundle.labels})
    *code, ending = (_add_label_suffix(bundle, suffix) for bundle in new)
    result = evolve(result, label=f"{result.label}{suffix}")
    if program.machine.pipeline is not HazardPolicy.INTERLOCKED:
        before += [Bundle()] * cycles_to_drain(before)
    elif not (before[-1].operations or before[-1].labels or before[-1].starts or before[-1].ends):
        before.pop()  # it only set the count, which the new code does
    before += parts.before
    outer_ends = bundles[loop.last].ends[1:]
    after = list(parts.after)
    if outer_ends:
        after.append(Bundle(ends=outer_ends))
    after += bundles[loop.last + 1 :]
    if after and not after[0].starts:
        following = after.pop(0)
        ending = evolve(following, labels=(*ending.labels, *following.labels))
    result = baseline.correct_bounds(result, has_flag_copies=len(parts.body) > len(body))
    return evolve(program, bundles=(*before, *code, ending, *after)), result, baseline


def _detach_count(
    program: Program, loop: HardwareLoop, spares: SpareRegisters, span: Span
) -> tuple[list[Bundle], Register | int]:
    """Return the bundles before the loop, less the instruction that arms it, and what holds the count."""
    position, setter, effect = _count_setter(program, loop, span)
    before = list(program.bundles[: loop.first])
    between = operations_in(before[position:])
    count = setter[effect.count.name] if isinstance(effect.count, Ref) else effect.count
    count = int(count.value) if isinstance(count, Literal) else count
    if effect.guard or not isinstance(count, Register | int):
        raise Diagnostic("the trip count must be a plain register or number, with no condition", setter.span)
    bundle = before[position]
    if not any(isinstance(e, SkipLoop) for operation in between for e in operation.instruction.effects):
        bundle = evolve(bundle, operations=tuple(op for op in bundle.operations if op is not setter))
    before[position] = bundle
    if isinstance(count, Register) and count in registers_written(program.machine, between):
        spare = spares.take(count)
        first, *rest = spares.copy(count, spare)
        first = evolve(first, labels=bundle.labels, starts=bundle.starts)
        before[position : position + 1] = [first, *rest, evolve(bundle, labels=(), starts=())]
        count = spare
    return before, count


def _count_setter(program: Program, loop: HardwareLoop, span: Span) -> tuple[int, Operation, SetCount]:
    """Return the instruction that arms the loop, which must be on the only way into it."""
    bundles = program.bundles
    joins = {label for bundle in bundles for label in targets(bundle)}
    for bundle in bundles[loop.first + 1 : loop.last + 1]:
        if joins.intersection(bundle.labels):
            raise Diagnostic("a loop that is branched into cannot be pipelined", bundle.span)
    for position in reversed(range(loop.first)):
        following = bundles[position + 1]
        own_starts = 1 if position + 1 == loop.first else 0
        nested = len(following.starts) > own_starts
        if nested or bundles[position].ends or joins.intersection(following.labels):
            break
        for operation in bundles[position].operations:
            for effect in operation.instruction.effects:
                if isinstance(effect, SetCount) and effect.level == loop.level:
                    return position, operation, effect
    hint = "set it just before the loop, with no branch target or other loop between"
    raise Diagnostic("cannot tell this loop's trip count", span, hint)


def _label_suffix(bundles: Sequence[Bundle], taken: set[str]) -> str:
    """Return the underscores that keep these bundles' labels apart from those that are taken."""
    own = [label for bundle in bundles for label in bundle.labels]
    suffix = ""
    while not taken.isdisjoint(label + suffix for label in own):
        suffix += "_"
    return suffix


def _add_label_suffix(bundle: Bundle, suffix: str) -> Bundle:
    def renamed(operation: Operation) -> Operation:
        values = (Label(v.name + suffix) if isinstance(v, Label) else v for v in operation.values)
        return evolve(operation, values=tuple(values))

    labels = tuple(label + suffix for label in bundle.labels)
    return evolve(bundle, labels=labels, operations=tuple(map(renamed, bundle.operations)))
