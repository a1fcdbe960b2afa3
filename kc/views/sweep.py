"""A sweep as a table, and as records for JSON and CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from typing import Any

from attrs import asdict, fields_dict

from kc.explore.jobs import Figures
from kc.explore.space import spelled
from kc.explore.summary import DesignSummary
from kc.views.text import Lines, columns, heading, paragraph, printable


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
