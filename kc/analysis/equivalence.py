"""Checks, by simulating both, that a pipelined program does what its original does, and no more slowly."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from attrs import evolve, frozen

from asm.program import Program
from asm.simulator import Simulator
from backend.result import GeneratedCode
from lang.diagnostics import Diagnostic
from lang.inputs import Case
from lang.outputs import difference
from lang.random_inputs import seeded_case
from lang.signature import Signature, Values
from lang.sizes import sizing_scalars
from lang.types import Number

MOST_SIZES = 24  # small sizes that are tried, however deep the pipeline


@frozen
class EquivalenceResult:
    """What was measured on the cases in which the two programs agreed."""

    cases: int
    scalars: dict[str, Number]  # of the case that ran longest, as are the cycles
    cycles_before: int
    cycles: int
    slower_cases: int = 0  # short runs, which pay for the new code's set-up and gain nothing from it


def check_expected(signature: Signature, case: Case, outputs: Values, whose: str = "the outputs") -> None:
    """Raise a diagnostic if the case states its outputs, and these differ from them."""
    if not case.expected:
        return
    if wrong := difference(signature, case.inputs, outputs, case.expected):
        raise Diagnostic(f"{whose} are not those that this case expects: {wrong}", case.span)


def describe_slowdown(cases: Callable[[], Sequence[Case]], before: Program, after: Program) -> str | None:
    """Return how much slower `after` is on the case that runs longest, or None if it is not."""
    old, new = Simulator(before), Simulator(after)
    inputs = [case.inputs for case in cases()]
    try:
        longest = max(inputs, key=lambda values: old.run(values).cycles)
        cycles_before, cycles = old.run(longest).cycles, new.run(longest).cycles
    except Diagnostic:
        return None  # `check_equivalence` will meet the same fault, and explain it
    if cycles <= cycles_before:
        return None
    reason = f"pipelined, the program takes {cycles:,} cycles instead of {cycles_before:,}"
    given = ", ".join(f"{name} = {value}" for name, value in longest.items() if not isinstance(value, list))
    return f"{reason}, with {given}" if given else reason


def random_cases(
    original: Simulator, generated: GeneratedCode, settings: Mapping[str, str], seed: int
) -> list[Case]:
    """Return a case of the usual size, and each small one that the original takes, to try every path."""
    signature = original.program.signature
    cases = [seeded_case(signature, settings, seed, original.run)]
    sizing = [p.name for p in sizing_scalars(signature) if p.name not in settings]
    if not sizing:
        return cases
    longest = max(result.stages + 2 * result.expansion for result in generated.loops)
    for size in range(min(longest + 1, MOST_SIZES)):
        with suppress(Diagnostic):
            small = {**settings, **dict.fromkeys(sizing, str(size))}
            cases.append(seeded_case(signature, small, seed + size + 1, original.run))
    return cases


def check_equivalence(original: Simulator, pipelined: Simulator, cases: Sequence[Case]) -> EquivalenceResult:
    """Simulate both programs on each case, and raise a diagnostic at the first difference."""
    program = original.program
    checks = []
    hint = "is each `.independent` directive true?" if program.independent else "this is a fault in kc"
    for case in cases:
        before = original.run(case.inputs)
        scalars = {name: value for name, value in case.inputs.items() if not isinstance(value, list)}
        check_expected(program.signature, case, before.outputs, "the original's outputs")
        try:
            after = pipelined.run(case.inputs)
            wrong = difference(program.signature, case.inputs, after.outputs, before.outputs)
        except Diagnostic as fault:
            wrong = fault.message
        if wrong:
            given = "".join(f", {name} = {value}" for name, value in scalars.items())
            raise Diagnostic(
                f"the pipelined code disagrees with the original{given}: {wrong}", case.span, hint
            )
        checks.append(EquivalenceResult(len(cases), scalars, before.cycles, after.cycles))
    slower = sum(check.cycles > check.cycles_before for check in checks)
    return evolve(max(checks, key=lambda check: check.cycles_before), slower_cases=slower)
