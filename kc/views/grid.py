"""A mesh's reservation table: the grid in each cycle of the kernel, with its routes and banks.

An arrow on a cell's border is an operand that comes from the neighbour on that side. On a torus, one on the
grid's outer edge has come round from the far side.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from itertools import groupby

from rich.text import Text

from backend.result import Position, ScheduledOp
from isa.model import Grid, Machine
from kc.views.terminal import WIDTH
from kc.views.text import FAINT, Lines, count, fit, heading, paragraph, squeeze, stage_style

MOST_CYCLES = 12  # a longer kernel is easier to read as code
_GUTTER = len("  bank 00 ═")
_WIDEST = 22  # characters in a cell
_TALLEST = 3  # lines in a cell
_NARROW_CELL = 8  # below this width, a label cannot spare a margin
_MOST_UNCROPPED = 16  # PEs

# By the step from the reader to the neighbour that it reads.
ARROWS = {
    (0, -1): "→",
    (0, 1): "←",
    (-1, 0): "↓",
    (1, 0): "↑",
    (-1, -1): "↘",
    (-1, 1): "↙",
    (1, -1): "↗",
    (1, 1): "↖",
}
_SHARED_ARROWS = {(1, 1): "⤫", (1, 0): "↕", (0, 1): "↔"}  # where two arrows fall on one place

Canvas = list[list[tuple[str, str]]]  # characters with their styles


def render_grids(slots: Sequence[ScheduledOp], ii: int, machine: Machine) -> Lines:
    """Yield a picture of the grid for each of the kernel's first cycles."""
    assert machine.grid is not None
    by_cycle: dict[int, list[ScheduledOp]] = defaultdict(list)
    for slot in slots:
        if slot.pe is not None:
            by_cycle[slot.time % ii].append(slot)
    if not by_cycle:
        return
    yield from heading(
        "Mapping", "operations follow their stages; (v) routes v; arrows bring operands; ═ is a bank"
    )
    rows, columns = busy_window(machine.grid, [slot.pe for slot in slots if slot.pe])
    if len(rows) * len(columns) < len(machine.grid.pes):
        yield from paragraph(
            f"Only PEs ({rows[0]},{columns[0]}) to ({rows[-1]},{columns[-1]}) have work.", FAINT
        )
    longest = max(len(_label(slot, ii)) for slot in slots)
    width = max(1, min(_WIDEST, longest + 1, (WIDTH - _GUTTER - 1) // len(columns) - 1))
    height = _cell_height({_label(slot, ii) for slot in slots if not slot.copy}, width)
    for cycle in range(min(ii, MOST_CYCLES)):
        canvas = _empty_canvas(len(rows), len(columns), width, height)
        for slot in by_cycle[cycle]:
            _draw_operation(canvas, (rows[0], columns[0]), machine.grid, (width, height), slot, ii)
        for y, row in enumerate(canvas):
            row_here = rows[0] + y // (height + 1) if y % (height + 1) == 1 else None
            beside = [slot for slot in by_cycle[cycle] if slot.pe and slot.pe[0] == row_here]
            line = (
                _bank_gutter(machine, beside)
                if y
                else Text().append(f"  cycle {cycle}".ljust(_GUTTER), "bold")
            )
            for style, run in groupby(row, lambda cell: cell[1]):
                line.append("".join(character for character, _ in run), style)
            yield line
    if ii > MOST_CYCLES:
        yield from paragraph(f"The code shows the other {count(ii - MOST_CYCLES, 'cycle')}.", FAINT)


def busy_window(grid: Grid, busy: list[Position]) -> tuple[range, range]:
    """Return the rows and columns to draw. A large grid loses its idle margins, to make room for labels."""
    if len(grid.pes) <= _MOST_UNCROPPED:
        return range(grid.rows), range(grid.columns)
    rows, columns = zip(*busy, strict=True)
    return range(min(rows), max(rows) + 1), range(min(columns), max(columns) + 1)


def _label(slot: ScheduledOp, ii: int) -> str:
    return f" {slot.time // ii} ({slot.label})" if slot.copy else f" {slot.time // ii} {slot.label}"


def _cell_height(labels: Set[str], width: int) -> int:
    """Return the fewest lines in which a cell tells these labels apart."""
    for height in range(1, _TALLEST):
        if len({tuple(_cell_lines(label, width, height)) for label in labels}) == len(labels):
            return height
    return _TALLEST


def _cell_lines(label: str, width: int, height: int) -> list[str]:
    """Return a label as the lines of a cell."""
    margin = "" if width < _NARROW_CELL else " "
    room = width - len(margin)
    words = squeeze(label.removeprefix(" "), room)
    lines = []
    for _ in range(height - 1):
        between_terms = max(words.rfind("[", 0, room + 1), words.rfind("*", 0, room) + 1)
        cut = between_terms if between_terms > 0 and len(words) > room else room
        lines.append(words[:cut])
        words = words[cut:]
    return [margin + fit(line, room) for line in (*lines, words)]


def _empty_canvas(rows: int, columns: int, width: int, height: int) -> Canvas:
    def rule(left: str, fill: str, between: str, right: str) -> list[tuple[str, str]]:
        return [(character, FAINT) for character in left + between.join([fill * width] * columns) + right]

    canvas = []
    for row in range(rows):
        canvas.append(rule("├", "─", "┼", "┤") if row else rule("┌", "─", "┬", "┐"))
        canvas += [rule("│", " ", "│", "│") for _ in range(height)]
    return [*canvas, rule("└", "─", "┴", "┘")]


def _draw_operation(
    canvas: Canvas, corner: Position, grid: Grid, size: tuple[int, int], slot: ScheduledOp, ii: int
) -> None:
    """Draw an operation's label in its cell, and its operands' arrows on the cell's border."""
    assert slot.pe is not None
    width, height = size
    top = (slot.pe[0] - corner[0]) * (height + 1)
    left = (slot.pe[1] - corner[1]) * (width + 1)
    style = stage_style(slot.time // ii)
    for y, line in enumerate(_cell_lines(_label(slot, ii), width, height), top + 1):
        canvas[y][left + 1 : left + 1 + width] = [(character, style) for character in line.ljust(width)]
    for source in slot.sources:
        down, across = direction(grid, slot.pe, source)
        if down or across:
            x = left + {-1: 0, 0: (width + 1) // 2, 1: width + 1}[across]
            y = top + {-1: 0, 0: 1, 1: height + 1}[down]
            arrow = ARROWS[down, across]
            drawn, drawn_style = canvas[y][x]
            if drawn_style != FAINT and drawn != arrow:
                arrow = _SHARED_ARROWS[abs(down), abs(across)]
            canvas[y][x] = (arrow, "bold")


def direction(grid: Grid, reader: Position, source: Position) -> tuple[int, int]:
    """Return the way from a reader to its source, down and across, each as -1, 0 or 1."""
    output = grid.output(reader, source)
    link = next((link for link in grid.links if output and link.name == output.link), None)
    down, across = (link.rows, link.columns) if link else (0, 0)
    return max(-1, min(1, down)), max(-1, min(1, across))


def _bank_gutter(machine: Machine, slots: list[ScheduledOp]) -> Text:
    """Return the margin of a row, which names the banks that these operations access."""
    banks = sorted({slot.bank for slot in slots if slot.bank is not None})
    if not banks:
        return Text(" " * _GUTTER)
    name = f"bank {','.join(map(str, banks))}" if len(machine.memory.banks) > 1 else "memory"
    return Text(f"{name} ═".rjust(_GUTTER)[-_GUTTER:])
