"""Puts other arrays in the place of some of a kernel's, in its declarations and in every load and store."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from lang.middle import ir
from lang.middle.ir import Array, Body, Kernel, Load, Store


def replace_arrays(kernel: Kernel, replacements: Mapping[Array, Array]) -> Kernel:
    """Return the kernel with the replacements, or the kernel itself if there are none."""

    def replace_in(body: Body) -> Body:
        nodes = []
        for node in body:
            if isinstance(node, Load | Store) and node.place.array in replacements:
                node = evolve(node, place=evolve(node.place, array=replacements[node.place.array]))
            nodes.append(ir.map_bodies(node, replace_in))
        return tuple(nodes)

    if not replacements:
        return kernel
    arrays = tuple(replacements.get(array, array) for array in kernel.arrays)
    return evolve(kernel, arrays=arrays, body=replace_in(kernel.body))
