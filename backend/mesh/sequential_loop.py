"""Emits a loop whose iterations do not overlap: on a hardware loop, or closed by a branch.

The homes of all live values are noted at the top of the loop, and the bottom of the loop restores them. So
they are the same on every path to the top and to the end, however many iterations run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set

from attrs import evolve, frozen

from backend import mir
from backend.mesh.block_scheduler import BlockScheduler
from backend.mesh.emitter import BundleEmitter, branch_inputs
from backend.mesh.loop_headers import LoopHeader, LoopHeaderPlanner
from backend.mesh.parallel_copy import emit_parallel_copy
from backend.mir import Block, Carried, Loop, Operation, Temp
from backend.result import Phase, Section

# Emits one iteration, given the values that are live after it and operations to add to its last block.
BodyEmitter = Callable[[Set[Temp], Sequence[Operation]], None]


@frozen
class _Counting:
    """The operations that count one loop. Each branch is a list whose last operation is the branch itself."""

    setup: Sequence[Operation]
    skip: Sequence[Operation]  # branches past a loop with no iterations
    counters: tuple[Carried, ...] = ()  # this and the rest are empty for a hardware loop
    decrement: Sequence[Operation] = ()
    back_branch: Sequence[Operation] = ()


class SequentialLoopEmitter:
    """Emits the control code and the copies around a loop's body."""

    def __init__(self, scheduler: BlockScheduler, emitter: BundleEmitter, headers: LoopHeaderPlanner) -> None:
        self._scheduler = scheduler
        self._state = scheduler.state
        self._control = scheduler.state.target.loop_control
        self._emitter = emitter
        self._headers = headers

    def emit(
        self,
        loop: Loop,
        header: LoopHeader,
        emit_body: BodyEmitter,
        top: str,
        done: str,
    ) -> None:
        """Emit a loop that repeats from the label `top` and is followed by the label `done`."""
        state, emitter = self._state, self._emitter
        level, counting = loop.level, self._count(loop)
        header = evolve(header, carried=(*header.carried, *counting.counters))

        skip_inputs = branch_inputs(counting.skip)
        self._scheduler.schedule(Block((*counting.setup, *counting.skip[:-1])), header.live_in | skip_inputs)
        if counting.setup:  # an instruction that arms a hardware loop may name the loop's start
            state.timeline.set_label(counting.setup[-1], top)
        at_top = self._headers.enter(header, skip_inputs)
        emitter.branch(counting.skip, done)
        emitter.end_block()

        state.restore_homes(at_top)
        emitter.label(top, starts=level)
        around, emitter.section = emitter.section, Section(loop.info, Phase.BODY)
        leave = [loop.exit] if loop.exit and loop.count is not None else []
        tested = branch_inputs(leave) | branch_inputs(counting.back_branch)
        next_values = {variable.value: variable.next for variable in header.carried}
        tail = [*counting.decrement, *counting.back_branch[:-1]]
        emit_body({*header.live, *next_values.values(), *tested}, tail)
        at_bottom = {home: next_values.get(temp, temp) for home, temp in at_top.items()}
        emit_parallel_copy(self._scheduler.allocator, at_bottom, (), tested)
        emitter.branch(leave, done)
        emitter.branch(counting.back_branch, top)
        emitter.end_block()
        if level is not None:
            emitter.end_hardware_loop(level)
        emitter.section = around

        emitter.label(done)
        state.restore_homes(at_top)

    def _count(self, loop: Loop) -> _Counting:
        if loop.count is None:
            assert loop.exit
            return _Counting((), (), back_branch=[loop.exit])
        if loop.level is None:
            return self._count_by_branch(loop, loop.count)
        setup = self._control.arm(loop.level, loop.count)
        skip = self._control.skip(loop.level, loop.count)
        return _Counting(mir.counting(loop, setup), mir.counting(loop, skip))

    def _count_by_branch(self, loop: Loop, count: Temp | int) -> _Counting:
        target = self._state.target
        setup, init = target.builder.move(count, target.data_class) if isinstance(count, int) else ([], count)
        always_runs = isinstance(count, int) and count > 0
        skip = [] if always_runs else self._control.skip(None, init)
        counter, decrement = self._control.counter(init)
        setup, skip, decrement = (mir.counting(loop, part) for part in (setup, skip, decrement))
        return _Counting(setup, skip, (counter,), decrement, self._control.back_branch(counter.next))
