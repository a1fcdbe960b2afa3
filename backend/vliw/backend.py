"""The VLIW back end, as its list of passes.

selected code -> order -> flags -> plan (pipeline, layout) -> allocate -> pack -> verify -> compact -> program
"""

from __future__ import annotations

from collections.abc import Sequence

from asm.program import Program
from backend import mir
from backend.interface import TrialSchedule
from backend.options import Options, Progress
from backend.result import GeneratedCode
from backend.select import InstrBuilder
from backend.vliw import verify
from backend.vliw.calling_convention import call_for
from backend.vliw.condition_flags import rematerialise_flags
from backend.vliw.cost_model import VliwCostModel
from backend.vliw.frame import Area, Frame
from backend.vliw.lir import Line
from backend.vliw.loop_lowering import Decision, LoopLowering
from backend.vliw.loop_report import report_loop
from backend.vliw.packetizer import Packed, packetize
from backend.vliw.pipeliner import Memory, Pipeliner
from backend.vliw.pressure_scheduler import reduce_pressure
from backend.vliw.regalloc import allocate_registers
from backend.vliw.register_state import RegisterState
from backend.vliw.remove_nops import remove_nops
from isa.model import Machine


class VliwBackend:
    def __init__(self, machine: Machine, builder: InstrBuilder, options: Options, progress: Progress) -> None:
        self.cost_model = VliwCostModel(machine)
        self._machine, self._builder, self._options, self._progress = machine, builder, options, progress
        self._memory: Memory = {}
        self._frame = Frame(machine, builder, Area())
        self._pipeliner, self._planner = self._passes(self._frame)

    def bound(self, loop: mir.Loop) -> int:
        loop = self._prepared(loop)
        return self._pipeliner.best_bound(self._planner.body_of(loop)) + self._penalty(loop)

    def trial(self, loop: mir.Loop, ceiling: int) -> TrialSchedule | None:
        """A taken branch counts in the II of a loop that needs one."""
        (thin,) = reduce_pressure((loop,), self._frame)
        loop = self._prepared(thin)
        (_, length), penalty = self._planner.in_turn(loop), self._penalty(loop)
        found, _ = self._planner.decide(loop, min(length - 1, ceiling - penalty))
        if found:
            ii, stages, copies = found.schedule.ii, found.schedule.stages, found.colouring.copies
            return TrialSchedule(ii + penalty, stages, ii * (2 * (stages - 1) + copies) + length)
        return TrialSchedule(length + penalty, 1, length) if length + penalty <= ceiling else None

    def generate(self, selected: mir.MachineFunction, max_stages: int | None = None) -> GeneratedCode:
        machine, cores, size = self._machine, self._options.cores, 0
        body = rematerialise_flags(reduce_pressure(selected.body, self._frame), machine, self._builder)
        while True:
            call = call_for(selected, machine, self._builder, cores, size)
            pipeliner, planner = self._passes(call.frame)
            plan = (*call.prologue, *planner.plan(body), *call.epilogue, planner.control.halt())
            lines = allocate_registers(plan, call.frame, call.start)
            if call.fits:
                break
            size = call.needed
        packed = verified(lines, planner.decisions, call.start, machine)
        bundles = remove_nops(packed.bundles, machine)
        arrays = tuple(call.storage())
        program = Program(machine, selected.signature, bundles, arrays, call.arguments, call.result, cores)
        loops = tuple(report_loop(decision, packed, pipeliner, machine) for decision in planner.decisions)
        notes = (f"{call.needed} bytes of memory hold spilled values",) if call.needed else ()
        return GeneratedCode(program, loops, notes=notes, on_stack=call.on_stack)

    def _passes(self, frame: Frame) -> tuple[Pipeliner, LoopLowering]:
        pipeliner = Pipeliner(frame, self._options, self._memory)
        return pipeliner, LoopLowering(frame, pipeliner, self._options, self._progress)

    def _prepared(self, loop: mir.Block | mir.Loop) -> mir.Loop:
        (part,) = rematerialise_flags((loop,), self._machine, self._builder)
        assert isinstance(part, mir.Loop)
        return self._planner.control.with_usable_exit(part)

    def _penalty(self, loop: mir.Loop) -> int:
        return self._machine.branch_penalty if self._planner.control.level(loop) is None else 0


def verified(
    lines: Sequence[Line], decisions: Sequence[Decision], start: RegisterState, machine: Machine
) -> Packed:
    """Packs allocated lines, and checks every step that led to the bundles."""
    for found in (decision.pipelined for decision in decisions if decision.pipelined):
        verify.check_loop(found.form.body, found.schedule, found.colouring, machine)
    verify.check_allocation(
        lines, [*start.held.items(), *((slot, temp) for temp, slot in start.saved.items())]
    )
    packed = packetize(lines, machine)
    for stretch in packed.stretches:
        verify.check_stretch(stretch, machine)
    return packed
