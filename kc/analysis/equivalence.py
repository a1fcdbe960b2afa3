"""Checks, by simulating both, that a pipelined program does what its original does, and no more slowly."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from attrs import evolve, frozen

from asm.program import Program
from asm.simulator import Simulator
from backend.result import GeneratedCode
from lang.arithmetic import Number
from lang.diagnostics import Diagnostic
from lang.inputs import Case
from lang.outputs import difference
from lang.random_inputs import seeded_case

MOST_SIZES = 24


@frozen
class Check:
    cases: int
    scalars: dict[str, Number]  # of the case that ran longest, as are the cycles
    cycles_before: int
    cycles: int
    slower_cases: int = 0  # short runs, which pay for the new code's set-up and gain nothing from it


def slowdown(cases: Callable[[], Sequence[Case]], before: Program, after: Program) -> str | None:
    """Return how much slower `after` is on the case that runs longest, or None if it is not."""
    old, new, inputs = Simulator(before), Simulator(after), [case.inputs for case in cases()]
    try:
        longest = max(inputs, key=lambda values: old.run(values).cycles)
        cycles_before, cycles = old.run(longest).cycles, new.run(longest).cycles
    except Diagnostic:
        return None  # `compared` will meet the same fault, and explain it
    if cycles <= cycles_before:
        return None
    reason = f"pipelined, the program takes {cycles:,} cycles instead of {cycles_before:,}"
    given = ", ".join(f"{name} = {value}" for name, value in longest.items() if not isinstance(value, list))
    return f"{reason}, with {given}" if given else reason


def made_up_cases(
    original: Simulator, generated: GeneratedCode, settings: Mapping[str, str], seed: int
) -> list[Case]:
    """A case of the usual size, and each small size that the original takes, to try every way through."""
    signature = original.program.signature
    cases = [seeded_case(signature, settings, seed, original.run)]
    sizes = " ".join(size for parameter in signature.parameters for size in parameter.sizes)
    scalars = {parameter.name for parameter in signature.parameters if not parameter.sizes}
    sizing = sorted(scalars.intersection(re.findall(r"\w+", sizes)).difference(settings))
    longest = max(result.stages + 2 * result.expansion for result in generated.loops)
    for size in range(min(longest + 1, MOST_SIZES)) if sizing else ():
        with suppress(Diagnostic):
            small = {**settings, **dict.fromkeys(sizing, str(size))}
            cases.append(seeded_case(signature, small, seed + size + 1, original.run))
    return cases


def compared(original: Simulator, pipelined: Simulator, cases: Sequence[Case]) -> Check:
    program, checks = original.program, []
    hint = "is each `.independent` directive true?" if program.independent else "this is a fault in kc"
    for case in cases:
        want = original.run(case.inputs)
        scalars = {name: value for name, value in case.inputs.items() if not isinstance(value, list)}
        if case.expected and (
            wrong := difference(program.signature, case.inputs, want.outputs, case.expected)
        ):
            raise Diagnostic(
                f"the original's outputs are not those that this case expects: {wrong}", case.span
            )
        try:
            got = pipelined.run(case.inputs)
            wrong = difference(program.signature, case.inputs, got.outputs, want.outputs)
        except Diagnostic as fault:
            wrong = fault.message
        if wrong:
            given = "".join(f", {name} = {value}" for name, value in scalars.items())
            raise Diagnostic(
                f"the pipelined code disagrees with the original{given}: {wrong}", case.span, hint
            )
        checks.append(Check(len(cases), scalars, want.cycles, got.cycles))
    slower = sum(check.cycles > check.cycles_before for check in checks)
    return evolve(max(checks, key=lambda check: check.cycles_before), slower_cases=slower)
