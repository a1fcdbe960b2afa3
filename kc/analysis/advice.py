"""Advice that has been tried: each change is compiled, and kept only if some loop then really runs faster.

Every change costs a compilation, so below `--effort high` only those are tried that a loop's bound points to.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

from attrs import evolve, frozen

from backend.options import Options, Progress, quiet
from backend.result import LoopReport
from isa.load import load_machine
from kc.analysis.loops import main_loops, rate
from kc.build import Build, build
from lang.diagnostics import Diagnostic
from lang.middle import ir
from lang.types import F32


@frozen
class Advice:
    """A change that was found to speed up the loop at a line of the source."""

    change: str
    line: int
    before: Fraction  # cycles an iteration
    after: Fraction


def advise(built: Build, progress: Progress = quiet) -> list[Advice]:
    """Return each change that speeds up some loop and slows down none."""
    advice = []
    machine = built.compilation.machine
    present = _rates(built)
    for change, options, overrides in _candidates(built):
        progress(f"trying {change}")
        with suppress(Diagnostic):  # the changed machine or flags may not suit this kernel
            changed = load_machine(machine.reference, overrides) if overrides else machine
            rates = _rates(build(built.kernel, changed, options))
            # Rates compare only while the same source loops are the innermost.
            if rates.keys() == present.keys() and all(rates[line] <= present[line] for line in rates):
                advice += [Advice(change, k, present[k], rates[k]) for k in rates if rates[k] < present[k]]
    return advice


def _rates(built: Build) -> dict[int, Fraction]:
    """Return the cycles an iteration of each loop, by its line."""
    return {result.loop.info.span.line: rate(result) for result in main_loops(built.compilation.generated)}


def _candidates(built: Build) -> Iterator[tuple[str, Options, dict[str, Any]]]:
    """Yield each change worth trying: its description, its options and its overrides of the ISA file."""
    options, machine = built.compilation.options, built.compilation.machine
    loops = main_loops(built.compilation.generated)
    if options.effort == "low":
        return
    recurrent = [result for result in loops if result.bounds.rec_mii > result.bounds.res_mii]
    if not options.fast_math and any(_carries_floats(built, result) for result in recurrent):
        yield "--fast-math, which lets f32 sums be reordered", evolve(options, fast_math=True), {}
    if not options.split and recurrent:
        yield "leaving out --no-split", evolve(options, split=True), {}
    if options.effort != "high" or not loops:
        return
    if options.unroll is not None:
        yield "--unroll auto", evolve(options, unroll=None), {}
    if not options.expand:
        yield "leaving out --no-expand", evolve(options, expand=True), {}
    options = evolve(options, effort="normal")
    binding_units: set[str] = set()
    for result in loops:
        bounds = result.bounds
        if bounds.demands and bounds.res_mii >= bounds.rec_mii:
            binding_units.update(bounds.demands[0].units)
    for unit in sorted(binding_units.intersection(machine.units)):
        more = machine.units[unit] + 1
        yield f"an ISA file with units.{unit} = {more}", options, {f"units.{unit}": more}
    if machine.grid and not all(result.optimal for result in loops):
        yield "an ISA file with grid.diagonal = true", options, {"grid.diagonal": True}


def _carries_floats(built: Build, result: LoopReport) -> bool:
    for loop in ir.loops(built.compilation.optimised.body):
        if loop.info.id == result.loop.info.id:
            return any(carried.value.type is F32 for carried in loop.carried)
    return False
