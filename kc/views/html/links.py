"""The attributes by which the page's style colours an operation, and its script finds it in every view."""

from __future__ import annotations

from backend.result import LoopReport, ScheduledOp
from kc.views.drawing.model import STAGE_FILLS, Attributes
from lang.diagnostics import Span


def stage_class(stage: int | None) -> str | None:
    """Return the CSS class that fills an element with a stage's colour."""
    return None if stage is None else f"s{stage % len(STAGE_FILLS)}"


def links(result: LoopReport, number: int, slot: ScheduledOp) -> Attributes:
    """Return the attributes that name an operation of the page's loop `number`, and its source line."""
    place = slot.node if slot.pe is None else ".".join(map(str, slot.pe))
    return {"data-op": f"{number}.{slot.time}.{place}", "data-line": line_key(slot.span)}


def line_key(span: Span | None) -> str | None:
    """Return what names a source line on the page. A file's name could break the script's selector."""
    if span is None:
        return None
    file = span.source.imported_as
    return f"{file.encode(errors='replace').hex()}.{span.line}" if file else str(span.line)
