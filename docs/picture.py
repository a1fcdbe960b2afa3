"""Draws the README's picture from a real listing: `python docs/picture.py`."""

from itertools import takewhile
from pathlib import Path

from htpy import Element, rect, svg, text, tspan
from rich.text import Text

from backend.options import Options
from isa.load import load_machine
from kc.analysis.call import typical_call
from kc.build import build
from kc.views.listing import render_listing
from kc.views.terminal import WIDTH, console
from kc.views.text import STAGE_COLOURS
from lang.check import check
from lang.files import read_source, write_whole

SCREEN = console()
DOCS = Path(__file__).parent
KERNEL, TARGET = "samples/dsp/biquad.k", "mesh4x4"
COLUMN, ROW, MARGIN = 7.8, 15, 16
INKS = dict(
    zip(STAGE_COLOURS, ["#6cd5e8", "#8fdc7a", "#ecd06f", "#e39ae0", "#91aaff", "#f59a8f"], strict=True)
)


def row(line: Text, number: int) -> Element:
    """Every character gets its own place, so that the boxes line up in any font."""
    spans, column = [], 0
    for words, style, _ in line.render(SCREEN):
        style = SCREEN.get_style(line.style or "none") + style
        places = [f"{MARGIN + COLUMN * k:.1f}" for k, c in enumerate(words, column) if c != " "]
        ink = INKS.get(style.color.name) if style.color else "#8b93a3" if style.dim else None
        if places:
            weight = "bold" if style.bold else None
            spans.append(tspan(x=" ".join(places), fill=ink, font_weight=weight)[words.replace(" ", "")])
        column += len(words)
    return text(y=MARGIN + ROW * (number + 1))[spans]


if __name__ == "__main__":
    built = build(check(read_source(DOCS.parent / KERNEL)), load_machine(TARGET), Options(unroll=1))
    listing = render_listing(built.compilation, typical_call(built, {}))
    shown = takewhile(lambda line: "Costs and gains" not in line.plain, listing)
    lines = [Text(f"$ kc compile {KERNEL} --target {TARGET} --unroll 1", "bold"), *shown]
    width, height = round(2 * MARGIN + COLUMN * WIDTH), MARGIN + ROW * len(lines)
    picture = svg(
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        fill="#e6e8ee",
        font_family="DejaVu Sans Mono, Menlo, Consolas, monospace",
        font_size=13,
    )[
        rect(width=width, height=height, rx=8, fill="#1b1e25"),
        [row(line, number) for number, line in enumerate(lines)],
    ]
    write_whole(DOCS / "listing.svg", f"{picture}\n")
