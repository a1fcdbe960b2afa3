"""Building HTML so that text is escaped unless it is known to be markup."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from backend.result import LoopReport, ScheduledOp
from kc.views.drawing import STAGE_FILLS


class Markup(str):
    """Text that is already HTML."""


Content = str | Iterable["Content"]


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    return Markup(f"<{name}{spelled(attributes)}>{_joined(content)}</{name}>")


def spelled(attributes: dict[str, object]) -> str:
    """`class_` is `class`, `data_op` is `data-op`, and None leaves an attribute out."""
    return "".join(
        f' {name.strip("_").replace("_", "-")}="{escape(str(value))}"'
        for name, value in attributes.items()
        if value is not None
    )


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(content)
    return "".join(map(_joined, content))


def stage_class(stage: int | None) -> str | None:
    return None if stage is None else f"s{stage % len(STAGE_FILLS)}"


def links(result: LoopReport, number: int, slot: ScheduledOp) -> dict[str, object]:
    """The attributes by which the page's script finds every other showing of an operation."""
    return {
        "data_op": f"{number}.{slot.time}.{slot.node if slot.pe is None else '.'.join(map(str, slot.pe))}",
        "data_line": slot.span.line
        if slot.span and slot.span.source == result.loop.info.span.source
        else None,
    }
