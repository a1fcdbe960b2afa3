"""The outputs of one run, with its time and energy if it was simulated."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from kc.measurement import Measurement
from kc.views.text import Lines, count, fact
from lang.outputs import nested, nested_by_name
from lang.signature import Signature, Values
from lang.types import Number

MOST_SHOWN = 48  # elements of an array


def format_result_json(
    signature: Signature, inputs: Values, outputs: Values, measured: Measurement | None, **more: Any
) -> str:
    """Return one run as a line of JSON, with any `more` fields."""
    figures = {"cycles": measured.cycles, "energy_pj": measured.energy_pj} if measured else {}
    return json.dumps({"outputs": nested(signature, inputs, outputs), **figures, **more})


def render_result(
    signature: Signature, inputs: Values, outputs: Values, measured: Measurement | None
) -> Lines:
    """Yield each output, with long arrays cut short, and then the run's cost."""
    for name, value in nested_by_name(signature, inputs, outputs).items():
        flat = outputs[name]
        words = _format_value(value, iter(range(MOST_SHOWN)))
        if isinstance(flat, list) and len(flat) > MOST_SHOWN:
            words += f" ({len(flat):,} elements; --json gives them all)"
        yield from fact(f"{name} ", words)
    if measured:
        yield from render_measurement(measured)


def render_measurement(measured: Measurement) -> Lines:
    """Yield a call's cycles and energy, and on a mesh its rate in a stream of calls."""
    given = format_scalars(measured.scalars)
    figures = f"{count(measured.cycles, 'cycle')} and {measured.energy_pj:,.1f} pJ"
    yield from fact("simulated", f"{figures}, with {given}" if given else figures)
    yield from render_streaming(measured)


def render_streaming(measured: Measurement) -> Lines:
    """Yield a call's rate in a stream of calls, if the host must move its data."""
    if measured.transfer_cycles is not None:
        moving, each = count(measured.transfer_cycles, "cycle"), count(measured.cycles_per_call, "cycle")
        yield from fact("streaming", f"{each} a call: the host's transfers take {moving}, double-buffered")


def format_scalars(scalars: Mapping[str, Number]) -> str:
    """Return a call's scalar arguments, as in `n = 40, taps = 16`."""
    return ", ".join(f"{name} = {_format_number(value)}" for name, value in scalars.items())


def _format_value(value: Any, allowance: Iterator[int]) -> str:
    """Return a number or a nested list. Each entry shown takes one item from `allowance`."""
    if not isinstance(value, list):
        return _format_number(value)
    entries = []
    for entry in value:
        if next(allowance, None) is None:
            entries.append("…")
            break
        entries.append(_format_value(entry, allowance))
    return f"[{', '.join(entries)}]"


def _format_number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.7g}"
