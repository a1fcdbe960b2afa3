"""Where one run of a program spent its cycles, bundle by bundle."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from attrs import field, frozen


class OperationAt(NamedTuple):
    """An operation, by its bundle's address and its place in that bundle."""

    bundle: int
    position: int


@frozen
class Counters:
    """Each tuple has an entry for every bundle.

    `issues` and `stalls` together add up to the run's cycles, less the machine's `start_cycles`. Where
    several cores run, those two follow the core that reaches each barrier last, since the others wait for it.
    """

    issues: tuple[int, ...]
    stalls: tuple[int, ...]  # every cycle that the bundle took beyond its first
    runs: tuple[int, ...]  # on all cores together
    vector_work: Mapping[str, int]  # the cycles for which vector instructions held each kind of unit
    energy: tuple[float, ...]  # of its operations on all cores, in pJ
    # Of the stalls, those in which a bundle waited for a vector instruction.
    vector_waits: Mapping[tuple[int, OperationAt], int] = field(factory=dict)
