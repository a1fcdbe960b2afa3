"""Removes the empty bundles that only wait, on a machine whose interlock waits by itself."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from asm.program import Bundle
from isa.model import HazardPolicy, Label, Machine


def remove_nops(bundles: Sequence[Bundle], machine: Machine) -> tuple[Bundle, ...]:
    """Return the bundles without the empty ones, apart from those that a hardware loop needs."""
    if machine.pipeline is not HazardPolicy.INTERLOCKED:
        return tuple(bundles)
    targets = _named_labels(bundles)
    kept: list[Bundle] = []
    dropped = Bundle()  # gathers the labels and comments that pass on to the next bundle
    for bundle in bundles:
        bundle = evolve(
            bundle, labels=dropped.labels + bundle.labels, comments=dropped.comments + bundle.comments
        )
        dropped = Bundle()
        if bundle.operations or bundle.starts:
            kept.append(bundle)
        elif not bundle.ends:
            dropped = bundle
        elif kept and targets.isdisjoint(bundle.labels) and not _transfers_control(kept[-1]):
            # The only way here is from the bundle before, so that one can end the loop.
            kept[-1] = evolve(kept[-1], ends=kept[-1].ends + bundle.ends)
            dropped = bundle
        else:
            kept.append(bundle)
    if dropped.labels:
        kept.append(evolve(dropped, ends=()))
    return tuple(kept)


def _named_labels(bundles: Sequence[Bundle]) -> set[str]:
    names: set[str] = set()
    for bundle in bundles:
        for operation in bundle.operations:
            names.update(value.name for value in operation.values if isinstance(value, Label))
    return names


def _transfers_control(bundle: Bundle) -> bool:
    return any(op.instruction.branches or op.instruction.halts for op in bundle.operations)
