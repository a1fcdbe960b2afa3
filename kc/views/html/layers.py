"""A neural network, layer by layer: a row, an entry in the list, and a part of the page for each."""

from __future__ import annotations

from collections import Counter

from htpy import Element, button, code, div, h2, h3, p, section, small, span, table, td, th, tr

from kc.analysis.call import Call
from kc.analysis.layers import LayerCost
from kc.analysis.profile import LoopProfile
from kc.views.html.bars import render_share
from kc.views.html.links import Links, layer_view
from kc.views.html.profile import render_loop_table
from kc.views.html.prose import render_prose
from kc.views.layers import format_costs, format_shape, render_memory
from kc.views.text import clip, fact, percent
from lang.layers import Layer

_LONGEST_NAME = 72  # characters; a converter joins the names of all that it fused


def _layer_costs(call: Call) -> list[tuple[Layer, LayerCost]]:
    return [(cost.layer, cost) for cost in call.network.costs if cost.layer] if call.network else []


def _loops_of(layer: Layer, call: Call) -> list[LoopProfile]:
    return [row for row in call.profile.loops if layer in row.layers]


def render_layer_table(call: Call) -> list[Element]:
    """Return the table of all the layers, in which each leads to its own part."""
    if call.network is None:
        return []
    figures = [th(class_="figure")[name] for name in ("share", "cycles", "products", "a cycle", "nJ")]
    rows = [tr[th["layer"], th["output"], th, figures]]
    for cost in call.network.costs:
        if layer := cost.layer:
            link = button(class_="link", data_show=layer_view(layer))[f"{layer.number} {layer.operator}"]
            names = [td[link], td[format_shape(layer)]]
        else:
            names = [td(colspan=2)["between layers"]]
        cells = [td(class_="figure")[figure] for figure in _figures(cost, call)]
        rows.append(tr[names, td[render_share(cost.cycles, call.cycles)], cells])
    return [
        h3["Cycles by layer"],
        div(class_="wide")[table(class_="plain layers")[rows]],
        *render_prose(render_memory(call.network.memory)),
    ]


def _figures(cost: LayerCost, call: Call) -> list[str]:
    cycles, share, *others = format_costs(cost.cycles, cost.products, cost.energy_pj, call.cycles)
    return [share, cycles, *others]


def render_layer_entries(call: Call) -> list[Element]:
    """Return the layers' entries in the list that is always in sight."""
    entries = []
    for layer, cost in _layer_costs(call):
        entry = button(class_="layer", data_show=layer_view(layer))[
            small[f"{layer.number} {layer.operator}"],
            span[percent(cost.cycles, call.cycles)],
            render_share(cost.cycles, call.cycles),
        ]
        entries.append(entry)
    return entries


def cycles_by_call(call: Call, links: Links) -> Counter[str | None]:
    """Return the cycles of the layers that each line of the network's source runs."""
    cycles: Counter[str | None] = Counter()
    for layer, cost in _layer_costs(call):
        cycles[links.layer_lines.get(layer)] += cost.cycles
    return cycles


def render_layer_views(call: Call, links: Links) -> list[Element]:
    """Return a part of the page for each layer: its figures, and the loops that run it."""
    return [_render_layer(layer, cost, call, links) for layer, cost in _layer_costs(call)]


def _render_layer(layer: Layer, cost: LayerCost, call: Call, links: Links) -> Element:
    share, cycles, products, rate, energy = _figures(cost, call)
    facts = [
        *fact("cycles", f"{'' if call.measured else 'about '}{cycles}, or {share} of the call", "bold"),
        *fact("output", f"{format_shape(layer)}, named {clip(layer.name, _LONGEST_NAME)}"),
        *(fact("products", f"{products}, at {rate} a cycle") if layer.products else ()),
        *fact("energy", f"{energy} nJ"),
    ]
    loops = _loops_of(layer, call)
    partners = [other for other in (loops[0].layers if loops else ()) if other != layer]
    if partners:
        words = f"with {', '.join(map(str, partners))}, so its loops' cycles are for all of these"
        facts += fact("shares code", words)
    without = "It has no loop of its own." if cost.cycles else "It needs no code."
    hottest = next((links.loop_of[row.report.loop.info].number for row in loops if row.report), None)
    attributes = {"data-called-at": links.layer_lines.get(layer), "data-hottest": hottest}
    return section(attributes, data_view=layer_view(layer), hidden=True)[
        div(class_="scroll text")[
            h2[f"Layer {layer.number} ", code[layer.operator]],
            render_prose(facts),
            render_loop_table(loops, call, links) if loops else p[without],
        ]
    ]
