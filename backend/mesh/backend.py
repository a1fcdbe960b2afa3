"""The mesh back end: from selected code to a program.

    bodies for the mapper -> mappings and banks -> blocks and pipelines in program order -> bundles

A program that overflows the instruction memory, with no unrolling left to give up, gets shallower pipelines.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from asm.program import Program, Word
from backend import code
from backend.code import Code, Loop
from backend.mesh import evidence
from backend.mesh.allocator import Allocator
from backend.mesh.blocks import Scheduler
from backend.mesh.body import Body, body_of
from backend.mesh.control import Generator
from backend.mesh.hardware import Hardware
from backend.mesh.layout import Layout
from backend.mesh.mapping.bounds import lower_bounds
from backend.mesh.mappings import Mappings
from backend.mesh.pipeline import Pipeline
from backend.mesh.placement import Planner
from backend.mesh.router import Router
from backend.mesh.stalls import stall
from backend.options import Options, Progress
from backend.result import Generated, TooLarge, Trial
from backend.select import Toolbox
from isa.model import Machine

STAGE_LIMITS = (None, 3, 2, 1)
HOPELESS = 4  # shallower pipelines do not shrink a program this many times


class MeshBackend:
    def __init__(self, machine: Machine, toolbox: Toolbox, options: Options, progress: Progress) -> None:
        self.machine = machine
        self.options = options
        self.hardware = Hardware(machine, toolbox)
        self.mappings = Mappings(self.hardware, options, progress)

    def bound(self, loop: Loop) -> int:
        """This and a trial count the cycles for which the mesh stalls as part of the II."""
        body = body_of(loop, self.hardware)
        ii = lower_bounds(self.mappings.problem(body, {})).mii if body.operations else 1
        return ii + stall(self.machine, body.operations)

    def trial(self, loop: Loop, ceiling: int) -> Trial | None:
        body = body_of(loop, self.hardware)
        if body.obstacle:
            return None
        highest = max(1, ceiling - stall(self.machine, body.operations))
        outcome = self.mappings.solve(body, self.mappings.problem(body, {}), highest)
        if outcome.mapping is None:
            return None
        pipeline = Pipeline(self.hardware, body, outcome)
        cycles = pipeline.ii + pipeline.stalls
        return Trial(cycles, pipeline.stages, pipeline.size) if cycles <= ceiling else None

    def generate(self, selected: Code) -> Generated:
        loops = list(code.loops(selected.body))
        bodies = [body_of(loop, self.hardware) for loop in loops if loop.innermost]
        chosen = self.options.unroll is None and any(
            loop.info.unrolled > 1 and loop.info.requested_unroll is None for loop in loops
        )
        sizes = []
        for stages in STAGE_LIMITS[:1] if chosen or not bodies or not self.options.pipeline else STAGE_LIMITS:
            generated = self._generate(selected, bodies, stages)
            sizes.append(len(generated.program.bundles))
            if sizes[-1] <= self.machine.max_bundles:
                return generated
            if sizes[-1] > HOPELESS * self.machine.max_bundles:
                break
        raise TooLarge(min(sizes))

    def _generate(self, selected: Code, bodies: Sequence[Body], stages: int | None) -> Generated:
        plan = Planner(selected, bodies, self.mappings, stages).plan()
        layout = Layout(selected)
        pipelines = {loop: pipeline.laid_out(layout) for loop, pipeline in plan.pipelines.items()}
        router = Router(self.hardware, layout, thrifty=self.options.objective == "energy")
        generator = Generator(Scheduler(Allocator(router), plan.banks), pipelines)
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
            evidence.pipelined(pipelines[body.loop], self.options.pipeline and stages != 1)
            if body.loop in pipelines
            else evidence.sequential(body, generator.sequential[body.loop], plan.outcomes.get(body.loop))
            for body in bodies
        )
        results = tuple(evolve(result, label=generator.labels.get(result.loop)) for result in results)
        notes = []
        if stages:
            notes.append(
                f"pipelines were cut to {stages} stage{'s' * (stages > 1)} to fit the instruction memory"
            )
        if layout.spilled_words:
            notes.append(f"registers ran short, and spills take {4 * layout.spilled_words} bytes of memory")
        banks = {array.name: plan.banks[array] for array in selected.arrays}
        return Generated(program, results, banks, tuple(notes))
