"""The key under a view of a loop, which says what its colours and marks mean."""

from __future__ import annotations

from htpy import Element, Node, div, span

from kc.views.drawing.model import STAGE_FILLS
from kc.views.html.links import PageLoop, stage_class


def render_key(loop: PageLoop, *entries: Node) -> Element:
    """Return the colours of the loop's stages, followed by the view's own entries."""
    stages = max(slot.time for slot in loop.report.slots) // loop.report.ii + 1
    swatches = [span(class_=f"swatch {stage_class(stage)}")[stage] for stage in range(stages)]
    again = " and round again" if stages > len(STAGE_FILLS) else ""
    return div(class_="key")[
        span["stage ", swatches[: len(STAGE_FILLS)], again], [span[entry] for entry in entries if entry]
    ]
