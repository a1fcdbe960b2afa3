"""What a machine can do, asked one operation at a time: compute this, move that, reach so far."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import chain, product

from attrs import frozen

from backend.select.constants import approximations
from backend.select.matching import Args, Match, PatternMatcher, bits
from backend.select.patterns import AccessKind, ComputePattern, InstrPattern, Patterns
from isa import meaning
from isa.model import Machine
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.ranges import BOOLEAN, Ranges
from lang.middle.ir import Const, Op, Operand, Value
from lang.middle.opcodes import wrap
from lang.signature import Element

MOVED = Value()  # stands for the source in a `MovePattern`


@frozen
class MovePattern:
    """One instruction that takes `MOVED`, or a constant, into a register class."""

    pattern: ComputePattern
    match: Match
    cost: float
    changes_value: bool = False  # it is a step in building a constant, and so no copy


class InstrInfo(Patterns):
    def __init__(self, machine: Machine, compact: bool) -> None:
        super().__init__(machine)
        self.compact = compact  # short expansions are preferred to fast ones
        self.classes = list(dict.fromkeys([self.data_class, *machine.registers]))
        self._costs: dict[Hashable, float] = {}
        self._constants: dict[tuple[Const, str], tuple[MovePattern, ...]] = {}
        self._routes = self._shortest_routes()
        # Any value can be tested into these flags by `== 0`, though no move need reach them.
        self.comparable_flags = self.flags.intersection(
            pattern.into for pattern, _ in self.alone().computations("eq", (MOVED, ZERO))
        )
        for transfers in self.transfers.values():
            transfers[:] = [transfer for transfer in transfers if self._is_connected(transfer.form)]
        self.address_class = machine.convention.address or self._choose_address_class()

    def can_fill(self, file: str) -> bool:
        """Return whether a value of the data class can be brought into a register class."""
        return self.route_cost(self.data_class, file) < math.inf or file in self.comparable_flags

    def can_read(self, file: str) -> bool:
        """Return whether what a register class holds can be brought into the data class."""
        return self.route_cost(file, self.data_class) < math.inf

    def _is_connected(self, form: InstrPattern) -> bool:
        """Return whether an instruction can be given its operands, and its results can be used."""
        for slot in form.slots.values():
            if slot.register_class is not None and not self.can_fill(slot.register_class):
                return False
        return all(map(self.can_read, form.writes.values()))

    def _choose_address_class(self) -> str:
        """Return the class that most accesses take their base from, of those that can hold a pointer."""
        files = []
        for transfers in self.transfers.values():
            for transfer in transfers:
                base = next(iter(meaning.refs(transfer.address)), None)
                file = transfer.form.slots[base.name].register_class if base else None
                if file is not None and self.can_read(file):
                    files.append(file)
        return self.commonest(files) or self.data_class

    def alone(self, ranges: Ranges | None = None, *visible: Op) -> PatternMatcher:
        """A matcher that sees no definitions but these."""
        definitions: dict[Operand, Op] = {op.result: op for op in visible}
        return PatternMatcher(self, ranges or Ranges(), definitions.get, definitions.get)

    def cost(self, opcode: str, args: Args, ranges: Ranges | None = None) -> float:
        """Return the cost of the cheapest single instruction for an operation, or infinity.

        One that works on registers which no move reaches, such as a flag for branches alone, does not count.
        """
        facts = ranges or Ranges()
        known = (
            arg if isinstance(arg, Const) else (facts(arg).boolean, *map(facts(arg).fits, _NARROW))
            for arg in args
        )
        question = (opcode, len(set(args)), *known)
        if question not in self._costs:
            found = self.alone(facts).computations(opcode, args)
            costs = [pattern.form.cost for pattern, _ in found if self._is_connected(pattern.form)]
            self._costs[question] = min(costs, default=math.inf)
        return self._costs[question]

    def computes(self, opcode: str, args: Args, ranges: Ranges | None = None) -> bool:
        return self.cost(opcode, args, ranges) < math.inf

    def route(self, source: str, target: str) -> tuple[MovePattern, ...]:
        """The cheapest moves from one class to another, or within one; none if there is no way."""
        return self._routes.get((source, target), ())

    def route_cost(self, source: str, target: str) -> float:
        """Of having in `target` what is in `source`."""
        return 0 if source == target else _total(self.route(source, target))

    def constant(self, constant: Const, target: str) -> tuple[MovePattern, ...]:
        """The cheapest moves that start from an immediate; none if it fits no instruction."""
        if (constant, target) not in self._constants:
            moves = self._cheapest_into(target, self._immediate_moves("copy", (constant,)))
            for opcode in _IDEMPOTENT:  # on a mesh, `or k, k` needs one immediate where `add k, 0` needs two
                if not moves:
                    moves = self._cheapest_into(target, self._immediate_moves(opcode, (constant, constant)))
            # A mesh has no registers set aside for the steps, and a flag is set from a whole register.
            if not moves and self.machine.grid is None and target not in self.flags:
                moves = self._cheapest_into(target, self._materialisations(bits(constant.value)))
            self._constants[constant, target] = moves
        return self._constants[constant, target]

    def _cheapest_into(
        self, target: str, starts: Iterator[tuple[MovePattern, ...]]
    ) -> tuple[MovePattern, ...]:
        """Return the cheapest of some sequences, once each has been continued into the target class."""
        ways = []
        for moves in starts:
            file = moves[-1].pattern.into
            onward = self.route(file, target)
            if file == target:
                ways.append(moves)
            elif onward and file not in self.flags and all(map(_reads_only_source, onward)):
                ways.append(moves + onward)
        return min(ways, key=_total, default=())

    def _immediate_moves(self, opcode: str, args: Args) -> Iterator[tuple[MovePattern, ...]]:
        for pattern, match in self.alone().computations(opcode, args):
            if not match.registers:
                yield (MovePattern(pattern, match, pattern.form.cost),)

    def _materialisations(self, wanted: int) -> Iterator[tuple[MovePattern, ...]]:
        """Yield an instruction on an immediate alone, followed if need be by one that corrects its result."""
        for pattern in chain.from_iterable(self.computations.values()):
            if pattern.into in self.flags:
                continue
            for match, value in approximations(pattern, wanted):
                first = MovePattern(pattern, match, pattern.form.cost)
                if value == wanted:
                    yield (first,)
                    continue
                for correction in self._corrections(value, wanted, pattern.into):
                    yield first, correction

    def _corrections(self, value: int, wanted: int, file: str) -> Iterator[MovePattern]:
        """Yield the instructions that turn one constant into another within a register class."""
        steps = [("add", wrap(wanted - value)), ("xor", wanted ^ value)]
        if value & wanted == value:
            steps.append(("or", wanted ^ value))
        for opcode, operand in steps:
            for pattern, match in self.alone().computations(opcode, (MOVED, Const(operand))):
                move = MovePattern(pattern, match, pattern.form.cost, changes_value=True)
                files = {match.form.slots[name].register_class for name in match.registers}
                if pattern.into == file and files == {file} and _reads_only_source(move):
                    yield move

    def access(self, traffic: AccessKind, offset: int = 0, stride: Operand | None = None) -> Match | None:
        """The cheapest instruction for an access at an offset from a pointer, which it may also step."""
        pointer = Value()
        displaced = Op(Value(), "add", (pointer, Const(offset)), self.machine.span)
        step = Op(Value(), "add", (pointer, stride), self.machine.span) if stride else None
        stored = tuple(Value() for _ in range(traffic.lanes * traffic.store))
        matches = [
            match
            for pattern in self.transfers.get(traffic, ())
            for match in self.alone(None, displaced).transfers(
                pattern, displaced.result if offset else pointer, stored, Value(), step
            )
            if (displaced.result,) not in match.registers.values()
            and (not offset or (Const(offset),) not in match.registers.values())
        ]
        return min(matches, key=lambda match: (match.form.cost, len(match.registers)), default=None)

    def _shortest_routes(self) -> dict[tuple[str, str], tuple[MovePattern, ...]]:
        routes: dict[tuple[str, str], tuple[MovePattern, ...]] = {}
        for source, move in self._moves():
            if self._needs_itself(move):
                continue
            ends = (source, move.pattern.into)
            routes[ends] = min(routes.get(ends, ()), (move,), key=_total)
        for via, source, target in product(self.classes, repeat=3):
            if via not in self.flags and (source, via) in routes and (via, target) in routes:
                joined = routes[source, via] + routes[via, target]
                routes[source, target] = min(routes.get((source, target), ()), joined, key=_total)
        return routes

    def _needs_itself(self, move: MovePattern) -> bool:
        """Return whether a move, such as `acc = 0 + a`, reads a constant that only it could put in place."""
        file = move.pattern.into
        for name, (operand, *_) in move.match.registers.items():
            in_target = move.match.form.slots[name].register_class == file
            if isinstance(operand, Const) and in_target and file != self.data_class:
                loads = self._immediate_moves("copy", (operand,))
                if not any(load.pattern.into == file for (load,) in loads):
                    return True
        return False

    def _moves(self) -> Iterator[tuple[str, MovePattern]]:
        """Into a flag, a test against zero will do for a copy; out of one, so will a choice of 1 or 0."""
        ranges = Ranges()
        for boolean, opcode, args in (
            (False, "copy", (MOVED,)),
            *((False, opcode, (MOVED, MOVED)) for opcode in _IDEMPOTENT),
            (False, "sar", (MOVED, ZERO)),
            (False, "shr", (MOVED, ZERO)),
            (False, "ne", (MOVED, ZERO)),
            (False, "ult", (ZERO, MOVED)),
            (True, "copy", (MOVED,)),
            (True, "select", (MOVED, ONE, ZERO)),
        ):
            ranges.known = {MOVED: BOOLEAN} if boolean else {}
            for pattern, match in self.alone(ranges).computations(opcode, args):
                filled = [
                    (match.form.slots[n].register_class, held[0]) for n, held in match.registers.items()
                ]
                sources = {file for file, operand in filled if operand is MOVED and file is not None}
                source = sources.pop() if len(sources) == 1 else None
                tests = opcode in ("ne", "ult")
                if (
                    source is not None
                    and boolean == (source in self.flags)
                    and (not tests or pattern.into in self.flags)
                ):
                    extra = (
                        sum(isinstance(operand, Const) for _, operand in filled) + len(pattern.presets) / 8
                    )
                    if not boolean and not tests and opcode != "copy":
                        extra += 1 / 2  # it is a last resort, being the least like a move to a reader
                    yield source, MovePattern(pattern, match, pattern.form.cost + extra)


_IDEMPOTENT = ("or", "and", "min", "max")
_NARROW = (Element.I8, Element.U8, Element.I16, Element.U16)


def _reads_only_source(move: MovePattern) -> bool:
    return all(held == (MOVED,) for held in move.match.registers.values())


def _total(moves: tuple[MovePattern, ...]) -> float:
    return sum(move.cost for move in moves) if moves else math.inf


@lru_cache(maxsize=8)
def instr_info_of(machine: Machine) -> InstrInfo:
    return InstrInfo(machine, compact=False)
