"""The outputs of one run, with its time and energy if it was simulated."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from kc.measurement import Measurement
from kc.views.text import Lines, count, fact
from lang.outputs import nested
from lang.signature import Signature, Values

MOST_SHOWN = 48  # elements of an array


def result_line(signature: Signature, inputs: Values, outputs: Values, measured: Measurement | None) -> str:
    figures = {"cycles": measured.cycles, "energy_pj": measured.energy_pj} if measured else {}
    return json.dumps({"outputs": nested(signature, inputs, outputs), **figures})


def result_lines(
    signature: Signature, inputs: Values, outputs: Values, measured: Measurement | None
) -> Lines:
    for name, value in nested(signature, inputs, outputs).items():
        flat = outputs[name]
        words = _spelled(value, iter(range(MOST_SHOWN)))
        if isinstance(flat, list) and len(flat) > MOST_SHOWN:
            words += f" ({len(flat):,} elements; --json gives them all)"
        yield from fact(f"{name} ", words)
    if measured:
        yield from measured_facts(measured)


def measured_facts(measured: Measurement) -> Lines:
    given = ", ".join(f"{name} = {_number(value)}" for name, value in measured.scalars.items())
    figures = f"{count(measured.cycles, 'cycle')} and {measured.energy_pj:,.1f} pJ"
    yield from fact("simulated", f"{figures}, with {given}" if given else figures)
    if measured.transfer_cycles is not None:
        moving, each = count(measured.transfer_cycles, "cycle"), count(measured.cycles_per_call, "cycle")
        yield from fact("streaming", f"{each} a call: the host's transfers take {moving}, double-buffered")


def _spelled(value: Any, allowance: Iterator[int]) -> str:
    if not isinstance(value, list):
        return _number(value)
    entries = []
    for entry in value:
        if next(allowance, None) is None:
            entries.append("…")
            break
        entries.append(_spelled(entry, allowance))
    return f"[{', '.join(entries)}]"


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.7g}"
