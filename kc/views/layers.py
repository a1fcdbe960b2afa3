"""A neural network's costs by layer, and its memory, as a table and as JSON."""

from __future__ import annotations

from typing import Any

from attrs import asdict

from kc.analysis.call import Call
from kc.analysis.layers import LayerCost, MemoryUse
from kc.views.text import Lines, bar, columns, fact, heading, percent
from lang.layers import Layer

_HEADER = ("layer", "operator", "output", "cycles", "share", "products", "a cycle", "nJ", "")
_BAR_WIDTH = 8


def render_layers(call: Call) -> Lines:
    """Yield a row for each layer, and the memory. A kernel that is no network has neither."""
    if call.network is None:
        return
    costs = call.network.costs
    yield from heading("Layers", "simulated" if call.measured else "estimated; --profile simulates the call")
    rows = []
    for cost in costs:
        if layer := cost.layer:
            names = (str(layer.number), layer.operator, format_shape(layer))
        else:
            names = ("", "between layers", "")
        figures = format_costs(cost.cycles, cost.products, cost.energy_pj, call.cycles)
        rows.append((*names, *figures, bar(cost.cycles / call.cycles, _BAR_WIDTH)))
    products, energy = sum(cost.products for cost in costs), sum(cost.energy_pj for cost in costs)
    rows.append(("", "whole network", "", *format_costs(call.cycles, products, energy, call.cycles), ""))
    yield from columns(_HEADER, rows, right=(0, 3, 4, 5, 6, 7))
    yield from render_memory(call.network.memory)


def format_shape(layer: Layer) -> str:
    """Return the shape of a layer's output."""
    return "x".join(map(str, layer.shape))


def render_memory(memory: MemoryUse) -> Lines:
    """Yield the bytes that a network takes."""
    yield from fact(
        "memory",
        f"{memory.total:,} bytes: {memory.weights:,} of weights and tables, {memory.activations:,} of "
        f"activations, and {memory.parameters:,} of input and output",
    )


def format_costs(cycles: int, products: int, energy_pj: float, total: int) -> tuple[str, ...]:
    """Return a row's cycles, share, products, products a cycle, and nanojoules."""
    rates = (f"{products:,}", f"{products / cycles:.2f}") if products and cycles else ("·", "·")
    return f"{cycles:,}", percent(cycles, total), *rates, f"{energy_pj / 1000:,.1f}"


def layers_report(call: Call) -> dict[str, Any]:
    """Return the fields that a network adds to a report or a profile."""
    if call.network is None:
        return {}
    *layers, rest = call.network.costs
    return {
        "layers": [_layer_fields(cost) for cost in layers],
        "between_layers": {"cycles": rest.cycles, "energy_pj": round(rest.energy_pj, 1)},
        "memory": {**asdict(call.network.memory), "total": call.network.memory.total},
    }


def _layer_fields(cost: LayerCost) -> dict[str, Any]:
    assert cost.layer
    return {
        **asdict(cost.layer),
        "shape": list(cost.layer.shape),
        "cycles": cost.cycles,
        "products_per_cycle": round(cost.products / cost.cycles, 3) if cost.cycles else 0,
        "energy_pj": round(cost.energy_pj, 1),
    }
