"""A sweep as a table, and as records for JSON and CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from typing import Any

from attrs import asdict, fields_dict

from kc.explore.jobs import Figures
from kc.explore.space import format_setting
from kc.explore.summary import DesignSummary
from kc.views.text import Lines, columns, heading, paragraph, printable


def render_sweep(rows: list[DesignSummary]) -> Lines:
    """Yield a table for each kernel, one of their means if there are several, and the failures."""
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
            "*" if row.on_front else "",
        ]
        for row in rows
    )
    yield from columns([*keys, "cycles", "energy, pJ", "Pareto"], cells, range(len(keys), len(keys) + 2))
    failures = []
    for row in rows:
        for kernel, result in row.results.items():
            if isinstance(result, str):
                failures.append(f"{kernel} with {row.design.name}: {result}")
    if failures:
        yield from heading("Failed")
        for failure in failures:
            yield from paragraph(failure)


def _settings(row: DesignSummary) -> list[str]:
    return [format_setting(value) for value in row.design.settings.values()]


def _figures(row: DesignSummary, kernel: str) -> list[str]:
    result = row.results[kernel]
    if isinstance(result, str):
        return ["failed", "", ""]
    return [f"{result.cycles:,}", f"{result.energy_pj:,.0f}", str(result.code_size)]


def records(rows: list[DesignSummary]) -> Iterator[dict[str, Any]]:
    """Yield a record for each design and kernel."""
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


def format_csv(rows: list[DesignSummary]) -> str:
    """Return the records as CSV, with a column for each setting that was varied."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for number, record in enumerate(records(rows)):
        flat = {"kernel": record.pop("kernel"), **record.pop("design"), **record}
        if number == 0:
            writer.writerow(map(_csv_cell, flat))
        writer.writerow(map(_csv_cell, flat.values()))
    return text.getvalue()


def _csv_cell(value: Any) -> str:
    """Return a cell's text, marked where a spreadsheet would otherwise take it for a formula."""
    if isinstance(value, str):
        like_a_formula = value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{printable(value)}" if like_a_formula else printable(value)
    return "" if value is None else format_setting(value)
