"""Enumerates the ways to compile a kernel, and chooses among their results.

Four choices are made, each by trying its candidates in order:

- how large a vector's tiles are: the largest whose buffers fit the scratchpads;
- how much speed is given up for size: the least that lets the program fit the instruction memory;
- where the sizes are known, whether a short call is faster with its loops as written, by the simulator;
- under `--objective energy`, which of several programs to keep: the one that uses least in the simulator.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

from attrs import evolve

from backend import mir
from backend.driver import Compilation, DoesNotFit, Strategy, compile_once, lower_kernel, regenerate
from backend.interface import OutOfRegisters
from backend.options import Options, Progress, quiet
from isa.model import Machine
from lang import typed
from lang.diagnostics import Diagnostic, Note
from lang.middle import ir
from lang.middle.analysis.trip_counts import check_typical
from lang.sizes import sizing_scalars

TILE_FRACTIONS = (2, 4, 16, 64, 256)  # one tile takes a half of its scratchpad, or else a quarter, and so on
ROOM_FRACTIONS = (2, 4)  # of the instruction memory, that the loops get before unrolling is given up
NEAR_MISS = 1.25  # a program that overflows by no more is tuned again, with its room cut in proportion...
ROOM_MARGIN = 0.95  # ...and by this factor more
MANY_LOOPS = 16  # a kernel with this many is slow to tune...
BUNDLES_PER_LOOP = 8  # ...and with less room than this for each, it may well not fit at all
STAGE_LIMITS = (3, 2, 1)
HOPELESS_OVERFLOW = 4  # shallower pipelines do not shrink a program by this factor
ENERGY_SEEDS = {"low": 1, "normal": 3, "high": 12}  # by effort; each seed gives the mapper other routes


def compile_kernel(
    checked: typed.Kernel, machine: Machine, options: Options, progress: Progress = quiet
) -> Compilation:
    """Return the best program for the objective that fits the machine, or raise a `Diagnostic`."""
    if options.cores > machine.cores:
        raise Diagnostic(f"--cores is {options.cores}, but `{machine.name}` has only {machine.cores}")
    check_typical(checked.signature, options.typical)
    if options.align is not None and options.align < machine.alignment:
        checked = evolve(checked, signature=evolve(checked.signature, alignment=options.align))
    lowered = evolve(_lower_with_largest_tiles(checked, machine, options), typical=options.typical)
    if options.objective == "energy":
        result = _least_energy(lowered, machine, options, progress)
    else:
        result = _fastest_that_fits(lowered, machine, _fastest_to_smallest(machine, options), progress)

    if isinstance(result, DoesNotFit):
        limit = Note(f"`{machine.name}` holds {machine.max_bundles}", machine.rules.get("core.max_bundles"))
        message = f"this kernel needs {result.size} instructions at the least"
        raise Diagnostic(message, lowered.span, notes=[limit, *_call_that_overflows(result)])
    if _has_known_sizes(lowered) and _is_free_to_rewrite_for_speed(options):
        result = _fastest_when_typical(result, progress)
    return evolve(result, options=options)


def _lower_with_largest_tiles(checked: typed.Kernel, machine: Machine, options: Options) -> ir.Kernel:
    fractions = TILE_FRACTIONS if machine.scratchpads else ()
    for fraction in (*fractions, None):
        if kernel := lower_kernel(checked, machine, options, fraction):
            return kernel
    raise AssertionError("scalar loops need no scratchpad")


# Fitting the instruction memory


def _fastest_that_fits(
    lowered: ir.Kernel, machine: Machine, strategies: Iterable[Strategy], progress: Progress
) -> Compilation | DoesNotFit:
    """Return the first program that fits, or else the smallest of those that do not."""
    strategies = list(strategies)
    loops = len(ir.loops(lowered.body))
    if len(strategies) > 1 and loops >= MANY_LOOPS and loops * BUNDLES_PER_LOOP > machine.max_bundles:
        # The smallest program is quick to make, and may show that tuning would be in vain.
        smallest = compile_once(lowered, machine, strategies[-1], progress)
        if isinstance(smallest, DoesNotFit) and smallest.size > NEAR_MISS * machine.max_bundles:
            return smallest
    failures = []
    for strategy in strategies:
        result = _compile(lowered, machine, strategy, progress)
        if isinstance(result, DoesNotFit) and _has_just_missed(result, strategy):
            room = int(strategy.unroll_room * ROOM_MARGIN * machine.max_bundles / result.size)
            notes = (f"unrolled less, {_to_fit(machine)}",)
            result = _compile(lowered, machine, evolve(strategy, unroll_room=room, notes=notes), progress)
        if isinstance(result, DoesNotFit):
            result = _with_shallower_pipelines(result, strategy, progress)
        if isinstance(result, Compilation):
            return result
        failures.append(result)
    return _smallest(failures)


def _has_just_missed(failure: DoesNotFit, strategy: Strategy) -> bool:
    """Return whether the tuner had all the room, and a little less might do."""
    room = failure.oversized.machine.max_bundles
    is_tuned = strategy.options.rewrites and strategy.options.unroll is None
    return is_tuned and strategy.unroll_room == room and failure.size <= NEAR_MISS * room


def _to_fit(machine: Machine) -> str:
    return f"to fit the {machine.max_bundles} instructions that the machine holds"


def _compile(
    lowered: ir.Kernel, machine: Machine, strategy: Strategy, progress: Progress
) -> Compilation | DoesNotFit:
    """Compile by a strategy, but without lanes if they need more masks than the machine has."""
    try:
        return compile_once(lowered, machine, strategy, progress)
    except OutOfRegisters as shortage:
        notes = (*strategy.notes, f"not vectorised, because {shortage.message}")
        scalar = evolve(strategy, options=evolve(strategy.options, vectorise=False), notes=notes)
        return compile_once(lowered, machine, scalar, progress)


def _fastest_to_smallest(machine: Machine, options: Options) -> Iterator[Strategy]:
    room = machine.max_bundles
    reason = _to_fit(machine)
    yield Strategy(options, room)

    if options.unroll is None:
        for fraction in ROOM_FRACTIONS:
            yield Strategy(options, room // fraction, notes=(f"unrolled less, {reason}",))

    rolled = Strategy(evolve(options, unroll=1), unroll_room=0, obeys_unroll_requests=False)
    yield evolve(rolled, notes=(f"not unrolled at all, {reason}",))

    note = f"neither unrolled nor pipelined, {reason}"
    sequential = evolve(rolled, options=evolve(rolled.options, pipeline=False), notes=(note,))
    if options.pipeline:
        yield sequential
    yield evolve(sequential, compact=True, notes=(note, "missing operations are done in the least code"))


def _with_shallower_pipelines(
    failure: DoesNotFit, strategy: Strategy, progress: Progress
) -> Compilation | DoesNotFit:
    """Map the same code again in fewer stages, which shortens every prolog and epilog."""
    failures = [failure]
    compilation = failure.oversized
    if not _is_worth_cutting_stages(compilation, strategy.options):
        return failure
    for stages in STAGE_LIMITS:
        if failures[-1].size > HOPELESS_OVERFLOW * compilation.machine.max_bundles:
            break
        result = regenerate(compilation, evolve(strategy, max_stages=stages), progress)
        if isinstance(result, Compilation):
            return result
        failures.append(result)
    return _smallest(failures)


def _is_worth_cutting_stages(compilation: Compilation, options: Options) -> bool:
    loops = [loop.info for loop in mir.loops(compilation.code.body)]
    if not loops or not options.pipeline or not compilation.machine.grid:  # only the mapper takes a limit
        return False
    # Unrolling that the tuner chose is given up first, since that costs less speed.
    tuner_unrolled = any(loop.unrolled > 1 and loop.requested_unroll is None for loop in loops)
    return options.unroll is not None or not tuner_unrolled


def _call_that_overflows(failure: DoesNotFit) -> list[Note]:
    """Return a note on the first call of a helper that has code beyond the instruction memory, if any has."""
    compilation = failure.oversized
    for bundle in compilation.generated.program.bundles[compilation.machine.max_bundles :]:
        for operation in bundle.operations:
            if operation.source and operation.source.inlined_at:
                return [Note("the instruction memory runs out in this call", operation.source.inlined_at)]
    return []


def _smallest(failures: list[DoesNotFit]) -> DoesNotFit:
    return min(failures, key=lambda failure: failure.size)


# Short typical calls


def _has_known_sizes(kernel: ir.Kernel) -> bool:
    """Return whether the typical values, or the lack of any scalars, settle how large a call is."""
    if not kernel.typical:
        return not kernel.scalars
    return all(parameter.name in dict(kernel.typical) for parameter in sizing_scalars(kernel.signature))


def _is_free_to_rewrite_for_speed(options: Options) -> bool:
    is_for_speed = options.objective == "time" and options.optimize == "speed"
    return is_for_speed and options.pipeline and options.unroll is None and options.effort != "low"


def _fastest_when_typical(tuned: Compilation, progress: Progress) -> Compilation:
    """Return the tuned program, unless a plainer one is faster. Estimates are too coarse for a short call."""
    from backend.typical_call import is_surely_long, typical_cycles

    if is_surely_long(tuned.lowered):
        return tuned
    options, machine = tuned.strategy.options, tuned.machine
    best, least = tuned, typical_cycles(tuned.generated.program, options.typical)
    if least == math.inf:
        return tuned
    for plainer, words in (
        (evolve(options, unroll=1), "unrolled"),
        (evolve(options, pipeline=False), "pipelined"),
    ):
        progress(f"trying the loops not {words}")
        strategy = Strategy(
            plainer, machine.max_bundles, notes=(f"not {words}, since a call is then faster",)
        )
        with suppress(Diagnostic):  # code that this machine cannot run leaves the choice to the others
            rival = _fastest_that_fits(tuned.lowered, machine, [strategy], progress)
            if isinstance(rival, Compilation):
                cycles = typical_cycles(rival.generated.program, options.typical, int(least))
                if cycles < least:
                    best, least = rival, cycles
    return best


# Saving energy


def _least_energy(
    lowered: ir.Kernel, machine: Machine, options: Options, progress: Progress
) -> Compilation | DoesNotFit:
    from backend.energy_search import least_energy

    for_time = _fastest_to_smallest(machine, evolve(options, objective="time"))
    fastest = _fastest_that_fits(lowered, machine, for_time, progress)
    if isinstance(fastest, DoesNotFit):
        return fastest

    results: list[Compilation | DoesNotFit] = [fastest]
    for candidate in _energy_options(options):
        # What was too large when compiled for time is not worth the longer search for energy.
        strategies = [
            s for s in _fastest_to_smallest(machine, candidate) if _is_as_small(s, fastest.strategy)
        ]
        with suppress(Diagnostic):  # code that this machine cannot run leaves the choice to the others
            results.append(_fastest_that_fits(lowered, machine, strategies, progress))
    if machine.grid:
        # The tuner's estimates leave routing out, so the fastest code is also mapped for energy.
        with suppress(Diagnostic):
            results.append(regenerate(fastest, Strategy(options, machine.max_bundles), progress))

    fitting = [result for result in results if isinstance(result, Compilation)]
    if (best := least_energy([each.generated.program for each in fitting])) is not None:
        return fitting[best]
    # Nothing could be measured, so the compiler's own estimates decide.
    return next((each for each in fitting if each is not fastest), fastest)


def _is_as_small(strategy: Strategy, other: Strategy) -> bool:
    """Return whether a strategy gives up at least as much for size as another does."""
    if strategy.options.pipeline and not other.options.pipeline:
        return False
    return strategy.unroll_room <= other.unroll_room and (strategy.compact or not other.compact)


def _energy_options(options: Options) -> Iterator[Options]:
    """Yield the options that are thriftiest by the compiler's own estimates, and then variations of them."""
    for offset in range(ENERGY_SEEDS[options.effort]):
        yield evolve(options, seed=options.seed + offset)
    if options.unroll is None:
        yield evolve(options, unroll=1)
