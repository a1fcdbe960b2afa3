"""Removes the empty bundles that wait for a vector unit, where the hardware would wait by itself."""

from __future__ import annotations

from attrs import evolve

from asm.program import Bundle, Program
from isa.model import Pipeline


def without_waiting(program: Program) -> Program:
    if program.machine.pipeline is not Pipeline.INTERLOCKED:
        return program
    kept: list[Bundle] = []
    dropped = Bundle()  # gathers the labels and comments that pass on to the next bundle
    for bundle in program.bundles:
        bundle = evolve(
            bundle, labels=dropped.labels + bundle.labels, comments=dropped.comments + bundle.comments
        )
        needed = bundle.operations or bundle.starts or bundle.ends
        kept += [bundle] if needed else []
        dropped = Bundle() if needed else bundle
    return evolve(program, bundles=tuple(kept))
