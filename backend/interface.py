"""What the driver and the tuner ask of a back end. The mesh and the VLIW code generators each provide it."""

from __future__ import annotations

from typing import Protocol

from attrs import frozen

from backend import mir
from backend.cost_model import CostModel
from backend.result import GeneratedCode
from lang.diagnostics import Diagnostic


class OutOfRegisters(Diagnostic):
    """Vectorised code needs more registers than there are, of a class that cannot be spilled."""


@frozen
class TrialSchedule:
    """The outcome of scheduling one innermost loop on its own."""

    ii: int
    stages: int
    size: int  # bundles, with the prolog, the epilog and any short loop
    copies: int = 1  # of the loop in its kernel
    sequential: int | None = None  # the cycles of an iteration in the short loop, if they are known


class Backend(Protocol):
    """The code generator of one compilation. `driver.make_backend` makes the one that suits a machine."""

    @property
    def cost_model(self) -> CostModel:
        """Return the estimates by which the tuner compares code that it has not scheduled."""

    def bound(self, loop: mir.Loop) -> int:
        """Return a lower bound on the II of an innermost loop, without scheduling it."""

    def trial(self, loop: mir.Loop, ceiling: int) -> TrialSchedule | None:
        """Schedule an innermost loop, or give up above an II of `ceiling`.

        Results are remembered by the loop's structure, since `generate` will meet the winner again.
        """

    def generate(self, selected: mir.MachineFunction, max_stages: int | None = None) -> GeneratedCode:
        """Return the whole program, however long. A mesh keeps its pipelines within `max_stages`."""
