"""What a back end gives back: the program, and for each innermost loop the evidence that the views show."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from attrs import field, frozen

from asm.program import Program
from backend import mir
from backend.cost_model import CostModel
from backend.cycles.formula import CycleFormula
from backend.schedule.bounds import Bounds
from backend.schedule.graph import DependenceGraph
from backend.schedule.result import Attempt
from lang.diagnostics import Span

Position = tuple[int, int]  # a PE's row and column


@frozen
class ScheduledOp:
    """One operation of one iteration, where the schedule put it."""

    time: int  # the cycle within the iteration, so its stage is `time // ii`
    label: str  # in source names
    text: str  # as assembly
    span: Span | None = None
    node: int | None = None  # in `LoopReport.graph`; None for a routing copy
    units: tuple[tuple[str, int], ...] = ()  # each unit that it holds, with the cycles since its issue
    pe: Position | None = None
    sources: tuple[Position, ...] = ()  # the neighbours that it reads
    bank: int | None = None
    copy: bool = False  # added to route a value or to split a recurrence


@frozen
class Split:
    """One step of recurrence splitting."""

    what: str  # such as "copied `t` for its late reader"
    rec_mii_before: int
    rec_mii_after: int


@frozen
class LoopReport:
    loop: mir.Loop
    graph: DependenceGraph  # the DDG that was scheduled
    bounds: Bounds  # of `graph`
    ii: int
    stages: int
    registers: int
    optimal: bool  # no lower II exists for this graph, by a true bound or a proof
    slots: tuple[ScheduledOp, ...]
    method: str  # the scheduler or mapper that found it
    attempts: tuple[Attempt, ...] = ()
    pipelined: bool = True
    fallback: str | None = None  # why a slower method had to take over, if one did
    expansion: int = 1  # kernel copies made by modulo variable expansion
    unsplit: tuple[DependenceGraph, Bounds] | None = None  # before splitting, if that changed anything
    splits: tuple[Split, ...] = ()
    bound_note: str | None = None  # why `lower_bound` exceeds MII
    lower_bound: int = 0  # a true bound on II stronger than MII, where there is one
    notes: tuple[str, ...] = ()
    stalls: int = 0  # cycles that each pass takes beyond its II, on a machine that stands still for some
    label: str | None = None  # of the first bundle that repeats
    formula: CycleFormula | None = None  # found once the program is finished; None if nothing repeats


@frozen
class GeneratedCode:
    program: Program
    loops: tuple[LoopReport, ...]  # the innermost loops, in program order
    banks: Mapping[str, tuple[int, ...]] = field(factory=dict)  # by array, where memory is banked
    notes: tuple[str, ...] = ()  # about the whole kernel, such as a fallback or spills
    # The local arrays that lie on the stack, each with its offset from the caller's stack pointer.
    on_stack: Mapping[str, int] = field(factory=dict)


@frozen
class TrialSchedule:
    """What scheduling one innermost loop on its own gave."""

    ii: int
    stages: int
    size: int  # bundles, with the prolog, the epilog and any short loop


class Backend(Protocol):
    """One compilation's code generator, made from the machine, a `Toolbox`, the options and a `Progress`."""

    @property
    def cost_model(self) -> CostModel:
        """The estimates by which the tuner compares code that it has not scheduled."""

    def bound(self, loop: mir.Loop) -> int:
        """A cheap lower bound on the II of an innermost loop."""

    def trial(self, loop: mir.Loop, ceiling: int) -> TrialSchedule | None:
        """Schedule an innermost loop, or give up above an II of `ceiling`.

        Results are remembered by the loop's structure, since `generate` will meet the winner again.
        """

    def generate(self, selected: mir.MachineFunction, max_stages: int | None = None) -> GeneratedCode:
        """Return the whole program, however long. A mesh keeps its pipelines within `max_stages`."""
