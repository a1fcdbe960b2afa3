"""Lists the rewrites that change which nests a kernel has, in the order in which the tuner tries them.

To add one, write a function from a `Kernel` to a `Kernel` that returns its argument when it has nothing to
do, and give it a row in `restructurings`. The function is given one region at a time, cut out as a kernel of
its own, before the work is divided among cores. It may add arrays, and need not clean up after itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from attrs import frozen

from backend.select.instr_info import instr_info_of
from backend.tune.heuristics import HEURISTICS
from backend.tune.widening import widest_loaded
from isa.model import Machine
from lang.middle.ir import Kernel
from lang.middle.transforms.factor_sums import factor_and_precompute
from lang.middle.transforms.fission import split_crowded_loops
from lang.middle.transforms.flatten import flatten_nests
from lang.middle.transforms.fusion import fuse_across_iterations, fuse_loops
from lang.middle.transforms.precompute import precompute
from lang.middle.transforms.split_borders import split_borders
from lang.middle.transforms.stages import specialise_stages
from lang.middle.transforms.strip_mining import strip_mine


@frozen
class Restructuring:
    """One such rewrite. Of its variants, such as several lengths of strip, the best is kept if it pays."""

    name: str  # completes "trying to ... at line 7" in the progress display
    variants: Sequence[Callable[[Kernel], Kernel]]
    loops: int = 1  # how many neighbouring loops make a region, with whatever stands between them
    for_scalars: bool = False  # it only eases the pressure on scalar code, so it is not tried on vectors


def restructurings(machine: Machine) -> list[Restructuring]:
    """Return the rewrites, with the variants that suit this machine."""
    registers = _data_registers(machine)
    widths = [width for width in HEURISTICS.strip_widths if 2 * width <= registers]
    # A single-issue machine has no idle slots in which to step a pointer for each array.
    as_records = instr_info_of(machine).is_single_issue
    staged = [partial(each, as_records=as_records) for each in (precompute, factor_and_precompute)]
    if element := widest_loaded(machine):
        staged.append(partial(precompute, repack_as=element))
    narrow = partial(split_borders, unroll_narrow=True)
    crowded = partial(split_crowded_loops, registers=round(HEURISTICS.resident_share * registers))
    return [
        Restructuring("specialise the stages", [specialise_stages]),
        Restructuring("split off the borders", [narrow, partial(narrow, split=False), split_borders]),
        Restructuring("fuse the loops", [fuse_loops], loops=2),
        Restructuring("fuse the loops of neighbouring iterations", [fuse_across_iterations]),
        Restructuring("work out values beforehand", staged),
        Restructuring(
            "cut the loop into strips",
            [partial(strip_mine, width=width) for width in widths],
            for_scalars=True,
        ),
        Restructuring("split the crowded loop", [crowded], for_scalars=True),
        Restructuring("flatten the nest", [flatten_nests], for_scalars=True),
    ]


def _data_registers(machine: Machine) -> int:
    """Return how many values a loop can keep in registers. A mesh needs most of its own for routes."""
    count = machine.registers[instr_info_of(machine).data_class].count
    return round(count * len(machine.grid.pes) * HEURISTICS.mesh_register_share) if machine.grid else count
