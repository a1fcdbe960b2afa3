"""The names by which the page's parts refer to one operation, one loop or one line of the source."""

from __future__ import annotations

from attrs import frozen

from asm.program import Operation, Origin
from backend.driver import Compilation
from backend.result import Instance, LoopReport, ScheduledOp
from kc.analysis.labels import Labeller
from kc.analysis.profile import Kind, Profile, name_loops
from kc.views.drawing.model import STAGE_FILLS, Attributes
from lang.diagnostics import Source, Span
from lang.layers import Layer

WHOLE_CALL = "call"  # the `data-view` of the first screen


@frozen(eq=False)
class PageLoop:
    """An innermost loop, with what the page calls it."""

    number: int  # from 0 for the hottest
    name: str  # as in the profile, and unlike any other loop's
    cycles: int
    report: LoopReport  # with labels that tell its operations apart

    def link(self, slot: ScheduledOp) -> Attributes:
        """Return the attributes of an element that shows one of the loop's operations."""
        return {"data-op": f"{self.number}.{slot.id}"}

    def stage_class(self, slot: ScheduledOp) -> str:
        return stage_class(slot.time // self.report.ii)


class Links:
    """The loops and the source files of one page."""

    def __init__(self, compilation: Compilation, profile: Profile) -> None:
        names = {}
        for row, name in name_loops(profile).items():
            if row.report and row.kind is not Kind.SHORT:
                names[row.report.loop.info] = name
        labeller = Labeller(compilation)
        self.loops: list[PageLoop] = []
        for report in sorted(compilation.generated.loops, key=lambda report: -profile.cycles_of(report)):
            name, cycles = names[report.loop.info], profile.cycles_of(report)
            self.loops.append(PageLoop(len(self.loops), name, cycles, labeller.relabel(report)))
        self.loop_of = {loop.report.loop.info: loop for loop in self.loops}
        self.lines: dict[Source, set[int]] = {compilation.code.span.source: set()}  # those that have a key
        self._files = {compilation.code.span.source: 0}
        self.layer_lines: dict[Layer, str | None] = {}  # the line that runs each layer of a network
        for row in profile.loops:
            for layer in row.layers:
                self.layer_lines.setdefault(layer, self.line_key(row.span.inlined_at or row.span))

    def line_key(self, span: Span | None) -> str | None:
        """Return what names a line, and note that the page must show it."""
        if span is None:
            return None
        self.lines.setdefault(span.source, set()).add(span.line)
        return self.key_of(span.source, span.line)

    def call_key(self, span: Span | None) -> str | None:
        """Return what names the line that calls the helper from which some code came, if it came from one."""
        return self.line_key(span.inlined_at if span else None)

    def key_of(self, source: Source, line: int) -> str:
        """Return what names a line: its number, which in any but the kernel's own file follows the file's."""
        file = self._files.setdefault(source, len(self._files))
        return f"{file}:{line}" if file else str(line)

    def of_instruction(self, operation: Operation) -> Attributes:
        """Return the attributes of an emitted instruction, from the identity that its back end gave it."""
        instance = operation.instance
        if not isinstance(instance, Instance):
            return {
                "data-line": self.line_key(operation.source) or "",
                "data-call": self.call_key(operation.source),
            }
        key = f"{self.loop_of[instance.loop].number}.{instance.operation}"
        return {"data-op": key, "data-pass": f"{instance.phase.name.lower()} {instance.iteration}"}

    def describe_loops(self) -> list[dict[str, object]]:
        """Return what the scripts need to know of each loop, and of each of its operations by id."""
        described: list[dict[str, object]] = []
        for loop in self.loops:
            report = loop.report
            operations = {}
            for slot in report.slots:
                line, call = self.line_key(slot.span), self.call_key(slot.span)
                operations[slot.id] = (slot.label, slot.time, line, call, slot.pe, is_route(slot))
            header = self.line_key(report.loop.info.span)
            described.append({"name": loop.name, "ii": report.ii, "line": header, "operations": operations})
        return described


def is_route(slot: ScheduledOp) -> bool:
    """Return whether an operation only brings a value across a mesh, so that its label is that value's."""
    return slot.operation is not None and slot.operation.origin is Origin.ROUTING_COPY


def layer_view(layer: Layer) -> str:
    """Return the `data-view` of a network's layer."""
    return f"layer-{layer.number}"


def stage_class(stage: int) -> str:
    """Return the CSS class that fills an element with a stage's colour."""
    return f"s{stage % len(STAGE_FILLS)}"
