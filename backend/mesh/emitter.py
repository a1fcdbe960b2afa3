"""Collects stretches of straight-line code into bundles, with their labels, comments and loop marks."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from asm import program
from asm.program import Bundle
from backend.mesh.target import MeshTarget
from backend.mesh.timeline import PlacedInstr, Timeline


class BundleEmitter:
    def __init__(self, hardware: MeshTarget) -> None:
        self.hardware = hardware
        self.bundles: list[Bundle] = []
        self._marks: dict[int, Bundle] = {}
        self._stems: set[str] = set()

    def stem(self, line: int) -> str:
        """A prefix for one loop's labels."""
        stem, twin = f"L{line}", 1
        while stem in self._stems:
            twin += 1
            stem = f"L{line}_{twin}"
        self._stems.add(stem)
        return stem

    def mark(self, label: str, comment: str = "", starts: int | None = None, ahead: int = 0) -> None:
        """Label the next bundle, or the one that is `ahead` of it."""
        position = len(self.bundles) + ahead
        old = self._marks.get(position, Bundle())
        self._marks[position] = Bundle(
            labels=(*old.labels, label),
            starts=old.starts if starts is None else (*old.starts, starts),
            comments=(*old.comments, comment) if comment else old.comments,
        )

    def add(self, timeline: Timeline, length: int | None = None) -> None:
        self.add_issues(timeline.issues, timeline.end if length is None else length)

    def add_issues(self, issues: Iterable[PlacedInstr], length: int) -> None:
        """Issues before cycle 0 are in earlier bundles already."""
        cycles: list[list[program.Operation]] = [[] for _ in range(length)]
        for issue in sorted(issues, key=lambda issue: issue.pe):
            if issue.time >= 0:
                cycles[issue.time].append(issue.assembled(self.hardware))
        for operations in cycles:
            self.bundles.append(
                evolve(self._marks.pop(len(self.bundles), Bundle()), operations=tuple(operations))
            )

    def end_loop(self, level: int) -> None:
        """Close a hardware loop, on a bundle of its own if the last one cannot take it."""
        last = self.bundles[-1]
        branches = any(operation.instruction.branches for operation in last.operations)
        if self._marks or last.ends or (branches and not self.hardware.machine.loops.branch_at_end):
            self.add_issues((), 1)
        self.bundles[-1] = evolve(self.bundles[-1], ends=(level,))
