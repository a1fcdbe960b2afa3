"""What a machine can do, asked one operation at a time: compute this, move that, reach so far."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import product

from attrs import frozen

from backend.select.matching import Args, Match, Matcher
from backend.select.patterns import Computation, Patterns, Traffic
from isa.model import Machine
from lang.middle.algebra import ONE, ZERO
from lang.middle.ir import Const, Op, Operand, Value
from lang.middle.ranges import BOOLEAN, Ranges
from lang.signature import Element

MOVED = Value()  # stands for the source in a `Move`


@frozen
class Move:
    """One instruction that takes `MOVED`, or a constant, into a register class."""

    pattern: Computation
    match: Match
    cost: float


class Repertoire(Patterns):
    def __init__(self, machine: Machine, compact: bool) -> None:
        super().__init__(machine)
        self.compact = compact  # short expansions are preferred to fast ones
        self.classes = list(dict.fromkeys([self.data_class, *machine.registers]))
        self._costs: dict[Hashable, float] = {}
        self._constants: dict[tuple[Const, str], tuple[Move, ...]] = {}
        self._routes = self._shortest_routes()

    def alone(self, ranges: Ranges | None = None, *visible: Op) -> Matcher:
        """A matcher that sees no definitions but these."""
        definitions: dict[Operand, Op] = {op.result: op for op in visible}
        return Matcher(self, ranges or Ranges(), definitions.get, definitions.get)

    def cost(self, opcode: str, args: Args, ranges: Ranges | None = None) -> float:
        """Of the cheapest single instruction for an operation; infinite if there is none."""
        facts = ranges or Ranges()
        known = (
            arg if isinstance(arg, Const) else (facts(arg).boolean, *map(facts(arg).fits, _NARROW))
            for arg in args
        )
        question = (opcode, len(set(args)), *known)
        if question not in self._costs:
            found = self.alone(facts).computations(opcode, args)
            self._costs[question] = min((pattern.form.cost for pattern, _ in found), default=math.inf)
        return self._costs[question]

    def computes(self, opcode: str, args: Args, ranges: Ranges | None = None) -> bool:
        return self.cost(opcode, args, ranges) < math.inf

    def route(self, source: str, target: str) -> tuple[Move, ...]:
        """The cheapest moves from one class to another, or within one; none if there is no way."""
        return self._routes.get((source, target), ())

    def route_cost(self, source: str, target: str) -> float:
        """Of having in `target` what is in `source`."""
        return 0 if source == target else _total(self.route(source, target))

    def constant(self, constant: Const, target: str) -> tuple[Move, ...]:
        """The cheapest moves that start from an immediate; none if it fits no instruction."""
        if (constant, target) not in self._constants:
            ways = [
                (Move(pattern, match, pattern.form.cost), *(self.route(pattern.into, target) * moved))
                for pattern, match in self.alone().computations("copy", (constant,))
                for moved in [pattern.into != target]
                if not match.registers
                and (not moved or (pattern.into not in self.flags and self.route(pattern.into, target)))
            ]
            self._constants[constant, target] = min(ways, key=_total, default=())
        return self._constants[constant, target]

    def access(self, traffic: Traffic, offset: int = 0, stride: Operand | None = None) -> Match | None:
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

    def _shortest_routes(self) -> dict[tuple[str, str], tuple[Move, ...]]:
        routes: dict[tuple[str, str], tuple[Move, ...]] = {}
        for source, move in self._moves():
            ends = (source, move.pattern.into)
            routes[ends] = min(routes.get(ends, ()), (move,), key=_total)
        for via, source, target in product(self.classes, repeat=3):
            if via not in self.flags and (source, via) in routes and (via, target) in routes:
                joined = routes[source, via] + routes[via, target]
                routes[source, target] = min(routes.get((source, target), ()), joined, key=_total)
        return routes

    def _moves(self) -> Iterator[tuple[str, Move]]:
        """Into a flag, a test against zero will do for a copy; out of one, so will a choice of 1 or 0."""
        ranges = Ranges()
        for boolean, opcode, args in (
            (False, "copy", (MOVED,)),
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
                tests = not boolean and opcode != "copy"
                if (
                    source is not None
                    and boolean == (source in self.flags)
                    and (not tests or pattern.into in self.flags)
                ):
                    extra = (
                        sum(isinstance(operand, Const) for _, operand in filled) + len(pattern.presets) / 8
                    )
                    yield source, Move(pattern, match, pattern.form.cost + extra)


_NARROW = (Element.I8, Element.U8, Element.I16, Element.U16)


def _total(moves: tuple[Move, ...]) -> float:
    return sum(move.cost for move in moves) if moves else math.inf


@lru_cache(maxsize=8)
def repertoire_of(machine: Machine) -> Repertoire:
    return Repertoire(machine, compact=False)
