"""The builder that optimising passes use: it also spots idioms, and loops that need not be loops.

Unlike `algebra`, these rules do bring in new operations, such as `max` for a comparison and a `select`.
Selection expands them again where the machine has none.
"""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from lang.middle.algebra import MIRRORED, ONE, ZERO, constant_int
from lang.middle.analysis.ranges import CONVERSIONS, SATURATIONS, value_ranges
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Body, Const, Kernel, Load, Loop, Node, Operand, Place, Value
from lang.middle.opcodes import INT_MAX

UNBOUNDED = 2**20  # a bound on a trip count this high says nothing useful
_INVERSE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_EXTREMES = {"lt": "min", "le": "min", "gt": "max", "ge": "max", "flt": "fmin", "fgt": "fmax"}


class Simplifier(IRBuilder):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.span, value_ranges(kernel))
        self.kernel = kernel
        self._guards: dict[Value, Operand | None] = {}  # of each load
        self._counts: list[Operand] = []  # of each open loop

    def run(self) -> Kernel:
        return self.rewrite(self.kernel)

    def runs(self, count: Operand) -> Operand:
        """Whether a loop with this count, placed here, would run at all."""
        return ONE if count in self._counts else self.op("gt", count, ZERO)

    def enter(self, count: Operand, index: Value, carried: Iterable[Value] = ()) -> None:
        super().enter(count, index, carried)
        self._counts.append(count)

    def leave(self) -> Body:
        self._counts.pop()
        return super().leave()

    def emit(self, node: Node, depth: int | None = None) -> None:
        if isinstance(node, Load):
            self._guards[node.result] = node.guard
        elif isinstance(node, Loop) and (most := self.ranges.max_trips(node)) < UNBOUNDED:
            node = evolve(node, info=evolve(node.info, max_trips=most))
        super().emit(node, depth)

    def load(self, place: Place, guard: Operand | None = None, name: str = "") -> Operand:
        if (test := self.match(guard, "gt")) and test[1] == ZERO:
            guard = self.runs(test[0])
        return super().load(place, guard and self._truth(guard), name)

    def store(self, value: Operand, place: Place, guard: Operand | None = None) -> None:
        super().store(self._low_bits(value, place.array.element.size), place, guard and self._truth(guard))

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        known = self.ranges(new(loop.count))
        if known.high <= 0 or known.low == known.high == 1:
            self.flatten(loop, max(0, known.high), new)
            return
        fixed = [c for c in loop.carried if c.next in (c.value, c.init)]
        new.update((value, new(c.init)) for c in fixed for value in (c.value, c.result))
        varying = [c for c in loop.carried if c not in fixed]
        firsts = {(c.init, c.next): c for c in reversed(varying)}
        twins = [(c, firsts[c.init, c.next]) for c in varying]
        loop = evolve(loop, carried=tuple(c for c, first in twins if c is first))
        head = self.open(loop, new)
        new.update((c.value, new(first.value)) for c, first in twins)
        self.copy(loop.body, new)
        self.close(loop, head, new)
        new.update((c.result, new(first.result)) for c, first in twins)

    def flatten(self, loop: Loop, count: int, new: Substitution) -> None:
        """Copy the body once for each iteration, with no loop around it."""
        values = [new(carried.init) for carried in loop.carried]
        for index in range(count):
            values = self.iteration(loop, Const(index), values, new)
        new.update(zip((carried.result for carried in loop.carried), values, strict=True))

    def iteration(
        self, loop: Loop, index: Operand, values: list[Operand], new: Substitution
    ) -> list[Operand]:
        """Copy the body once, given the carried values, and return the next ones."""
        new[loop.index] = index
        new.update(zip((carried.value for carried in loop.carried), values, strict=True))
        self.copy(loop.body, new)
        return [new(carried.next) for carried in loop.carried]

    def simplified(self, opcode: str, args: tuple[Operand, ...]) -> Operand | None:
        if simpler := super().simplified(opcode, args):
            return simpler
        if opcode == "select":
            return self._select(*args) or self._choice(*args)
        if opcode in CONVERSIONS and (bits := self._low_bits(args[0], CONVERSIONS[opcode].size)) != args[0]:
            return self.op(opcode, bits)
        if len(args) != 2:
            return None
        constant = constant_int(args[1])
        found = None if constant is None else self._with_constant(opcode, args[0], constant)
        return found or self._binary(opcode, *args)

    def _truth(self, condition: Operand) -> Operand:
        """Something simpler that is zero exactly when the condition is."""
        test = self.match(condition, "ne")
        return test[0] if test and test[1] == ZERO else condition

    def _low_bits(self, value: Operand, size: int) -> Operand:
        """Something simpler with the same lowest `size` bytes."""
        op, mask = self.definition(value), (1 << 8 * size) - 1
        if op and op.opcode in CONVERSIONS and CONVERSIONS[op.opcode].size >= size:
            return op.args[0]
        return (
            op.args[0]
            if op and op.opcode == "and" and (constant_int(op.args[1]) or 0) & mask == mask
            else value
        )

    def _opposite(self, x: Operand, y: Operand) -> bool:
        """Whether one is 1 and the other 0, whichever way round."""
        first, second = self.definition(x), self.definition(y)
        if first and second and _INVERSE.get(first.opcode) == second.opcode and first.args == second.args:
            return True
        return any(self.match(a, "eq") == (b, ZERO) and self.ranges(b).boolean for a, b in ((x, y), (y, x)))

    def _select(self, condition: Operand, yes: Operand, no: Operand) -> Operand | None:
        if (truth := self._truth(condition)) != condition:
            return self.op("select", truth, yes, no)
        if (test := self.match(condition, "eq")) and test[1] == ZERO:
            return self.op("select", test[0], no, yes)
        if no == ZERO and isinstance(yes, Value) and self._guards.get(yes) == condition:
            return yes
        if {yes, no} == {ZERO, ONE}:
            return self.op("ne" if yes == ONE else "eq", condition, ZERO)
        if (inner := self.match(no, "select")) and self._opposite(condition, inner[0]):
            return self.op("select", condition, yes, inner[1])
        return None

    def _choice(self, condition: Operand, yes: Operand, no: Operand) -> Operand | None:
        """A `select` between the operands of its own comparison."""
        test = self.definition(condition)
        if test is None or test.opcode not in _EXTREMES:
            return None
        for opcode, (x, y) in ((test.opcode, test.args), (MIRRORED[test.opcode], test.args[::-1])):
            if (yes, no) == (x, y):
                return self.op(_EXTREMES[opcode], x, y)
            if opcode in ("gt", "ge") and self._difference(yes, x, y) and self._difference(no, y, x):
                return self.op("abs", no if x == ZERO else yes)
        return None

    def _difference(self, value: Operand, x: Operand, y: Operand) -> bool:
        """Whether the value is `x - y`, by a subtraction from or of zero or one that cannot wrap."""
        if ZERO in (x, y):
            return value == x if y == ZERO else self.match(value, "neg") == (y,)
        small = self.ranges(x).magnitude + self.ranges(y).magnitude <= INT_MAX
        return small and self.match(value, "sub") == (x, y)

    def _with_constant(self, opcode: str, x: Operand, constant: int) -> Operand | None:
        inner, known = self.definition(x), self.ranges(x)
        if (opcode, constant) in (("eq", 0), ("xor", 1)) and inner and inner.opcode in _INVERSE:
            return self.op(_INVERSE[inner.opcode], *inner.args)
        if opcode in ("div", "rem") and constant > 0 and constant.bit_count() == 1 and known.low >= 0:
            shift = Const(constant.bit_length() - 1)
            return self.op("sar", x, shift) if opcode == "div" else self.op("and", x, Const(constant - 1))
        if (opcode, constant) == ("mul", -1):
            return self.op("neg", x)
        if inner is None or len(inner.args) != 2 or (other := constant_int(inner.args[1])) is None:
            return None
        if (opcode, inner.opcode) == ("sar", "shl") and constant == other and other in (16, 24):
            return self.op(f"i{32 - constant}", inner.args[0])
        for name, element in SATURATIONS.items():
            low, high = element.limits
            if {opcode: constant, inner.opcode: other} == {"max": low, "min": high}:
                return self.op(name, inner.args[0])
        return None

    def _binary(self, opcode: str, x: Operand, y: Operand) -> Operand | None:
        if opcode == "sub" and x == ZERO:
            return self.op("neg", y)
        if opcode in ("or", "and") and self._opposite(x, y):
            return ONE if opcode == "or" else ZERO
        if opcode in ("add", "sub") and (negated := self.match(y, "neg")):
            return self.op("sub" if opcode == "add" else "add", x, *negated)
        if opcode in ("or", "xor", "add"):
            for left, right in ((x, y), (y, x)):
                up, down = self.match(left, "shl"), self.match(right, "shr")
                if (
                    up
                    and down
                    and up[0] == down[0]
                    and (constant_int(up[1]) or 0) + (constant_int(down[1]) or 0) == 32
                ):
                    return self.op("rotl", *up)
        return None
