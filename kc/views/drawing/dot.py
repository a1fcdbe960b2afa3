"""Writes drawings in Graphviz's DOT language. Labels are escaped, so that users' text stays text."""

from __future__ import annotations

from collections.abc import Iterator

from kc.views.drawing.model import Drawing, Line
from kc.views.text import printable

_COLUMN_INCHES = 1.5  # between boxes whose columns are fixed


def to_dot(drawings: list[Drawing]) -> str:
    """Return one graph, in which each of several drawings is a cluster."""
    directed = all(drawing.directed for drawing in drawings)
    text = [
        "digraph {" if directed else "graph {",
        '  node [shape=box, style="rounded,filled", fontname=monospace];',
        "  edge [fontname=monospace, fontsize=10];",
    ]
    if any(box.column is not None for drawing in drawings for box in drawing.boxes):
        text.append("  layout=neato; splines=true;")
    for number, drawing in enumerate(drawings):
        statements = _statements(drawing, f"g{number}_" if len(drawings) > 1 else "n")
        if len(drawings) > 1:
            text += [f"  subgraph cluster_{number} {{", *(f"    {line};" for line in statements), "  }"]
        else:
            text += [f"  {line};" for line in statements]
    return "\n".join([*text, "}", ""])


def _statements(drawing: Drawing, prefix: str) -> Iterator[str]:
    yield f"graph [label={_quote(drawing.title)}, labelloc=t, fontname=monospace]"
    for number, box in enumerate(drawing.boxes):
        pinned = "" if box.column is None else f', pos="{_COLUMN_INCHES * box.column:g},{-box.rank}!"'
        yield f'{prefix}{number} [label={_quote(box.label)}, fillcolor="{box.fill}"{pinned}]'
    for line in drawing.lines:
        attributes = _line_attributes(line)
        edge = f"{prefix}{line.source} {'->' if drawing.directed else '--'} {prefix}{line.sink}"
        yield f"{edge} [{', '.join(attributes)}]" if attributes else edge


def _line_attributes(line: Line) -> list[str]:
    attributes = []
    if line.label:
        attributes.append(f"label={_quote(line.label)}")
    if line.dashed:
        attributes.append("style=dashed")
    if line.critical:
        attributes += ["color=crimson", "penwidth=2"]
    if line.loop_carried:
        attributes.append("constraint=false")
    return attributes


def _quote(words: str) -> str:
    return '"' + printable(words).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
