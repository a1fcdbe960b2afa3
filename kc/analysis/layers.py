"""Divides a call of a neural network among its layers, and adds up the network's memory.

Every operation remembers the call in the kernel's body that it was inlined for, and the network says which
layers that call serves. Layers that share code have the same trip counts, and so get equal shares of it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from attrs import frozen

from asm.counters import Counters
from asm.program import Bundle
from backend.driver import Compilation
from backend.result import Section
from lang.layers import Layer, Network
from lang.signature import Role


@frozen
class LayerCost:
    """What one layer takes in a call."""

    layer: Layer | None  # None stands for the rest: clearing the buffers, and copying inputs and outputs
    cycles: int
    energy_pj: float

    @property
    def products(self) -> int:
        return self.layer.products if self.layer else 0


@frozen
class MemoryUse:
    """The bytes that the compiled network takes. An array that is copied to several banks counts once."""

    weights: int  # with every other table
    activations: int
    parameters: int  # the inputs and outputs

    @property
    def total(self) -> int:
        return self.weights + self.activations + self.parameters


@frozen
class NetworkProfile:
    """A call's costs in the order of the layers, and then the rest. They add up to the whole call's."""

    costs: tuple[LayerCost, ...]
    memory: MemoryUse


def profile_network(network: Network, compilation: Compilation, counters: Counters) -> NetworkProfile:
    """Return the profile of the call that gave these counters."""
    program = compilation.generated.program
    cycles: dict[Layer | None, float] = defaultdict(float, {None: program.machine.start_cycles})
    energy: dict[Layer | None, float] = defaultdict(float)
    # A wait for a vector instruction is that instruction's time, though another layer may be waiting.
    stalls = list(counters.stalls)
    for (address, awaited), waited in counters.vector_waits.items():
        stalls[address] -= waited
        source = program.bundles[awaited.bundle].operations[awaited.position].source
        owners: Sequence[Layer | None] = network.layers_at(source) or (None,)
        for layer in owners:
            cycles[layer] += waited / len(owners)
    shares: Mapping[Layer | None, float] = {None: 1}
    for address, bundle in enumerate(program.bundles):
        shares = _shares(bundle, network) or shares  # a bundle that only waits goes with the one before
        for layer, share in shares.items():
            cycles[layer] += share * (counters.issues[address] + stalls[address])
            energy[layer] += share * counters.energy[address]
    idle_energy = program.cores * program.machine.energy.cycle
    costs = []
    exact, rounded = 0.0, 0  # rounding the running total keeps the sum
    for layer in (*network.layers, None):
        exact += cycles[layer]
        whole = round(exact) - rounded
        rounded += whole
        costs.append(LayerCost(layer, whole, energy[layer] + whole * idle_energy))
    return NetworkProfile(tuple(costs), _memory_use(compilation))


def _shares(bundle: Bundle, network: Network) -> Mapping[Layer | None, float]:
    """Return each layer's share of a bundle, or nothing if the bundle does not show whose it is."""
    spans = [operation.source for operation in bundle.operations if operation.source]
    if isinstance(bundle.section, Section):
        spans.append(bundle.section.loop.span)
    # What serves no layer in particular, such as stepping the loop over layers, is not held against them.
    owners = [layers for layers in map(network.layers_at, spans) if layers]
    shares: dict[Layer | None, float] = defaultdict(float)
    for layers in owners:
        for layer in layers:
            shares[layer] += 1 / len(layers) / len(owners)
    return {None: 1} if spans and not owners else shares


def _memory_use(compilation: Compilation) -> MemoryUse:
    sizes: Counter[Role] = Counter()
    for array in compilation.code.arrays:
        sizes[array.role] += math.prod(array.shape or ()) * compilation.machine.memory.stride(array.element)
    return MemoryUse(sizes[Role.TABLE], sizes[Role.LOCAL], sizes[Role.IN] + sizes[Role.OUT])
