"""How much of each resource a loop takes, and each II that was tried in vain."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from backend.schedule.bounds import Bounds
from backend.schedule.result import Attempt
from kc.views.text import Lines, bar, columns, decimal, fact, heading


def render_pressure(bounds: Bounds, ii: int) -> Lines:
    """Yield a table of the loop's demand for each resource."""
    if not bounds.demands:
        return
    yield from heading("Resources")
    rows = [
        (
            demand.name,
            str(demand.uses),
            str(demand.capacity),
            decimal(demand.ratio),
            f"{bar(demand.uses / (demand.capacity * ii), 24)} {float(demand.ratio / ii):4.0%}",
        )
        for demand in bounds.demands
    ]
    yield from columns(("", "uses", "a cycle", "cycles", f"busy at II {ii}"), rows, right=(1, 2, 3))


def render_attempts(failures: Sequence[Attempt], ii: int, method: str) -> Lines:
    """Yield why each lower II failed. Neighbours that failed in the same way share a line."""
    if not failures:
        return
    yield from heading("Search")
    ordered = sorted(failures, key=lambda attempt: attempt.ii)
    for (scheduler, reason), alike in groupby(ordered, lambda attempt: (attempt.scheduler, attempt.reason)):
        tried = list(alike)
        first, last = tried[0].ii, tried[-1].ii
        name = f"II {first}" if first == last else f"II {first} to {last}"
        yield from fact(name, f"{scheduler}: {reason}")
    yield from fact(f"II {ii}", f"{method}: found")
