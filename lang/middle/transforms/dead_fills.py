"""Removes the zero-fill of a local array whose elements are all overwritten before they are read."""

from __future__ import annotations

from attrs import evolve

from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.local_arrays import is_small_local
from lang.middle.analysis.sections import filled_array, is_written_before_read
from lang.middle.ir import Array, Body, Intrinsic, Kernel, Loop
from lang.signature import Role


def remove_dead_fills(kernel: Kernel) -> Kernel:
    """Return the kernel without the fills that no load can see, or the kernel itself if there are none."""
    affine = AffineAnalysis(kernel)
    dead = set()
    for body in (kernel.body, *(loop.body for loop in ir.loops(kernel.body))):
        for position, node in enumerate(body):
            if isinstance(node, Loop) and _is_dead_fill(node, body[position + 1 :], affine):
                dead.add(node)

    def sweep(body: Body) -> Body:
        return tuple(ir.map_bodies(node, sweep) for node in body if node not in dead)

    return evolve(kernel, body=sweep(kernel.body)) if dead else kernel


def _is_dead_fill(loop: Loop, rest: Body, affine: AffineAnalysis) -> bool:
    """Return whether the loop fills a local that only the rest of its own block uses, and writes first."""
    array = filled_array(loop)
    # Promotion loads the elements of a small local ahead of need, so they must all have values.
    if array is None or array.role is not Role.LOCAL or is_small_local(array):
        return False
    for node in ir.walk(affine.kernel.body):
        if isinstance(node, Intrinsic) and any(region.place.array is array for region in node.regions):
            return False
    is_confined = _count_accesses(array, affine.kernel.body) == _count_accesses(array, (loop, *rest))
    return is_confined and is_written_before_read(array, rest, affine)


def _count_accesses(array: Array, body: Body) -> int:
    return sum(1 for node in ir.walk(body) if isinstance(node, MemoryAccess) and node.place.array is array)
