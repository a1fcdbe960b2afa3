"""Measures the loop as its author wrote it: how fast it runs, and the bound that its own instructions set.

The pipeliner sees a more constrained loop than that. It has copies that carry flags between iterations, and
its guarded writes wait for the value that they may leave in place. Its bounds are true only of that loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve, frozen

from asm.program import Bundle
from backend import mir
from backend.cycles.stopwatch import Stopwatch
from backend.result import LoopReport
from backend.schedule.bounds import compute_bounds
from backend.schedule.graph import DependenceGraph, EdgeKind
from backend.vliw.ddg import flow_graph, output_delay, result_operand
from backend.vliw.loop_body import LoopBody
from isa.model import Machine

SETTLING_ITERATIONS = 4  # after which the stalls of an interlocked loop have settled


@frozen
class Baseline:
    """The original loop's speed and dependences, against which a new schedule is judged."""

    ii: int  # cycles an iteration, as written
    graph: DependenceGraph  # the dependences that hold however many registers there are
    has_guarded_writes: bool

    def correct_bounds(self, result: LoopReport, has_flag_copies: bool) -> LoopReport:
        """Return the result with no bound, and no claim to be optimal, that only the pipeliner imposed."""
        claimed = result.ii if result.optimal else result.bounds.mii
        suspect = has_flag_copies or self.has_guarded_writes or self.ii < claimed
        if suspect and compute_bounds(self.graph).mii < claimed:
            return self._with_own_bounds(result)
        return result

    def report_original(self, result: LoopReport) -> LoopReport:
        """Return the figures of the original, to stand in for those of a schedule that was not taken."""
        return evolve(
            self._with_own_bounds(result),
            ii=self.ii,
            stages=1,
            expansion=1,
            slots=(),
            method="original",
            pipelined=False,
            notes=(),
            label=None,
        )

    def _with_own_bounds(self, result: LoopReport) -> LoopReport:
        return evolve(
            result,
            graph=self.graph,
            bounds=compute_bounds(self.graph),
            optimal=False,
            slots=tuple(evolve(slot, node=None) for slot in result.slots),
            attempts=(),
            unsplit=None,
            splits=(),
        )


def baseline_of(bundles: Sequence[Bundle], loop: mir.Loop, machine: Machine) -> Baseline:
    """Return the baseline of a loop's body, given both as written and lifted with nothing added."""
    body = LoopBody(loop.block.operations, loop.carried, loop.block.memory)
    graph = flow_graph(body, machine)
    needed = set()
    overwritten = {}
    for read in body.reads:
        operand = body.operations[read.node].instruction.operand(read.operand)
        if operand.read:
            needed.add((read.node, read.temp, read.distance))
        else:
            overwritten[read.node, read.temp, read.distance] = operand

    edges = []
    for edge in graph.edges:
        key = (edge.sink, edge.value, edge.distance)
        if isinstance(edge.value, mir.Temp) and key in overwritten and key not in needed:
            # A guarded write does not read the old value. It only has to land after it.
            first = result_operand(body.operations[edge.source], edge.value)
            second = overwritten[edge.sink, edge.value, edge.distance]
            edges.append(evolve(edge, kind=EdgeKind.OUTPUT, delay=output_delay(first, second, machine)))
        else:
            edges.append(edge)
    return Baseline(
        _cycles_per_iteration(bundles, machine), evolve(graph, edges=tuple(edges)), bool(overwritten)
    )


def _cycles_per_iteration(bundles: Sequence[Bundle], machine: Machine) -> int:
    """Return the cycles of an iteration, with the stalls that it has when every guard is true."""
    watch = Stopwatch.started(machine, bundles, slowest=True)
    watch.run([*bundles] * (SETTLING_ITERATIONS - 1))
    start = watch.cycles
    watch.run(bundles)
    return watch.cycles - start
