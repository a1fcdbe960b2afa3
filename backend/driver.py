"""The compiler, as the list of its passes.

checked kernel -> IR -> optimised IR -> one share for each core -> tuned IR -> selected code -> program
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from attrs import evolve, frozen

from backend.code import Code
from backend.options import Options, Progress, quiet
from backend.result import Backend, Generated, TooLarge
from backend.select import Toolbox, check_floats, select
from backend.timing import with_formulas
from backend.tune import tune
from isa.model import Machine
from lang import typed
from lang.diagnostics import Diagnostic, Note
from lang.middle import ir
from lang.middle.lower import lower
from lang.middle.optimise import optimise
from lang.middle.wellformed import check_kernel

RETRIES = 2  # with less room for the loops, before giving up on unrolling


@frozen(eq=False)
class Compilation:
    machine: Machine
    options: Options
    lowered: ir.Kernel
    optimised: ir.Kernel
    code: Code
    generated: Generated


def compile_kernel(
    checked: typed.Kernel, machine: Machine, options: Options, progress: Progress = quiet
) -> Compilation:
    lowered = _lowered(checked, machine, options)
    check_floats(lowered, machine)
    if options.objective == "time":
        return _fitted(lowered, machine, options, progress)
    from backend.economy import candidates, thriftiest

    fastest, *others = candidates(options)
    tried = [_fitted(lowered, machine, fastest, progress)]
    for candidate in others:
        with suppress(Diagnostic):  # one that does not fit the machine leaves the choice to those that do
            tried.append(_fitted(lowered, machine, candidate, progress))
    if machine.grid:  # the tuner's estimates leave routing out, so the fastest code is also mapped for energy
        with suppress(TooLarge, Diagnostic):
            remapped = _backend(machine, options, progress).generate(tried[0].code)
            tried.append(evolve(tried[0], generated=with_formulas(remapped)))
    return evolve(tried[thriftiest([each.generated.program for each in tried])], options=options)


def _fitted(lowered: ir.Kernel, machine: Machine, options: Options, progress: Progress) -> Compilation:
    """Where the program overflows the instruction memory, tries again for a smaller and slower one."""
    sizes = []
    for attempt in _attempts(lowered, machine, options):
        try:
            return evolve(_compile(attempt, machine, progress), options=options, lowered=lowered)
        except TooLarge as problem:
            sizes.append(problem.size)
    limit = Note(f"`{machine.name}` holds {machine.max_bundles}", machine.rules.get("core.max_bundles"))
    raise Diagnostic(f"this kernel needs {min(sizes)} instructions at the least", lowered.span, notes=[limit])


def _lowered(checked: typed.Kernel, machine: Machine, options: Options) -> ir.Kernel:
    if not machine.scratchpads:
        return lower(checked)
    from backend.vector import lower_natively

    return lower_natively(checked, machine, options)


@frozen
class _Attempt:
    kernel: ir.Kernel
    options: Options
    room: int  # bundles that the loops may take
    notes: tuple[str, ...] = ()
    compact: bool = False  # even the operations that the machine lacks may become loops


def _compile(attempt: _Attempt, machine: Machine, progress: Progress) -> Compilation:
    kernel = optimise(attempt.kernel)
    kernel, options, notes = _shared_out(kernel, machine, attempt.options)
    backend = _backend(machine, options, progress)
    kernel = tune(kernel, machine, options, partial(select, machine=machine), backend, progress, attempt.room)
    code = select(check_kernel(kernel), machine, attempt.compact)
    generated = with_formulas(backend.generate(code))
    generated = evolve(generated, notes=(*attempt.notes, *notes, *generated.notes))
    return Compilation(machine, options, attempt.kernel, kernel, code, generated)


def _attempts(kernel: ir.Kernel, machine: Machine, options: Options) -> Iterator[_Attempt]:
    """From the fastest code to the smallest."""
    room = machine.max_bundles
    yield _Attempt(kernel, options, room)
    reason = f"to fit the {room} instructions that the machine holds"
    for retry in range(1, RETRIES + 1) if options.unroll is None else ():
        yield _Attempt(kernel, options, room >> retry, (f"unrolled less, {reason}",))
    rolled = evolve(kernel, body=_without_unrolling(kernel.body))
    options = evolve(options, unroll=1)
    yield _Attempt(rolled, options, 0, (f"not unrolled at all, {reason}",))
    sequential, note = evolve(options, pipeline=False), f"neither unrolled nor pipelined, {reason}"
    if options.pipeline:
        yield _Attempt(rolled, sequential, 0, (note,))
    yield _Attempt(
        rolled, sequential, 0, (note, "missing operations are done in the least code"), compact=True
    )


def _without_unrolling(body: ir.Body) -> ir.Body:
    return tuple(
        evolve(node, info=evolve(node.info, requested_unroll=None), body=_without_unrolling(node.body))
        if isinstance(node, ir.Loop)
        else node
        for node in body
    )


def _shared_out(
    kernel: ir.Kernel, machine: Machine, options: Options
) -> tuple[ir.Kernel, Options, tuple[str, ...]]:
    """The kernel as each core runs it, and the options with the number of cores that really have work."""
    if options.cores == 1:
        return kernel, options, ()
    if options.cores > machine.cores:
        raise Diagnostic(f"--cores is {options.cores}, but `{machine.name}` has only {machine.cores}")
    from lang.middle.cores.spread import spread

    kernel, notes = spread(kernel, options.cores, options.fast_math)
    return kernel, options if kernel.core else evolve(options, cores=1), notes


def _backend(machine: Machine, options: Options, progress: Progress) -> Backend:
    if machine.grid:
        from backend.mesh.backend import MeshBackend

        return MeshBackend(machine, Toolbox(machine), options, progress)
    from backend.vliw.backend import VliwBackend

    return VliwBackend(machine, Toolbox(machine), options, progress)
