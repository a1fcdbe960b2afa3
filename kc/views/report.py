"""The JSON report. Fields are only ever added; a change of meaning would raise `FORMAT`."""

from __future__ import annotations

from typing import Any

from attrs import asdict

from backend.driver import Compilation
from backend.result import LoopResult
from kc.measurement import Measurement
from kc.views.verdict import lower_bound, rate

FORMAT = 1


def report(compilation: Compilation, measurement: Measurement | None) -> dict[str, Any]:
    generated = compilation.generated
    program = generated.program
    declared = {array.name for array in compilation.code.arrays}
    return {
        "format": FORMAT,
        "kernel": program.signature.name,
        "target": compilation.machine.name,
        "code_size": len(program.bundles),
        "cores": program.cores,
        "arrays": {a.name: {"banks": list(a.banks)} for a in program.arrays if a.name in declared},
        "loops": [_loop(result) for result in generated.loops],
        "measured": asdict(measurement) if measurement else None,
        "notes": list(generated.notes),
    }


def _loop(result: LoopResult) -> dict[str, Any]:
    source, bounds = result.loop.source, result.bounds
    return {
        "line": source.span.line,
        "ii": result.ii,
        "mii": bounds.mii,
        "res_mii": bounds.res_mii,
        "rec_mii": bounds.rec_mii,
        "rec_mii_before_split": (result.unsplit[1] if result.unsplit else bounds).rec_mii,
        "lower_bound": lower_bound(result),
        "unroll": source.unrolled,
        "cycles_per_iteration": float(rate(result)),
        "stages": result.stages,
        "registers": result.registers,
        "optimal": result.optimal,
        "pipelined": result.pipelined,
        "remainder": source.remainder,
        "fallback": result.fallback,
        "notes": [*source.notes, *result.notes],
    }
