"""Bars that show some cycles against a whole, coloured by what they were spent on."""

from __future__ import annotations

from htpy import Element, span

from kc.analysis.profile import Cycles, Part
from kc.views.call import PART_NAMES


def render_bar(cycles: Cycles, full: int) -> Element:
    """Return a bar that `full` cycles would fill."""
    parts = [part for part in Part if cycles[part]]
    return span(class_="bar")[
        [span(class_=part.value, style=f"width:{100 * cycles[part] / full:.1f}%") for part in parts]
    ]


def render_share(cycles: int, full: int) -> Element:
    """Return a bar of one colour, for cycles whose parts are not known."""
    return span(class_="bar")[span(class_="whole", style=f"width:{100 * cycles / full:.1f}%")]


def describe_parts(cycles: Cycles) -> str:
    """Return a bar's figures in words."""
    return ", ".join(f"{PART_NAMES[part]} {cycles[part]:,}" for part in Part if cycles[part])
