"""The program, bundle by bundle, each operation with its stage and source line."""

from __future__ import annotations

from attrs import evolve
from rich.text import Text

from asm.printer import format_placed, in_printed_order
from asm.program import Bundle, Operation, Origin, Program
from isa.model import AsmStyle
from kc.views.terminal import WIDTH
from kc.views.text import FAINT, Lines, clip, paragraph, stage_style

_GUTTER = len(" 0000 │ ")
_GAP = "  "


def code(program: Program) -> Lines:
    """Operations of one bundle stand side by side, in as many columns as fit."""
    bundles = [evolve(b, operations=tuple(in_printed_order(program.machine, b))) for b in program.bundles]
    cells = [[_cell(program, operation) for operation in bundle.operations] for bundle in bundles]
    lengths = sorted(len(words) for row in cells for words, _ in row) or [0]
    tag_width = max((len(tag) for row in cells for _, tag in row), default=0)
    usual = lengths[len(lengths) * 9 // 10] + 1 + tag_width  # a rare long one takes two columns
    across = max(1, (WIDTH - _GUTTER + len(_GAP)) // (usual + len(_GAP)))
    pitch = min((WIDTH - _GUTTER + len(_GAP)) // across, lengths[-1] + 1 + tag_width + len(_GAP))
    depth = 0
    for address, (bundle, row) in enumerate(zip(bundles, cells, strict=True)):
        yield from _above(bundle, program.machine.style)
        depth += len(bundle.starts)
        lines = _rows(bundle, row, pitch, tag_width) or [Text(program.machine.style.nop, FAINT)]
        lines += _splits(bundle, row) if depth else []
        for k, line in enumerate(lines):
            first, last = k == 0 and bool(bundle.starts), k == len(lines) - 1 and bool(bundle.ends)
            bracket = "[" if first and last else "┌" if first else "└" if last else "│" if depth else " "
            yield Text.assemble((f"{'' if k else address:>5} ", FAINT), bracket, " ", line)
        depth -= len(bundle.ends)


def _above(bundle: Bundle, style: AsmStyle) -> Lines:
    if bundle.labels:
        yield Text(clip("  " + "  ".join(f"{label}:" for label in bundle.labels), WIDTH), "bold")
    for comment in bundle.comments:
        yield from paragraph(f"      {style.comment} {comment}", FAINT)


def _cell(program: Program, operation: Operation) -> tuple[str, str]:
    words = format_placed(program.machine, operation)
    stage = "" if operation.stage is None else f"s{operation.stage}"
    line = "" if operation.line is None else f"L{operation.line}"
    return words, f"{stage} {line}".strip()


def _rows(bundle: Bundle, cells: list[tuple[str, str]], pitch: int, tag_width: int) -> list[Text]:
    room = WIDTH - _GUTTER
    rows: list[Text] = []
    used = room
    for operation, (words, tag) in zip(bundle.operations, cells, strict=True):
        spanned = -(-(len(words) + 1 + tag_width + len(_GAP)) // pitch)
        width = min(room, spanned * pitch - len(_GAP))
        if used + len(_GAP) + width > room:
            rows.append(Text())
            used = -len(_GAP)
        else:
            rows[-1].append(_GAP)
        used += len(_GAP) + width
        rows[-1].append(
            clip(words, width - tag_width - 1).ljust(width - tag_width), stage_style(operation.stage)
        )
        rows[-1].append(tag.rjust(tag_width), FAINT)
    return rows


def _splits(bundle: Bundle, cells: list[tuple[str, str]]) -> list[Text]:
    """Marks each copy that splits a recurrence with the edge that it split."""
    return [
        Text(clip(f"↑ {words} {operation.note}", WIDTH - _GUTTER), FAINT)
        for operation, (words, _) in zip(bundle.operations, cells, strict=True)
        if operation.origin is Origin.SPLIT_COPY
    ]
