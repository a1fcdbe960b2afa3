"""Advice that has been tried: each idea is compiled, and kept only if some loop then really runs faster.

Every idea costs a compilation, so below `--effort high` only those are tried that a loop's bound points to.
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
    change: str
    line: int
    before: Fraction  # cycles an iteration
    after: Fraction


def advise(built: Build, progress: Progress = quiet) -> list[Advice]:
    advice = []
    machine, present = built.compilation.machine, _rates(built)
    for change, options, overrides in _ideas(built):
        progress(f"trying {change}")
        with suppress(Diagnostic):  # the changed machine or flags may not suit this kernel
            changed = load_machine(machine.reference, overrides) if overrides else machine
            rates = _rates(build(built.kernel, changed, options))
            # Rates compare only while the same source loops are the innermost.
            if rates.keys() == present.keys() and all(rates[line] <= present[line] for line in rates):
                advice += [Advice(change, k, present[k], rates[k]) for k in rates if rates[k] < present[k]]
    return advice


def _rates(built: Build) -> dict[int, Fraction]:
    return {result.loop.info.span.line: rate(result) for result in main_loops(built.compilation.generated)}


def _ideas(built: Build) -> Iterator[tuple[str, Options, dict[str, Any]]]:
    options, machine, loops = (
        built.compilation.options,
        built.compilation.machine,
        main_loops(built.compilation.generated),
    )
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
    binding = [
        r.bounds.demands[0] for r in loops if r.bounds.demands and r.bounds.res_mii >= r.bounds.rec_mii
    ]
    for unit in sorted({unit for demand in binding for unit in demand.units if unit in machine.units}):
        more = machine.units[unit] + 1
        yield f"an ISA file with units.{unit} = {more}", options, {f"units.{unit}": more}
    if machine.grid and not all(result.optimal for result in loops):
        yield "an ISA file with grid.diagonal = true", options, {"grid.diagonal": True}


def _carries_floats(built: Build, result: LoopReport) -> bool:
    for loop in ir.loops(built.compilation.optimised.body):
        if loop.info.id == result.loop.info.id:
            return any(carried.value.type is F32 for carried in loop.carried)
    return False
