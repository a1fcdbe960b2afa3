"""Lays out the whole kernel: its blocks in turn, the loops around them, and the pipelines within.

Code is generated in program order, and values stay wherever they were made until something needs them
elsewhere. At the top of a loop that state is noted, and the bottom of the loop restores it. A pipelined loop
is

    set-up; if the count is too low to fill the pipeline, run one iteration at a time and skip the rest
    prolog; kernel; epilog

and where no test comes between, the set-up overlaps the prolog and the epilog what follows.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set

from attrs import evolve

from backend import mir
from backend.mesh.block_scheduler import BlockScheduler
from backend.mesh.emitter import BundleEmitter
from backend.mesh.homes import Home, Homes
from backend.mesh.liveness import LiveSets
from backend.mesh.loop_headers import LoopHeader, LoopHeaderPlanner
from backend.mesh.prolog_epilog import MappedLoop
from backend.mesh.timeline import Timeline
from backend.mir import Block, Loop, Operation, Temp


class MeshCodeGenerator:
    def __init__(self, scheduler: BlockScheduler, pipelines: Mapping[Loop, MappedLoop]) -> None:
        self.scheduler = scheduler
        self.router = scheduler.router
        self.hardware = scheduler.hardware
        self.builder = scheduler.hardware.builder
        self.loops = scheduler.hardware.machine.loops
        self.pipelines = pipelines
        self.assembly = BundleEmitter(self.hardware)
        self.liveness = LiveSets()
        self.headers = LoopHeaderPlanner(scheduler, pipelines, self.liveness)
        self.sequential: dict[Loop, Timeline] = {}  # the bodies of the innermost loops that have no pipeline
        self.labels: dict[Loop, str] = {}  # of each loop's first bundle that repeats

    def kernel(self, selected: mir.MachineFunction) -> int | None:
        """Generate it all, and give the bank that takes the result."""
        storing = []
        if selected.result:
            storing = [self.hardware.store(selected.result, self.router.layout.result)]
        self._body(selected.body, set(), storing)
        stores = [issue for issue in self.router.timeline.issues if issue.operation in storing]
        self.scheduler.finish(self.hardware.halt())
        self._flush()
        self.assembly.add_issues((), self.hardware.machine.min_bundles - len(self.assembly.bundles))
        return self.hardware.fabric.bank_of[stores[0].pe] if stores else None

    def _body(self, body: mir.Body, after: Set[Temp], tail: Sequence[Operation] = ()) -> None:
        """`tail` joins the last block. Branches are left out, for the loop to place."""
        *parts, last = body
        assert isinstance(last, Block)
        kept = [op for op in last.operations if not op.instruction.branches]
        parts.append(evolve(last, operations=(*kept, *tail)))
        lives = self.liveness.around(tuple(parts), after)
        for n, part in enumerate(parts):
            if isinstance(part, Block):
                self.headers.look_ahead(parts[n + 1 :])
                self.scheduler.run(part, lives[n + 1])
                continue
            through = lives[n + 1] - {variable.result for variable in part.carried}
            if part in self.pipelines:
                self._pipelined(self.pipelines[part], through)
                if self.pipelines[part].cells:
                    self._flush()
            else:
                self._plain(part, through)
            self._rename({v.value: v.result for v in part.carried if v.result})

    def _plain(self, loop: Loop, through: Set[Temp]) -> None:
        """A loop whose iterations do not overlap."""
        level = loop.height if loop.height < self.loops.depth else None
        stem = self.assembly.stem(loop.info.span.line)

        def body(live: Set[Temp], tail: Sequence[Operation]) -> None:
            self._body(loop.body, live, tail)
            if loop.innermost:
                self.sequential[loop] = self.router.timeline

        leave = [loop.exit] if loop.exit else []
        if loop.exit and level is None:
            leave = self.hardware.plain_branch(loop.exit)
        label = f"{stem}_kernel" if loop.innermost else f"{stem}_loop"
        self.labels[loop] = label
        self._repeat(loop, level, self.headers.of_loop(loop, through), body, label, f"{stem}_done", leave)

    def _repeat(
        self,
        loop: Loop,
        level: int | None,
        header: LoopHeader,
        body: Callable[[Set[Temp], Sequence[Operation]], None],
        top: str,
        done: str,
        leave: Sequence[Operation] = (),
    ) -> None:
        """Run `body` `count` times, on a level of the sequencer or else by counting down."""
        count = loop.count
        counting: list[Operation] = []
        closing: list[Operation] = []
        tested = count
        if level is None:
            setup, first = self.hardware.in_temp(count)
            counter, counting = self.hardware.counter(first)
            closing = self.builder.branch("ne", counter.next, 0)
            header, tested = evolve(header, carried=(*header.carried, counter)), first
        else:
            setup = self.hardware.set_count(level, count)
        may_be_empty = isinstance(count, Temp) or count <= 0
        skip = self.builder.branch("le", tested, 0) if may_be_empty and not self._skips(level) else []
        setup, skip, counting = (mir.counting(loop, part) for part in (setup, skip, counting))
        self.scheduler.run(Block((*setup, *skip[:-1])), header.before | _read_by(skip))
        self._aim(setup, top)
        state = self.headers.enter(header, _read_by(skip))
        self._branch(skip, done)
        self._flush()
        self.router.homes = Homes(state)
        self.assembly.mark(top, starts=level)
        nexts = {variable.value: variable.next for variable in header.carried}
        tests = _read_by(leave) | _read_by(closing)
        body({*header.live, *nexts.values(), *tests}, [*counting, *leave[:-1], *closing[:-1]])
        self.scheduler.arrange({home: nexts.get(temp, temp) for home, temp in state.items()}, (), tests)
        self._branch(leave, done)
        self._branch(closing, top)
        self._flush()
        if level is not None:
            self.assembly.end_loop(level)
        self.assembly.mark(done)
        self.router.homes = Homes(state)

    def _pipelined(self, pipeline: MappedLoop, through: Set[Temp]) -> None:
        loop, least = pipeline.body.loop, pipeline.least
        stem = self.assembly.stem(loop.info.span.line)
        level = 0 if self.loops.depth else None
        for issue in pipeline.issues:
            issue.label = f"{stem}_kernel" if level is None else f"{stem}_epilog"
        if isinstance(loop.count, int) and loop.count < pipeline.stages:
            self._enter(pipeline, self._counter(pipeline, 0), through, set(), "")
            self._slide_in(pipeline, max(0, loop.count), f"{stem}_short")
            return
        self.labels[loop] = f"{stem}_kernel"
        test, extra = self._count_test(loop.count, least)
        test = mir.counting(loop, test)
        setup = [*test[:-1], *mir.counting(loop, self._kernel_count(pipeline))]
        state = self._enter(pipeline, setup, through, extra, f"{stem}_kernel")
        self._branch(test, f"{stem}_done" if least == 1 else f"{stem}_prolog")
        if test and least > 1:
            self._short_loop(pipeline, level, state, stem)
        self._overlapped(pipeline, level, stem)
        if test:
            self._flush()
            self.assembly.mark(f"{stem}_done")
        self.router.homes = Homes(state)

    def _count_test(self, count: Temp | int, least: int) -> tuple[list[Operation], set[Temp]]:
        """A branch past the loop if only an empty one is too short, and otherwise one past its short form.

        With it come the values that must outlive the set-up.
        """
        if isinstance(count, int) or not least:
            return [], set()
        if least == 1:
            test = self.builder.branch("le", count, 0)
            return test, _read_by(test)
        test = self.builder.branch("ge", count, least)
        return test, _read_by(test) | {count}

    def _kernel_count(self, pipeline: MappedLoop) -> list[Operation]:
        """Operations that have the kernel run once for each iteration that the prolog does not start."""
        count = pipeline.body.loop.count
        if pipeline.body.counter:
            return self._counter(pipeline, count, less=pipeline.counted_stage)
        lessening, count = self._less(count, pipeline.stages - 1)
        return [*lessening, *self.hardware.set_count(0, count)]

    def _counter(self, pipeline: MappedLoop, count: Temp | int, less: int = 0) -> list[Operation]:
        """Operations that give the pipeline's counter, if it has one, its first value."""
        if not pipeline.body.counter:
            return []
        operations, lessened = self._less(count, less)
        if not operations:
            operations, _ = self.builder.move(lessened, self.hardware.file)
        (name,) = operations[-1].writes
        return [
            *operations[:-1],
            evolve(operations[-1], writes={name: (pipeline.body.counter.variable.init,)}),
        ]

    def _enter(
        self, pipeline: MappedLoop, setup: Sequence[Operation], through: Set[Temp], extra: Set[Temp], top: str
    ) -> dict[Home, Temp]:
        """Fill a pipeline's registers, and give the homes that it leaves as they are or as it should."""
        inits = {variable.value: variable.init for variable in pipeline.body.carried}
        wanted: dict[Home, Temp] = {r: inits.get(temp, temp) for r, temp in pipeline.resident.items()}
        wanted.update(pipeline.cells.items())
        self.scheduler.run(Block(tuple(setup)), {*through, *extra, *wanted.values()})
        self._aim(setup, top)
        self.scheduler.arrange(wanted, pipeline.changed, through | extra)
        if pipeline.cells:  # nothing else orders the pipeline's loads after the stores that fill them
            self._flush()
        for register, temp in pipeline.resident.items():
            self.router.homes.put(register, temp)
        held = self.router.homes.held.items()
        return {home: temp for home, temp in held if home in wanted or temp in through}

    def _short_loop(
        self, pipeline: MappedLoop, level: int | None, state: Mapping[Home, Temp], stem: str
    ) -> None:
        """The same mapping, one iteration at a time."""
        fixed: dict[Home, Temp] = dict(pipeline.resident.items())
        scratch = [register for register in pipeline.changed if register not in fixed]
        header = LoopHeader((), set(state.values()), {**state, **fixed}, scratch)

        def body(live: Set[Temp], tail: Sequence[Operation]) -> None:
            self._slide_in(pipeline, 1, None)
            self.scheduler.run(Block(tuple(tail)), live)

        self.assembly.mark(f"{stem}_short", f"fewer than {pipeline.least} iterations: one at a time")
        self._repeat(pipeline.body.loop, level, header, body, f"{stem}_single", f"{stem}_skip")
        self._branch(self.builder.jump(), f"{stem}_done")

    def _slide_in(self, pipeline: MappedLoop, count: int, label: str | None) -> None:
        issues = pipeline.flat(count) if count else []
        if issues:
            length = max(issue.finish for issue in issues)
            end = self.router.timeline.slide_in(issues, length, wait=False)
            if label:
                self.assembly.mark(label, ahead=end - length + issues[0].time)

    def _overlapped(self, pipeline: MappedLoop, level: int | None, stem: str) -> None:
        prolog, length = pipeline.prolog(f"{stem}_epilog"), (pipeline.stages - 1) * pipeline.ii
        end = self.router.timeline.slide_in(prolog, length)
        first = end - length + prolog[0].time if prolog else end
        self.assembly.mark(f"{stem}_prolog", ahead=first)
        self.assembly.add(self.router.restart(), end)
        self.assembly.mark(f"{stem}_kernel", f"II {pipeline.ii}, {pipeline.stages} stages", level)
        self.assembly.add_issues(pipeline.kernel(), pipeline.ii)
        if level is not None:
            self.assembly.end_loop(level)
        self.assembly.mark(f"{stem}_epilog")
        self.router.timeline.fix(pipeline.epilog())

    def _skips(self, level: int | None) -> bool:
        return level is not None and self.loops.skips_empty

    def _less(self, count: Temp | int, amount: int) -> tuple[list[Operation], Temp | int]:
        if isinstance(count, int):
            return [], count - amount
        return self.builder.compute("add", count, -amount) if amount else ([], count)

    def _aim(self, setup: Sequence[Operation], label: str) -> None:
        """Tell an instruction that sets a count where its loop starts, in case it names that."""
        for issue in self.router.timeline.issues:
            if setup and issue.operation is setup[-1]:
                issue.label = label

    def _branch(self, operations: Sequence[Operation], label: str) -> None:
        """End the stretch with the last of `operations`, if there are any. The others have run."""
        if operations:
            self.scheduler.finish(operations[-1]).label = label
            self._flush()

    def _flush(self) -> None:
        self.assembly.add(self.router.restart())

    def _rename(self, names: Mapping[Temp, Temp]) -> None:
        for home, temp in list(self.router.homes.held.items()):
            self.router.homes.put(home, names.get(temp, temp))


def _read_by(branching: Sequence[Operation]) -> set[Temp]:
    return set(branching[-1].uses) if branching else set()
