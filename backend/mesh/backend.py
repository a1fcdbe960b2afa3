"""The mesh back end: from selected code to a program.

bodies for the mapper -> mappings and banks -> blocks and pipelines in program order -> bundles
"""

from __future__ import annotations

from attrs import evolve

from asm.program import Program, Word
from backend import mir
from backend.interface import TrialSchedule
from backend.mesh import loop_report
from backend.mesh.block_scheduler import BlockScheduler
from backend.mesh.codegen import MeshCodeGenerator
from backend.mesh.cost_model import MeshCostModel
from backend.mesh.data_placement import DataPlacer
from backend.mesh.frame import BankFrame
from backend.mesh.loop_body import mesh_loop_body
from backend.mesh.loop_mapper import LoopMapper
from backend.mesh.mapping.bounds import lower_bounds
from backend.mesh.prolog_epilog import MappedLoop
from backend.mesh.regalloc import MeshRegisterAllocator
from backend.mesh.router import BlockRouter
from backend.mesh.stalls import stall
from backend.mesh.target import MeshTarget
from backend.mir import Loop, MachineFunction
from backend.options import Options, Progress
from backend.result import GeneratedCode
from backend.select import InstrBuilder
from isa.model import Machine


class MeshBackend:
    def __init__(self, machine: Machine, builder: InstrBuilder, options: Options, progress: Progress) -> None:
        self.cost_model = MeshCostModel(machine)
        self.machine = machine
        self.options = options
        self.hardware = MeshTarget(machine, builder)
        self.mappings = LoopMapper(self.hardware, options, progress)

    def bound(self, loop: Loop) -> int:
        """This and a trial count the cycles for which the mesh stalls as part of the II."""
        body = mesh_loop_body(loop, self.hardware)
        ii = lower_bounds(self.mappings.problem(body, {})).lower_bound if body.operations else 1
        return ii + stall(self.machine, body.operations)

    def trial(self, loop: Loop, ceiling: int) -> TrialSchedule | None:
        body = mesh_loop_body(loop, self.hardware)
        if body.obstacle:
            return None
        highest = max(1, ceiling - stall(self.machine, body.operations))
        outcome = self.mappings.solve(body, self.mappings.problem(body, {}), highest)
        if outcome.mapping is None:
            return None
        pipeline = MappedLoop(self.hardware, body, outcome)
        cycles = pipeline.ii + pipeline.stalls
        return TrialSchedule(cycles, pipeline.stages, pipeline.size) if cycles <= ceiling else None

    def generate(self, selected: MachineFunction, max_stages: int | None = None) -> GeneratedCode:
        bodies = [mesh_loop_body(loop, self.hardware) for loop in mir.loops(selected.body) if loop.innermost]
        plan = DataPlacer(selected, bodies, self.mappings, max_stages).plan()
        layout = BankFrame(selected)
        pipelines = {loop: pipeline.laid_out(layout) for loop, pipeline in plan.pipelines.items()}
        router = BlockRouter(self.hardware, layout, thrifty=self.options.objective == "energy")
        generator = MeshCodeGenerator(BlockScheduler(MeshRegisterAllocator(router), plan.banks), pipelines)
        bank = generator.kernel(selected)
        program = Program(
            self.machine,
            selected.signature,
            tuple(generator.assembly.bundles),
            layout.storage(plan.banks),
            layout.arguments(),
            None if bank is None else Word(layout.result, (bank,)),
        )
        results = tuple(
            loop_report.pipelined(pipelines[body.loop], self.options.pipeline and max_stages != 1)
            if body.loop in pipelines
            else loop_report.sequential(body, generator.sequential[body.loop], plan.outcomes.get(body.loop))
            for body in bodies
        )
        results = tuple(evolve(result, label=generator.labels.get(result.loop)) for result in results)
        notes = []
        if max_stages:
            depth = "1 stage" if max_stages == 1 else f"{max_stages} stages"
            notes.append(f"pipelines were cut to {depth} to fit the instruction memory")
        if layout.spilled_words:
            notes.append(f"registers ran short, and spills take {4 * layout.spilled_words} bytes of memory")
        banks = {array.name: plan.banks[array] for array in selected.arrays}
        return GeneratedCode(program, results, banks, tuple(notes))
