"""Pipelines one loop whose registers were chosen by hand, to stand where that loop stood."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from asm.program import Bundle, Origin
from backend import mir
from backend.mir import Temp
from backend.options import Options, quiet
from backend.result import LoopReport
from backend.select import InstrBuilder
from backend.vliw.backend import verified
from backend.vliw.control import Control
from backend.vliw.frame import Area, Frame
from backend.vliw.lir import Precoloured
from backend.vliw.loop_lowering import LoopLowering
from backend.vliw.loop_report import report_loop
from backend.vliw.pipeliner import Pipeliner
from backend.vliw.regalloc import allocate_registers
from backend.vliw.register_state import RegisterState
from isa.model import Machine, Register
from lang.diagnostics import Diagnostic


def pipeline_loop(
    loop: mir.Loop,
    machine: Machine,
    options: Options,
    homes: Mapping[Temp, Register],
    keep: Collection[Register] = (),
    level: int = 0,
) -> tuple[tuple[Bundle, ...], LoopReport]:
    """The bundles set up hardware loop `level`, run it, and fall through at their end.

    What the loop reads from outside must be in its home, and each result ends in its own. Invariants are
    left in place, and registers in `keep` are not touched. Unless the loop is expanded or split, every
    value stays in its home throughout.
    """
    builder = InstrBuilder(machine)
    frame = Frame(machine, builder, Area(), keep)
    pipeliner = Pipeliner(frame, options, {})
    planner = LoopLowering(frame, pipeliner, options, quiet, homes)
    planner.control = Control(machine, builder, level)
    invariants = [temp for temp in planner.body_of(loop).invariants if temp in homes]
    given = (*invariants, *(carried.init for carried in loop.carried), loop.count)
    start = RegisterState({homes[temp]: temp for temp in given if isinstance(temp, Temp)})
    left = (*invariants, *(carried.result for carried in loop.carried if carried.result))
    plan = planner.plan((loop,))
    (decision,) = planner.decisions
    after = f"{decision.name}_after"
    ending = Precoloured({homes[temp]: temp for temp in left}, hints=homes)
    lines = allocate_registers((*plan, ending, *frame.jump(after)), frame, start)
    packed = verified(lines, planner.decisions, start, machine)
    if any(op.origin is Origin.SPILL for bundle in packed.bundles for op in bundle.operations):
        raise Diagnostic("this loop leaves too few registers free to pipeline it", loop.info.span)
    bundles = (*packed.bundles, Bundle(labels=(after,)))
    return bundles, report_loop(decision, packed, pipeliner, machine)
