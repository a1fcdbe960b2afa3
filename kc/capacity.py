"""Says which layer of a network a machine has no room for, and puts a layer's name to other errors."""

from __future__ import annotations

import math
from collections import Counter

from isa.model import Machine
from lang import typed
from lang.diagnostics import Diagnostic, Note
from lang.layers import Layer, Network
from lang.signature import Role


def check_memory(kernel: typed.Kernel, network: Network, machine: Machine) -> None:
    """Refuse a network that outgrows the machine's whole memory, before any time is spent on compiling it."""
    tables: Counter[Layer] = Counter()
    activations = 0
    for array in _arrays(kernel.function):
        size = math.prod(typed.constant_shape(array.sizes) or ()) * machine.memory.stride(array.element)
        layers = network.layers_at(array.span) if array.role is Role.TABLE else ()
        if not layers:
            activations += size
        for layer in layers:
            tables[layer] += size // len(layers)
    room = sum(bank.size for bank in machine.memory.banks)
    if activations + tables.total() <= room:
        return
    used = activations
    if used > room:
        culprit, cause = _with_largest_output(network), "its output is the largest activation"
    else:
        for culprit in network.layers:
            used += tables[culprit]
            if used > room:
                break
        cause = f"the memory runs out at its {tables[culprit]:,} bytes of weights"
    message = (
        f"{culprit}: the network is too large for `{machine.name}`, and {cause}: it needs "
        f"{tables.total():,} bytes for weights and {activations:,} for activations"
    )
    raise Diagnostic(
        message, notes=[Note(f"`{machine.name}` has {room:,} bytes", machine.rules.get("memory.size"))]
    )


def with_layer_named(problem: Diagnostic, network: Network) -> Diagnostic:
    """Return an error with the layer that it arose in, if one of its places shows that."""
    for span in (problem.span, *(note.span for note in problem.notes)):
        if layers := network.layers_at(span):
            return Diagnostic(f"{layers[0]}: {problem.message}", problem.span, problem.hint, problem.notes)
    if problem.span and problem.span.source is network.source:  # it is about a buffer, or the whole kernel
        note = Note(f"{_with_largest_output(network)} has the largest output")
        return Diagnostic(problem.message, problem.span, problem.hint, [*problem.notes, note])
    return problem


def _with_largest_output(network: Network) -> Layer:
    return max(network.layers, key=lambda layer: math.prod(layer.shape))


def _arrays(function: typed.Function) -> list[typed.Array]:
    """Return the arrays that a function's own body uses."""
    return list(
        dict.fromkeys(node.array for node in typed.walk(*function.body) if isinstance(node, typed.View))
    )
