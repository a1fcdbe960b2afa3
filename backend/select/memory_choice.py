"""Chooses the memory in which each array lies, on a machine that has several and no grid.

Two arrays that one loop accesses should lie apart, so that both accesses can share a cycle. This is a maximum
cut of the graph of such pairs, found greedily (Saghir, Chow and Lee 1996) and then improved array by array.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from itertools import permutations

from backend.select.instr_info import InstrInfo
from backend.select.wide_accesses import nearest_kind
from lang.diagnostics import Diagnostic
from lang.middle import ir
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.trip_counts import estimate_trip_counts, typical_sizes
from lang.middle.ir import Array, Body, Kernel, Loop

_IMPROVING_ROUNDS = 3


def choose_memories(kernel: Kernel, instr_info: InstrInfo) -> dict[Array, int]:
    """Return each array's memory, or nothing if the machine has only one."""
    memory = instr_info.machine.memory
    if not memory.names:
        return {}
    clashes = _clashes(kernel)
    allowed = _allowed_memories(kernel, instr_info)
    sizes = {array: math.prod(array.shape or (1,)) * memory.stride(array.element) for array in kernel.arrays}
    chosen: dict[Array, int] = {}

    def cost(array: Array, number: int) -> tuple[bool, float, int]:
        neighbours = [other for other in chosen if other is not array and chosen[other] == number]
        taken = sum(sizes[other] for other in neighbours)
        overflows = taken + sizes[array] > memory.banks[number].size
        return overflows, sum(clashes[array][other] for other in neighbours), taken

    in_order = sorted(kernel.arrays, key=lambda array: -sum(clashes[array].values()))
    for _ in range(_IMPROVING_ROUNDS):
        for array in in_order:
            costs = {number: cost(array, number) for number in allowed[array]}
            chosen[array] = min(costs, key=costs.__getitem__)
    return chosen


def _clashes(kernel: Kernel) -> dict[Array, defaultdict[Array, float]]:
    """Return, for each two arrays, how often a call could access them together."""
    trips = estimate_trip_counts(kernel, typical_sizes(kernel))
    clashes: dict[Array, defaultdict[Array, float]] = {array: defaultdict(float) for array in kernel.arrays}

    def count(body: Body, runs: float) -> None:
        accesses = Counter(node.place.array for node in body if isinstance(node, MemoryAccess))
        for one, other in permutations(accesses, 2):
            clashes[one][other] += runs * min(accesses[one], accesses[other])
        for node in body:
            for child in ir.child_bodies(node):
                count(child, runs * max(1, trips.get(node, 1)) if isinstance(node, Loop) else runs)

    count(kernel.body, 1)
    return clashes


def _allowed_memories(kernel: Kernel, instr_info: InstrInfo) -> dict[Array, list[int]]:
    """Return the memories that have an instruction for every access of each array."""
    numbers = range(len(instr_info.machine.memory.names))
    allowed = {array: list(numbers) for array in kernel.arrays}
    for node in ir.walk(kernel.body):
        if isinstance(node, MemoryAccess):
            array = node.place.array
            allowed[array] = [number for number in allowed[array] if _reaches(node, number, instr_info)]
    for array in kernel.arrays:
        # The code may compare these addresses, or take them to be one.
        if array in kernel.addresses or array.name in kernel.signature.at_address_zero or not allowed[array]:
            allowed[array] = [0]
    return allowed


def _reaches(access: MemoryAccess, number: int, instr_info: InstrInfo) -> bool:
    try:
        return nearest_kind(access, instr_info, number) in instr_info.accesses
    except Diagnostic:
        return False
