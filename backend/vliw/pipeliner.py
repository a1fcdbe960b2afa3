"""Software pipelining of one innermost loop: the search over forms, schedules and registers.

Two forms compete. In one, modulo variable expansion gives long-lived values several registers, at a cost in
code; in the other, every value has one register and copies split the recurrences, at a cost in slots. The
lower II wins, and the smaller kernel breaks a tie. A schedule counts only once it has registers. When those
run short the II rises, or invariants are fetched again in every iteration, whichever is faster.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from attrs import evolve, frozen

from backend.mir import Temp
from backend.options import Options
from backend.schedule.paths import FAR
from backend.schedule.result import Schedule, ScheduleResult
from backend.schedule.search import Rejection, modulo_schedule
from backend.vliw.condition_flags import is_flag
from backend.vliw.frame import Frame
from backend.vliw.loop_body import LoopBody, redirected, without_copies
from backend.vliw.modulo_regalloc import Colouring, Shortage, colour
from backend.vliw.split import PipelineCandidate, form_of, split_recurrences
from isa.model import Register

MOST_COPIES = 8
LONGEST_KERNEL = 256  # bundles, beyond which expansion stops
SPILL_ROUNDS = 3
HOPELESS = 8  # registers short
CHEAP = 32  # operations, up to which every II is worth a try


@frozen(eq=False)
class Pipelined:
    form: PipelineCandidate
    outcome: ScheduleResult
    schedule: Schedule
    colouring: Colouring
    unsplit: PipelineCandidate  # one register for each value, and no splits
    spilled: tuple[tuple[Temp, int], ...] = ()  # invariants that the loop loads from these slots

    @property
    def cost(self) -> tuple[int, int]:
        return self.schedule.ii, self.colouring.copies


@frozen
class _Search:
    outcome: ScheduleResult | None
    shortage: Shortage | None  # what turned down a better schedule, if anything did
    ceiling: int  # how high it looked


Memory = dict[Hashable, _Search]  # searches already made, by the shape of their loop


class Pipeliner:
    def __init__(self, frame: Frame, options: Options, memory: Memory) -> None:
        self._frame, self._options, self._memory = frame, options, memory
        self._machine, self._builder = frame.machine, frame.builder

    def best_bound(self, body: LoopBody) -> int:
        """A lower bound on the II of any form, found without splitting."""
        form = self.form(body, expand=True)
        fused = any(operation.apart for operation in body.operations)
        return form.bounds.res_mii if fused and self._options.split else form.bounds.mii

    def form(self, body: LoopBody, expand: bool) -> PipelineCandidate:
        if expand:
            body = without_copies(evolve(body, homes=self._frame.area.base))
        files = self._machine.registers
        lone = (temp for temp in body.writer if files[temp.register_class].count == 1)
        homes = {temp: Register(temp.register_class, 0) for temp in lone if is_flag(temp, self._machine)}
        homes |= {**body.homes, **self._frame.area.base}
        return form_of(evolve(body, homes=homes), expand, self._machine, self._builder)

    def pipelined(self, body: LoopBody, ceiling: int) -> Pipelined | None:
        """The best found with an II of at most `ceiling`."""
        best = None
        spilled: dict[Temp, int] = {}
        for _ in range(SPILL_ROUNDS + 1):
            found, shortage = self._either_form(body, ceiling)
            if found:
                best, ceiling = evolve(found, spilled=tuple(spilled.items())), found.schedule.ii - 1
            victims = self._victims(body, shortage)
            if not victims:
                break
            spilled |= {temp: self._frame.new_slot() for temp in victims}
            body = self._reloading(body, {temp: spilled[temp] for temp in victims})
        return best

    def _either_form(self, body: LoopBody, ceiling: int) -> tuple[Pipelined | None, Shortage | None]:
        unsplit = self.form(body, expand=False)
        best: Pipelined | None = None
        shortage = None
        for form in self._forms(body, unsplit):
            if form.bounds.mii <= ceiling:
                search = self._search(form, ceiling)
                shortage = shortage or search.shortage
                if not search.outcome and shortage and shortage.excess > HOPELESS:
                    break
                if search.outcome and search.outcome.schedule:
                    schedule = self._rotated(form.body, search.outcome.schedule)
                    colouring = self._colour(form, schedule)
                    assert isinstance(colouring, Colouring)
                    best = Pipelined(form, search.outcome, schedule, colouring, unsplit)
                    if best.cost == (form.bounds.mii, 1):
                        break
                    ceiling = schedule.ii - (colouring.copies == 1)
        return best, shortage

    def _forms(self, body: LoopBody, unsplit: PipelineCandidate) -> Iterator[PipelineCandidate]:
        if self._options.split and self._options.expand:
            yield split_recurrences(self.form(body, expand=True), self._machine, self._builder)
        yield split_recurrences(unsplit, self._machine, self._builder) if self._options.split else unsplit

    def _search(self, form: PipelineCandidate, ceiling: int) -> _Search:
        key = _shape(form, self._frame)
        known = self._memory.get(key)
        if not known or not (known.outcome or known.ceiling >= ceiling):
            known = self._memory[key] = self._searched(form, ceiling)
        if known.outcome and known.outcome.schedule and known.outcome.schedule.ii <= ceiling:
            return evolve(known, outcome=evolve(known.outcome, bounds=form.bounds))
        return evolve(known, outcome=None)

    def _searched(self, form: PipelineCandidate, ceiling: int) -> _Search:
        shortages: dict[int, Shortage] = {}  # the least at each II

        def accept(schedule: Schedule) -> Rejection | None:
            found = self._colour(form, self._rotated(form.body, schedule))
            if isinstance(found, Colouring):
                taken.append(schedule)
                return None
            if not found.register_class:
                return Rejection("a value would outlive the kernel")
            if costly and not taken and schedule.ii not in shortages and _stalled(shortages.values()):
                return Rejection("raising the II has stopped saving registers", hopeless=True)
            shortages[schedule.ii] = min(found, shortages.get(schedule.ii, found), key=lambda s: s.excess)
            return Rejection(f"the `{found.register_class}` registers fell {found.excess} short")

        taken: list[Schedule] = []
        options, body = self._options, form.body
        costly = len(body.operations) > CHEAP
        apart = body.exit is not None and not body.counted and not self._machine.loops.branch_at_end
        outcome = modulo_schedule(
            form.graph,
            options.scheduler,
            start=1 + apart,
            ceiling=ceiling,
            accept=accept,
            effort=options.effort,
        )
        if outcome.abandoned:
            return _Search(None, min(shortages.values(), key=lambda shortage: shortage.excess), FAR)
        below = [ii for ii in shortages if not outcome.schedule or ii < outcome.schedule.ii]
        return _Search(
            outcome if outcome.schedule else None, shortages[min(below)] if below else None, ceiling
        )

    def _colour(self, form: PipelineCandidate, schedule: Schedule) -> Colouring | Shortage:
        copies = min(MOST_COPIES, max(1, LONGEST_KERNEL // schedule.ii)) if form.expand else 1
        return colour(form.body, schedule, self._machine, self._frame.usable, copies)

    def _rotated(self, body: LoopBody, schedule: Schedule) -> Schedule:
        """The schedule, delayed as a whole until its branch is in the row where the machine wants it."""
        ii, times, shift = schedule.ii, schedule.times, 0
        if body.counted:
            shift = (-1 - times[-1]) % ii
        elif body.exit is not None and self._machine.loops.branch_at_end:
            shift = (-1 - times[body.exit]) % ii
        elif body.exit is not None:
            shift = int(times[body.exit] % ii == ii - 1)
        return evolve(schedule, times=tuple(time + shift for time in times))

    def _victims(self, body: LoopBody, shortage: Shortage | None) -> list[Temp]:
        if not shortage or body.homes:
            return []
        short = (temp for temp in body.invariants if temp.register_class == shortage.register_class)
        candidates = [temp for temp in short if temp not in self._frame.area.base]
        return sorted(candidates, key=lambda temp: len(body.readers[temp]))[: shortage.excess + 1]

    def _reloading(self, body: LoopBody, slots: dict[Temp, int]) -> LoopBody:
        loads = {temp: self._frame.load(slot, temp.register_class) for temp, slot in slots.items()}
        return redirected(body, ((body.readers[temp], *load) for temp, load in loads.items()))


def _shape(form: PipelineCandidate, frame: Frame) -> Hashable:
    """All that scheduling and colouring depend on, free of the temporaries' identities."""
    body = form.body
    number = {temp: n for n, temp in enumerate((*body.writer, *body.invariants))}
    return (
        tuple(operation.instruction for operation in body.operations),
        tuple((read.node, read.operand, number[read.temp], read.distance) for read in body.reads),
        tuple((edge.source, edge.sink, edge.delay, edge.distance) for edge in form.graph.edges),
        tuple((number[temp], body.homes.get(temp), body.results.get(temp)) for temp in number),
        tuple(map(tuple, frame.usable.values())),
        form.expand,
    )


def _stalled(shortages: Iterable[Shortage]) -> bool:
    """Whether raising the II has stopped bringing the registers within reach."""
    excesses = [shortage.excess for shortage in shortages]
    if excesses and min(excesses) > HOPELESS:
        return True
    return len(excesses) > 3 and 1 < min(excesses[:-3]) <= min(excesses[-3:])
