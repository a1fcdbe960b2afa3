"""Emits an `If`: a branch past its body, and the copies after which both ways have the same homes.

The ways join as they do at the end of a loop that may be skipped, so the homes are planned as for a loop that
runs once, whose variables are the merged values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Set

from backend.mesh.block_scheduler import BlockScheduler
from backend.mesh.emitter import BundleEmitter, branch_inputs
from backend.mesh.loop_headers import LoopHeaderPlanner
from backend.mesh.parallel_copy import emit_parallel_copy
from backend.mesh.sequential_loop import BodyEmitter
from backend.mir import Block, Carried, If, Loop, Temp
from lang.middle.ir import LoopInfo


class IfEmitter:
    """Emits the control code and the copies around the body of an `If`."""

    def __init__(self, scheduler: BlockScheduler, emitter: BundleEmitter, headers: LoopHeaderPlanner) -> None:
        self._scheduler = scheduler
        self._emitter = emitter
        self._headers = headers
        self._ifs_on_line: Counter[int] = Counter()

    def emit(self, region: If, live_out: Set[Temp], emit_body: BodyEmitter) -> None:
        """Emit a region, after which the values in `live_out` are needed."""
        state, emitter = self._scheduler.state, self._emitter
        variables = tuple(Carried(each.result, each.before, each.inside, None) for each in region.merged)
        inside = {merged.result: merged.inside for merged in region.merged}
        once = Loop(1, variables, region.body, LoopInfo(region.decision.span))
        header = self._headers.plan(once, live_out - inside.keys())

        test = region.test.operations
        self._scheduler.schedule(Block(test[:-1]), header.live_in | branch_inputs(test))
        at_fork = self._headers.enter(header, branch_inputs(test))
        # What only the body reads need not be put back after it.
        at_join = {home: temp for home, temp in at_fork.items() if temp in live_out}
        end = self._end_label(region)
        emitter.branch(test, end)

        state.restore_homes({home: temp for home, temp in at_fork.items() if temp not in inside})
        wanted = {home: inside.get(temp, temp) for home, temp in at_join.items()}
        emit_body({*(header.live & live_out), *wanted.values()}, ())
        emit_parallel_copy(self._scheduler.allocator, wanted, (), set())
        emitter.end_block()

        emitter.label(end)
        state.restore_homes(at_join)

    def _end_label(self, region: If) -> str:
        line = region.decision.span.line
        self._ifs_on_line[line] += 1
        number = self._ifs_on_line[line]
        return f"L{line}_if_end" if number == 1 else f"L{line}_if{number}_end"
