"""A sweep as a table, as records for JSON and CSV, and as a plot."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Callable, Iterator
from typing import Any

from attrs import asdict, fields_dict

from kc.explore.jobs import Figures
from kc.explore.space import spelled
from kc.explore.summary import DesignSummary, pareto_front
from kc.views.html.markup import Markup, tag
from kc.views.text import Lines, columns, heading, paragraph, printable

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 860, 520, 90, 620, 40, 460


def table(rows: list[DesignSummary]) -> Lines:
    keys, kernels = list(rows[0].design.settings), list(rows[0].results)
    if len(kernels) > 1:
        for kernel in kernels:
            yield from heading(printable(kernel))
            cells = ([*_settings(row), *_figures(row, kernel)] for row in rows)
            yield from columns(
                [*keys, "cycles", "energy, pJ", "bundles"], cells, range(len(keys), len(keys) + 3)
            )
        yield from heading("All kernels", "geometric means")
    else:
        yield from heading(printable(kernels[0]))
    cells = (
        [
            *_settings(row),
            *([f"{figure:,.0f}" for figure in row.cost] if row.cost else ["failed", ""]),
            "*" * row.on_front,
        ]
        for row in rows
    )
    yield from columns([*keys, "cycles", "energy, pJ", "Pareto"], cells, range(len(keys), len(keys) + 2))
    failures = [
        (row, kernel, why) for row in rows for kernel, why in row.results.items() if isinstance(why, str)
    ]
    if failures:
        yield from heading("Failed")
        for row, kernel, why in failures:
            yield from paragraph(f"{kernel} with {row.design.name}: {why}")


def _settings(row: DesignSummary) -> list[str]:
    return [spelled(value) for value in row.design.settings.values()]


def _figures(row: DesignSummary, kernel: str) -> list[str]:
    result = row.results[kernel]
    if isinstance(result, str):
        return ["failed", "", ""]
    return [f"{result.cycles:,}", f"{result.energy_pj:,.0f}", str(result.code_size)]


def records(rows: list[DesignSummary]) -> Iterator[dict[str, Any]]:
    for row in rows:
        for kernel, result in row.results.items():
            failed = isinstance(result, str)
            yield {
                "kernel": kernel,
                "design": row.design.settings,
                **(asdict(result) if isinstance(result, Figures) else dict.fromkeys(fields_dict(Figures))),
                "pareto": row.on_front,
                "error": result if failed else None,
            }


def as_csv(rows: list[DesignSummary]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for number, record in enumerate(records(rows)):
        flat = {"kernel": record.pop("kernel"), **record.pop("design"), **record}
        if number == 0:
            writer.writerow(map(_inert, flat))
        writer.writerow(map(_inert, flat.values()))
    return text.getvalue()


def _inert(value: Any) -> str:
    """A spreadsheet would take text that starts with one of these signs for a formula."""
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return "" if value is None else spelled(value)


def plot(rows: list[DesignSummary]) -> str:
    """Energy against cycles. The designs on the front are joined and named; the others have a tooltip."""
    costs = [row.cost for row in rows if row.cost] or [(0.0, 0.0)]
    x, x_ticks = _axis([cost[0] for cost in costs], _LEFT, _RIGHT)
    y, y_ticks = _axis([cost[1] for cost in costs], _BOTTOM, _TOP)
    front = pareto_front(costs)
    parts = [tag("rect", width="100%", height="100%", fill="#fff")]
    for tick in x_ticks:
        parts.append(tag("path", d=f"M{x(tick)},{_TOP} V{_BOTTOM}", stroke="#e3e5ea"))
        parts.append(_words(f"{tick:,.10g}", x(tick), _BOTTOM + 18, "middle"))
    for tick in y_ticks:
        parts.append(tag("path", d=f"M{_LEFT},{y(tick)} H{_RIGHT}", stroke="#e3e5ea"))
        parts.append(_words(f"{tick:,.10g}", _LEFT - 8, y(tick) + 4, "end"))
    parts += [
        _words("cycles", (_LEFT + _RIGHT) // 2, _BOTTOM + 42, "middle"),
        _words("energy, pJ", 20, _TOP - 16),
    ]
    parts.append(
        tag("polyline", points=" ".join(f"{x(a)},{y(b)}" for a, b in front), fill="none", stroke="#d1495b")
    )
    for row in sorted(rows, key=lambda row: row.on_front):
        if row.cost:
            name, colour = tag("title", printable(row.design.name)), "#d1495b" if row.on_front else "#8a93a5"
            parts.append(tag("circle", name, cx=x(row.cost[0]), cy=y(row.cost[1]), r=5, fill=colour))
    below = 0
    for cost in front:
        names = [row.design.name for row in rows if row.cost == cost]
        below = max(below + 14, y(cost[1]) - 6)
        words = "".join(names[:1]) + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")
        parts.append(_words(printable(words), x(cost[0]) + 9, below))
    size = {"width": _WIDTH, "height": _HEIGHT, "viewBox": f"0 0 {_WIDTH} {_HEIGHT}"}
    return (
        tag("svg", parts, xmlns="http://www.w3.org/2000/svg", font_family="sans-serif", font_size=12, **size)
        + "\n"
    )


def _words(words: str, x: int, y: int, anchor: str = "start") -> Markup:
    return tag("text", words, x=x, y=y, text_anchor=anchor)


def _axis(numbers: list[float], start: int, end: int) -> tuple[Callable[[float], int], list[float]]:
    """The position of a number, and round numbers that span them all."""
    spread = max(numbers) - min(numbers) or max(numbers) / 2 or 1
    unit = 10.0 ** math.floor(math.log10(spread / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= spread / 6)
    ticks = [k * step for k in range(math.floor(min(numbers) / step), math.floor(max(numbers) / step) + 2)]
    return lambda number: round(start + (end - start) * (number - ticks[0]) / (ticks[-1] - ticks[0])), ticks
