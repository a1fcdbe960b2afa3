"""Turns selected code into a plan: decides which loops are pipelined, and dispatches on their trip counts.

A kernel of `copies` copies and `stages` stages runs `stages - 1 + copies` iterations at least, and then
`copies` more with each pass. A constant count puts its odd iterations in the prolog. With a count known only
at run time, they go to a short, unpipelined loop, as does a whole run that is too short for the kernel. So no
iteration starts that the source does not run, and nothing is loaded from outside an array.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from backend import mir
from backend.mir import Temp
from backend.options import Options, Progress
from backend.vliw.condition_flags import is_flag
from backend.vliw.control import Control, counting_steps, defining, steps
from backend.vliw.frame import Frame
from backend.vliw.lir import Diamond, Instr, Plan, Renames, SequentialLoop, distances, fresh
from backend.vliw.loop_body import LoopBody
from backend.vliw.packetizer import packetize
from backend.vliw.pipeliner import Pipelined, Pipeliner
from backend.vliw.pressure_scheduler import excess, limits_of, outliving, spread
from backend.vliw.prolog_epilog import ModuloScheduleExpander
from backend.vliw.regalloc import allocate_registers
from backend.vliw.register_state import RegisterState
from isa.model import Register

FEW_TRIPS = 3  # a loop that never runs longer is not worth a prolog
SHORT = 8  # bundles, within which the order of a loop body hardly matters
LONG = 48  # operations, from which it does matter for a block outside the innermost loops
SPILL_STEP = 3


@frozen(eq=False)
class Decision:
    """How one innermost loop runs."""

    loop: mir.Loop
    name: str
    body: LoopBody
    pipelined: Pipelined | None
    why_not: str | None = None


class LoopLowering:
    def __init__(
        self,
        frame: Frame,
        pipeliner: Pipeliner,
        options: Options,
        progress: Progress,
        homes: Mapping[Temp, Register] | None = None,
    ) -> None:
        self._frame, self._builder, self._pipeliner = frame, frame.builder, pipeliner
        self._options, self._progress, self._homes = options, progress, homes or {}
        self.control = Control(frame.machine, frame.builder)
        self._limits = limits_of(frame)
        self.decisions: list[Decision] = []
        self._lines: Counter[int] = Counter()

    def plan(self, body: mir.Body) -> Plan:
        return tuple(node for part in body for node in self._part(part))

    def body_of(self, loop: mir.Loop) -> LoopBody:
        """An innermost loop with its counter, if it needs one. That is then the last variable."""
        body = LoopBody(loop.block.operations, loop.carried, loop.block.memory, self._homes)
        if self.control.level(loop) is not None:
            return body
        counter, step, branch = self.control.counter(Temp(self._builder.data_class))
        operations = (*body.operations, *mir.counting(loop, step), *branch)
        return evolve(body, operations=operations, carried=(*body.carried, counter), counted=True)

    def decide(self, loop: mir.Loop, ceiling: int) -> tuple[Pipelined | None, str | None]:
        """The loop pipelined at an II of at most `ceiling`, or why it is not."""
        most = loop.count if isinstance(loop.count, int) else loop.info.max_trips
        if not self._options.pipeline or not loop.block.operations:
            return None, None
        if most is not None and most <= FEW_TRIPS:
            return None, f"it runs at most {most} times"
        if isinstance(loop.count, Temp):  # the short loop goes on from where the kernel stops
            carried = (evolve(c, result=c.result or fresh(c.value)) for c in loop.carried)
            loop = evolve(loop, carried=tuple(carried))
        if loop.exit and any(
            is_flag(temp, self._frame.machine) for op in self._builder.jump() for temp in op.defines
        ):
            return None, "its `break` needs a plain jump, which the machine lacks"
        found = self._pipeliner.pipelined(self.body_of(loop), ceiling)
        if not found:
            return None, "overlapping its iterations gains nothing within the registers"
        if most is not None and most < least_trips(found):
            return None, f"it runs at most {most} times, too few to fill {found.schedule.stages} stages"
        return found, None

    def in_turn(self, loop: mir.Loop) -> tuple[mir.Loop, int]:
        """An innermost loop in the best order for running without overlap, and its bundles then."""
        best, staying = (loop, self._length(loop)), outliving(loop)
        if best[1] > SHORT:
            least = max(0, excess(loop.block.operations, staying, self._limits))
            for spills in range(least, least + 3 * SPILL_STEP, SPILL_STEP):
                other = evolve(loop, body=(spread(loop.block, staying, self._frame, spills),))
                if (length := self._length(other)) >= best[1] + (spills == least):
                    break
                best = other, length
        return best

    def _length(self, loop: mir.Loop) -> int:
        frame = self._frame.emptied()
        plan = self.repeated(loop, "alone")
        body = self.body_of(loop)
        outside = (*body.invariants, *(carried.init for carried in loop.carried), loop.count)
        start = RegisterState(saved={temp: frame.new_slot() for temp in outside if isinstance(temp, Temp)})
        labels = packetize(allocate_registers(plan, frame, start), frame.machine).labels
        return labels["alone_end"] - labels["alone"]

    def repeated(self, loop: mir.Loop, name: str) -> Plan:
        """The loop without overlap."""
        level, after = self.control.level(loop), f"{name}_end"
        body, carried = _in_order(loop.block) if loop.innermost else self.plan(loop.body), loop.carried
        close = steps([loop.exit] if loop.exit else [], after)
        body = body[: len(body) - len(close)]
        if level is None:
            operations, init = self._builder.move(loop.count)
            counter, step, branch = self.control.counter(init)
            before, carried = steps(operations), (*carried, counter)
            body, close = (*body, *steps(mir.counting(loop, step))), (*close, *steps(branch, name))
        else:
            before = self.control.arm(level, loop.count, name)
        guard = counting_steps(loop, self.control.skip(level, loop.count, after))
        return (*counting_steps(loop, before), SequentialLoop(name, carried, guard, body, close, level))

    def overlapped(self, loop: mir.Loop, found: Pipelined, name: str) -> Plan:
        if isinstance(loop.count, int):
            passes, extra = divmod(loop.count - found.schedule.stages + 1, found.colouring.copies)
            plan, finals = self._steady(loop, found, name, passes, loop.count, extra)
            results = [(c.result, final) for c, final in zip(loop.carried, finals, strict=True) if c.result]
            return (*plan, *(step for result, final in results for step in self._copy(result, final)))
        test = steps(self._builder.branch("lt", loop.count, least_trips(found)), f"{name}_few")
        sums, passes_left, odd, total = self._divided(loop.count, found)
        test, sums = counting_steps(loop, test), counting_steps(loop, sums)
        plan, finals = self._steady(loop, found, name, passes_left, total, 0)
        if odd is None:
            short = evolve(
                loop, carried=tuple(evolve(c, result=c.result and fresh(c.result)) for c in loop.carried)
            )
            wanted = [
                (c.result, f, s.result) for c, f, s in zip(loop.carried, finals, short.carried, strict=True)
            ]
            merged = [(result, final, other) for result, final, other in wanted if result and other]
            return (_choice(name, test, (*sums, *plan), self.repeated(short, f"{name}_short"), merged),)
        merged = [(fresh(c.value), final, c.init) for c, final in zip(loop.carried, finals, strict=True)]
        carried = tuple(evolve(c, init=init) for c, (init, _, _) in zip(loop.carried, merged, strict=True))
        merged.append((left := fresh(odd), odd, loop.count))
        short = evolve(loop, count=left, carried=carried)
        return (_choice(name, test, (*sums, *plan), (), merged), *self.repeated(short, f"{name}_short"))

    def _part(self, part: mir.Block | mir.Loop) -> Plan:
        if isinstance(part, mir.Block):
            # Some registers are left to the values that only pass through.
            return _in_order(
                spread(part, (), self._frame, -SPILL_STEP) if len(part.operations) >= LONG else part
            )
        loop, line = self.control.with_usable_exit(part), part.info.span.line
        self._lines[line] += 1
        name = f"L{line}" + (f"_{self._lines[line]}" if self._lines[line] > 1 else "")
        if not loop.innermost:
            return self.repeated(loop, f"{name}_outer")
        self._progress(f"scheduling the loop at line {line}")
        ordered, length = self.in_turn(loop)
        found, why_not = self.decide(loop, length - 1)
        self.decisions.append(Decision(loop, name, self.body_of(loop), found, why_not))
        return self.overlapped(ordered, found, name) if found else self.repeated(ordered, f"{name}_loop")

    def _copy(self, target: Temp, source: Temp) -> tuple[Instr, ...]:
        return defining(target, self._builder.move(source, target.register_class))

    def _divided(self, count: Temp, found: Pipelined) -> tuple[Sequence[Instr], Temp, Temp | None, Temp]:
        """Steps that give the kernel's passes, the iterations left over, and those not left over."""
        compute, copies, file = self._builder.compute, found.colouring.copies, count.register_class
        operations, steady = compute("add", count, 1 - found.schedule.stages)
        if copies == 1:
            return steps(operations), steady, None, count
        shift, passes = compute("sar", steady, copies.bit_length() - 1)
        mask, odd = compute("and", steady, copies - 1, into=file)
        difference, total = compute("sub", count, odd)
        return steps([*operations, *shift, *mask, *difference]), passes, odd, total

    def _steady(
        self, loop: mir.Loop, found: Pipelined, name: str, passes: Temp | int, total: Temp | int, extra: int
    ) -> tuple[Plan, list[Temp]]:
        """From the set-up to the epilog, with each variable's last value."""
        level, inits = self.control.level(loop), {}
        if level is None:
            # The branch of the last pass is not that of the last iteration, but as many before as its stage.
            counter = found.form.body.carried[len(loop.carried)]
            stage = found.schedule.times[-1] // found.schedule.ii
            operations, inits[counter.init] = self._builder.compute("add", total, -stage)
            before = steps(operations)
        else:
            before = self.control.arm(level, passes, f"{name}_kernel")
        stores = steps(op for temp, slot in found.spilled for op in self._frame.store(temp, slot))
        layout = ModuloScheduleExpander(found, name, inits, extra, self._frame.machine)
        plan = layout.plan(level, self._frame.jump(f"{name}_epilog"))
        plan = (*counting_steps(loop, before), *stores, *plan)
        return plan, [layout.final(carried.value) for carried in loop.carried]


def _in_order(block: mir.Block) -> Plan:
    order = distances(block.memory)
    return tuple(Instr(operation, order=order) for operation in block.operations)


def least_trips(found: Pipelined) -> int:
    return found.schedule.stages - 1 + found.colouring.copies


def _choice(
    name: str, test: tuple[Instr, ...], likely: Plan, unlikely: Plan, merged: list[tuple[Temp, Temp, Temp]]
) -> Diamond:
    from_likely: Renames = tuple((result, one) for result, one, _ in merged)
    from_unlikely: Renames = tuple((result, other) for result, _, other in merged)
    return Diamond(f"{name}_few", f"{name}_done", test, likely, unlikely, from_likely, from_unlikely)
