"""Answers questions about one machine: what an operation costs, how a value moves, how a constant is made.

This is the counterpart of LLVM's `TargetInstrInfo`, but worked out from the patterns alone. Every answer
depends only on the machine, so one `InstrInfo` serves all compiles for it and caches what it finds.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, product

from attrs import frozen

from backend.select.constants import approximations
from backend.select.dividers import MASK_COST, find_dividers
from backend.select.matching import Args, Match, PatternMatcher, bits
from backend.select.patterns import AccessKind, ComputePattern, InstrDesc, PatternTable
from isa import meaning
from isa.model import Machine
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.ranges import BOOLEAN, CONVERSIONS, Ranges
from lang.middle.ir import Const, Op, Operand, Value
from lang.middle.opcodes import wrap

# Pattern variables, which stand for "any value" in a question to the matcher.
SOURCE = Value(name="source")  # what a move reads
ANY_STRIDE = Value(name="stride")  # a pointer's stride that is known only at run time

PRESET_COST = 1 / 8  # of each operand that a move must hold at a neutral constant
OBSCURE_MOVE_COST = 1 / 2  # `or x, x` is a last resort, being the least like a move to a reader

_IDEMPOTENT = ("or", "and", "min", "max")


@frozen
class MovePattern:
    """One instruction that takes `SOURCE`, or a constant, into a register class."""

    pattern: ComputePattern
    match: Match
    cost: float
    changes_value: bool = False  # it is a step in building a constant, and so no copy


Moves = tuple[MovePattern, ...]  # each reads what the one before it wrote; empty if there is no way


class InstrInfo(PatternTable):
    """A machine's patterns, with the moves between its register classes. Get one from `instr_info_of`."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.classes = list(dict.fromkeys([self.data_class, *machine.registers, *sorted(self.flags)]))
        self._costs: dict[Hashable, float] = {}
        self._constants: dict[tuple[Const, str], Moves] = {}
        self._cheapest_accesses: dict[tuple[AccessKind, int, Operand | None], Match | None] = {}
        self._routes = self._find_routes()
        self._route_costs = {ends: _total_cost(moves) for ends, moves in self._routes.items()}
        # Any value can be tested into these flags by `== 0`, though no move need reach them.
        self.comparable_flags = self.flags.intersection(
            pattern.result_class for pattern, _ in self.matches("eq", (SOURCE, ZERO))
        )
        vectors = self.vector_classes.values()  # packed instructions fill and read these
        for patterns in self.accesses.values():
            patterns[:] = [pattern for pattern in patterns if self._is_connected(pattern.desc, vectors)]
        self.on_accumulators[:] = [each for each in self.on_accumulators if self._can_move_to(each.desc)]
        self.address_class = machine.convention.address or self._choose_address_class()
        self.dividers = find_dividers(chain.from_iterable(self.computations.values()), self.data_class)

    # Register classes

    def can_fill(self, file: str) -> bool:
        """Return whether a value of the data class can be brought into a register class."""
        return self.route_cost(self.data_class, file) < math.inf or file in self.comparable_flags

    def can_read(self, file: str) -> bool:
        """Return whether what a register class holds can be brought into the data class."""
        return self.route_cost(file, self.data_class) < math.inf

    def _is_connected(self, desc: InstrDesc, exempt: Collection[str] = ()) -> bool:
        """Return whether an instruction can be given its operands, and its results can be used."""
        read = (slot.register_class for slot in desc.slots.values() if slot.register_class is not None)
        can_fill = all(file in exempt or self.can_fill(file) for file in read)
        readable = [file in exempt or self.can_read(file) for file in desc.writes.values()]
        is_access = desc.instruction.loads or desc.instruction.stores
        return can_fill and (all(readable) if is_access or not readable else any(readable))

    def _can_move_to(self, desc: InstrDesc) -> bool:
        """Return whether plain moves bring an instruction its operands, and take its results away."""
        files = {slot.register_class for slot in desc.slots.values() if slot.register_class is not None}
        can_fill = all(self.route_cost(self.data_class, file) < math.inf for file in files)
        return can_fill and all(map(self.can_read, desc.writes.values()))

    def _is_safe_move(self, pattern: ComputePattern) -> bool:
        """Return whether an instruction may serve as a move. Only one that sets a flag may do more."""
        return pattern.desc.is_simple or pattern.result_class in self.flags

    def _choose_address_class(self) -> str:
        """Return the class that most accesses take their base from, of those that can hold a pointer."""
        files = []
        for pattern in chain.from_iterable(self.accesses.values()):
            base = next(meaning.refs(pattern.address), None)
            file = pattern.desc.slots[base.name].register_class if base else None
            if file is not None and self.can_read(file):
                files.append(file)
        return self._commonest_class(files) or self.data_class

    # Single operations

    def matches(
        self, opcode: str, args: Args, ranges: Ranges | None = None
    ) -> Iterator[tuple[ComputePattern, Match]]:
        """Yield every way to compute an operation in one instruction that absorbs nothing else."""
        return PatternMatcher.seeing(self, ranges or Ranges()).match_computation(opcode, args)

    def cost(self, opcode: str, args: Args, ranges: Ranges) -> float:
        """Return the cost of the cheapest single instruction for an operation, or infinity.

        One that works on registers which no move reaches, such as a flag for branches alone, does not count.
        """
        key: list[Hashable] = [opcode, len(set(args))]
        for arg in args:
            known = ranges(arg)
            key.append(arg if isinstance(arg, Const) else _narrow_types(known.low, known.high))
        question = tuple(key)
        if question not in self._costs:
            patterns = (pattern for pattern, _ in self.matches(opcode, args, ranges))
            descs = (pattern.desc for pattern in patterns if self.can_read(pattern.result_class))
            costs = [desc.cost for desc in descs if self._is_connected(desc)]
            if not costs and opcode in self.dividers:
                costs.append(self.dividers[opcode].desc.cost + MASK_COST)
            self._costs[question] = min(costs, default=math.inf)
        return self._costs[question]

    @property
    def issue_width(self) -> int:
        """Return the issue slots of one cycle, which turn a cost into a time."""
        grid = self.machine.grid
        return grid.rows * grid.columns if grid else max(self.machine.units.values())

    @property
    def is_single_issue(self) -> bool:
        """Return whether there is but one unit, so that no load or constant can hide in an idle slot."""
        return self.machine.grid is None and sum(self.machine.units.values()) == 1

    @property
    def branches_into_ifs(self) -> bool:
        """Return whether an `If` that may be skipped has its body out of line. A mesh keeps it in line."""
        return self.machine.grid is None

    def can_branch(self, negated: bool) -> bool:
        """Return whether a plain branch can test that any value is not zero or, if `negated`, that it is."""
        matcher = PatternMatcher.seeing(self, Ranges())
        for pattern in self.branches:
            is_usable = not pattern.leaves_loop and self._is_connected(pattern.desc)
            if is_usable and matcher.match_branch(pattern, SOURCE, negated):
                return True
        return False

    def cheapest_access(
        self, kind: AccessKind, offset: int = 0, stride: Operand | None = None
    ) -> Match | None:
        """Return the best instruction for an access at an offset from a pointer, which it may also step.

        The offset must fit an immediate. The stride is a constant or `ANY_STRIDE`.
        """
        question = kind, offset, stride
        if question not in self._cheapest_accesses:
            self._cheapest_accesses[question] = min(
                self._access_matches(kind, offset, stride),
                key=lambda match: (match.desc.cost, len(match.registers)),
                default=None,
            )
        return self._cheapest_accesses[question]

    def _access_matches(self, kind: AccessKind, offset: int, stride: Operand | None) -> Iterator[Match]:
        pointer, guard, span = Value(), Value(), self.machine.span
        displaced = Op(Value(), "add", (pointer, Const(offset)), span)
        address = displaced.result if offset else pointer
        increment = Op(Value(), "add", (pointer, stride), span) if stride else None
        stored = tuple(Value() for _ in range(kind.lanes + kind.masked)) if kind.store else ()
        matcher = PatternMatcher.seeing(self, Ranges(), displaced)
        for pattern in self.accesses.get(kind, ()):
            for match in matcher.match_access(pattern, address, stored, guard, increment):
                in_registers = match.registers.values()
                if not offset or ((address,) not in in_registers and (Const(offset),) not in in_registers):
                    yield match

    # Constants

    def constant(self, constant: Const, target: str) -> Moves:
        """Return the cheapest moves that put a constant in a register class, starting from an immediate."""
        moves = self._constants.get((constant, target))
        if moves is None:
            moves = self._constants[constant, target] = self._materialise(constant, target)
        return moves

    def _materialise(self, constant: Const, target: str) -> Moves:
        if moves := self._cheapest_into(target, self._immediate_moves("copy", (constant,))):
            return moves
        for opcode in _IDEMPOTENT:  # on a mesh, `or k, k` needs one immediate where `add k, 0` needs two
            if moves := self._cheapest_into(target, self._immediate_moves(opcode, (constant, constant))):
                return moves
        # A mesh has no registers set aside for the steps, and a flag is set from a whole register.
        if self.machine.grid is None and target not in self.flags:
            return self._cheapest_into(target, self.constant_sequences(bits(constant.value)))
        return ()

    def _cheapest_into(self, target: str, starts: Iterable[Moves]) -> Moves:
        """Return the cheapest of some sequences, once each has been continued into the target class."""
        ways = []
        for moves in starts:
            file = moves[-1].pattern.result_class
            onward = self.route(file, target)
            if file == target:
                ways.append(moves)
            elif onward and file not in self.flags and all(map(_reads_only_source, onward)):
                ways.append(moves + onward)
        return min(ways, key=_total_cost, default=())

    def _immediate_moves(self, opcode: str, args: Args) -> Iterator[Moves]:
        for pattern, match in self.matches(opcode, args):
            if not match.registers and self._is_safe_move(pattern):
                yield (MovePattern(pattern, match, pattern.desc.cost),)

    def constant_sequences(self, wanted: int) -> Iterator[Moves]:
        """Yield an instruction on an immediate alone, followed if need be by one that corrects its result."""
        for pattern in chain.from_iterable(self.computations.values()):
            if pattern.result_class in self.flags or not pattern.desc.is_simple:
                continue
            for match, value in approximations(pattern, wanted):
                first = MovePattern(pattern, match, pattern.desc.cost)
                if value == wanted:
                    yield (first,)
                    continue
                for correction in self._corrections(value, wanted, pattern.result_class):
                    yield first, correction

    def _corrections(self, value: int, wanted: int, file: str) -> Iterator[MovePattern]:
        """Yield the instructions that turn one constant into another within a register class."""
        steps = [("add", wrap(wanted - value)), ("xor", wanted ^ value)]
        if value & wanted == value:
            steps.append(("or", wanted ^ value))
        for opcode, operand in steps:
            for pattern, match in self.matches(opcode, (SOURCE, Const(operand))):
                move = MovePattern(pattern, match, pattern.desc.cost, changes_value=True)
                files = set(map(match.class_of, match.registers))
                if (
                    pattern.result_class == file
                    and files == {file}
                    and pattern.desc.is_simple
                    and _reads_only_source(move)
                ):
                    yield move

    # Moves

    def route(self, source: str, target: str) -> Moves:
        """Return the cheapest moves from one register class to another, or within one."""
        return self._routes.get((source, target), ())

    def route_cost(self, source: str, target: str) -> float:
        """Return the cost of having in `target` what is in `source`, which is nothing within one class."""
        return 0 if source == target else self._route_costs.get((source, target), math.inf)

    def _find_routes(self) -> dict[tuple[str, str], Moves]:
        """Find the shortest paths between all register classes, by the algorithm of Floyd and Warshall."""
        routes: dict[tuple[str, str], Moves] = {}
        for source, move in self._single_moves():
            if not self._needs_itself(move):
                ends = source, move.pattern.result_class
                routes[ends] = min(routes.get(ends, ()), (move,), key=_total_cost)
        for via, source, target in product(self.classes, repeat=3):
            # A value does not survive a trip through a flag.
            if via not in self.flags and (source, via) in routes and (via, target) in routes:
                joined = routes[source, via] + routes[via, target]
                routes[source, target] = min(routes.get((source, target), ()), joined, key=_total_cost)
        return routes

    def _needs_itself(self, move: MovePattern) -> bool:
        """Return whether a move, such as `acc = 0 + a`, reads a constant that only it could put in place."""
        file = move.pattern.result_class
        for name, (operand, *_) in move.match.registers.items():
            if isinstance(operand, Const) and move.match.class_of(name) == file != self.data_class:
                loads = self._immediate_moves("copy", (operand,))
                if not any(load.pattern.result_class == file for (load,) in loads):
                    return True
        return False

    def _single_moves(self) -> Iterator[tuple[str, MovePattern]]:
        """Yield every instruction that can serve as a move, with the class that it reads."""
        yield from self._moves_by("copy", (SOURCE,))
        for opcode in _IDEMPOTENT:
            yield from self._moves_by(opcode, (SOURCE, SOURCE), penalty=OBSCURE_MOVE_COST)
        for opcode in ("sar", "shr"):
            yield from self._moves_by(opcode, (SOURCE, ZERO), penalty=OBSCURE_MOVE_COST)
        # Into a flag, a test against zero will do for a copy.
        for source, move in (*self._moves_by("ne", (SOURCE, ZERO)), *self._moves_by("ult", (ZERO, SOURCE))):
            if move.pattern.result_class in self.flags:
                yield source, move
        # Out of a flag, so will a choice between 1 and 0.
        yield from self._moves_by("copy", (SOURCE,), from_flag=True)
        yield from self._moves_by("select", (SOURCE, ONE, ZERO), from_flag=True)

    def _moves_by(
        self, opcode: str, args: Args, penalty: float = 0, from_flag: bool = False
    ) -> Iterator[tuple[str, MovePattern]]:
        ranges = Ranges()
        if from_flag:
            ranges.known[SOURCE] = BOOLEAN
        for pattern, match in self.matches(opcode, args, ranges):
            sources = {match.class_of(name) for name, held in match.registers.items() if held[0] is SOURCE}
            if len(sources) != 1 or not self._is_safe_move(pattern):
                continue
            (source,) = sources
            if (source in self.flags) == from_flag:
                constants = [held for held in match.registers.values() if isinstance(held[0], Const)]
                extra = len(constants) + len(pattern.presets) * PRESET_COST + penalty
                yield source, MovePattern(pattern, match, pattern.desc.cost + extra)


@lru_cache(maxsize=8)
def instr_info_of(machine: Machine) -> InstrInfo:
    """Return the machine's `InstrInfo`, which is built only once."""
    return InstrInfo(machine)


@lru_cache(maxsize=1024)
def _narrow_types(low: int, high: int) -> tuple[bool, ...]:
    """Return which narrow types hold a range. Ranges that agree on this get the same instructions."""
    limits = [(0, 1), *(element.limits for element in CONVERSIONS.values())]
    return tuple(least <= low and high <= greatest for least, greatest in limits)


def _reads_only_source(move: MovePattern) -> bool:
    return all(held == (SOURCE,) for held in move.match.registers.values())


def _total_cost(moves: Moves) -> float:
    return sum(move.cost for move in moves) if moves else math.inf
