"""Defines the builder that optimising passes use, which also spots idioms and loops that need not be loops.

Unlike `algebra`, these rules do bring in new operations, such as `max` for a comparison and a `select`.
Selection expands them again where the machine has none. LLVM's counterpart is InstCombine.
"""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from lang.middle.algebra import INVERSE, MIRRORED, ONE, ZERO, constant_int
from lang.middle.analysis.ranges import CONVERSIONS, SATURATIONS, Range, value_ranges
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Body, Carried, Const, Kernel, Load, Loop, Node, Op, Operand, Place, Value
from lang.types import I32, I64, Type

_UNBOUNDED = 2**20  # a bound on a trip count this high says nothing useful
_SIGNED = {"udiv": "div", "urem": "rem", "umulhi": "mulhi"}  # the same, on operands that are not negative
# How far a limit may lie from the constant that it is compared with: `x >= 128 ? 127 : x` is a `min` too.
_SAME_LIMITS = {"gt": (0, 1), "ge": (-1, 0), "lt": (-1, 0), "le": (0, 1)}
_MIN_OR_MAX = {"lt": "min", "le": "min", "gt": "max", "ge": "max", "flt": "fmin", "fgt": "fmax"}


class Simplifier(IRBuilder):
    """Copies one kernel, with its value ranges at hand. Most passes are subclasses of this."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.span, value_ranges(kernel))
        self.kernel = kernel
        self._guards: dict[Value, Operand | None] = {}  # of each load
        self._counts: list[Operand | None] = []  # of each open loop

    def run(self) -> Kernel:
        """Return the rewritten kernel."""
        return self.rewrite(self.kernel)

    def runs(self, count: Operand | None) -> Operand:
        """Return a condition that holds if a loop with this count, placed here, would run at all."""
        return ONE if count is None or count in self._counts else self.op("gt", count, ZERO)

    def enter(self, count: Operand | None, index: Value, carried: Iterable[Value] = ()) -> None:
        super().enter(count, index, carried)
        self._counts.append(count)

    def leave(self) -> Body:
        self._counts.pop()
        return super().leave()

    def emit(self, node: Node, depth: int | None = None) -> None:
        if isinstance(node, Load):
            self._guards[node.result] = node.guard
        elif isinstance(node, Loop):
            max_trips = self.ranges.max_trips(node)
            if max_trips < _UNBOUNDED:
                node = evolve(node, info=evolve(node.info, max_trips=max_trips))
        super().emit(node, depth)

    def load(self, place: Place, guard: Operand | None = None, name: str = "") -> Operand:
        if (test := self.match(guard, "gt")) and test[1] == ZERO:
            guard = self.runs(test[0])
        return super().load(place, self._simplify_guard(guard), name)

    def store(self, value: Operand, place: Place, guard: Operand | None = None) -> None:
        if not place.run:
            value = self._low_bits(value, place.array.element.storage)
        super().store(value, place, self._simplify_guard(guard))

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        """Copy a loop without its redundant variables, or just its body if it runs once or never."""
        if loop.count is None:
            known = Range(1, 1 if loop.keep_going == ZERO else _UNBOUNDED)
        else:
            known = self.ranges(new(loop.count))
        if known.high <= 0 or known.low == known.high == 1:
            self.unroll_fully(loop, max(0, known.high), new)
            return
        distinct: dict[tuple[Operand, Operand], Carried] = {}
        leaders = []  # each variable, with the first that has the same `init` and `next`
        for carried in loop.carried:
            if carried.next in (carried.value, carried.init):  # it never changes
                new[carried.value] = new[carried.result] = new(carried.init)
            else:
                leaders.append((carried, distinct.setdefault((carried.init, carried.next), carried)))
        loop = evolve(loop, carried=tuple(distinct.values()))
        head = self.open(loop, new)
        new.update((carried.value, new(leader.value)) for carried, leader in leaders)
        self.copy(loop.body, new)
        self.close(loop, head, new)
        new.update((carried.result, new(leader.result)) for carried, leader in leaders)

    def unroll_fully(self, loop: Loop, count: int, new: Substitution) -> None:
        """Copy the body once for each iteration, with no loop around it."""
        values = [new(carried.init) for carried in loop.carried]
        for index in range(count):
            values = self.copy_iteration(loop, Const(index), values, new)
        new.update(zip((carried.result for carried in loop.carried), values, strict=True))

    def copy_iteration(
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
            return self._fold_select(*args) or self._fold_min_max_abs(*args) or self._fold_clamp(*args)
        if opcode in CONVERSIONS:
            source = self._low_bits(args[0], CONVERSIONS[opcode].storage)
            return None if source == args[0] else self.op(opcode, source)
        if len(args) != 2:
            return None
        constant = constant_int(args[1])
        found = None if constant is None else self._fold_with_constant(opcode, args[0], constant)
        return found or self._fold_binary(opcode, *args)

    def _simplify_guard(self, guard: Operand | None) -> Operand | None:
        return None if guard is None else self._truth(guard)

    def _truth(self, condition: Operand) -> Operand:
        """Return something simpler that is zero exactly when the condition is."""
        test = self.match(condition, "ne")
        return test[0] if test and test[1] == ZERO else condition

    def _low_bits(self, value: Operand, narrow: Type) -> Operand:
        """Return something simpler that is the same once it is truncated to the narrow type."""
        op = self.definition(value)
        if op is None:
            return value
        if op.opcode in CONVERSIONS and CONVERSIONS[op.opcode].storage.bits >= narrow.bits:
            return op.args[0]
        if op.opcode == "and" and (constant_int(op.args[1]) or 0) & narrow.mask == narrow.mask:
            return op.args[0]
        return value

    def _are_opposite(self, x: Operand, y: Operand) -> bool:
        """Return whether one is 1 and the other 0, whichever way round."""
        first, second = self.definition(x), self.definition(y)
        if first and second and INVERSE.get(first.opcode) == second.opcode and first.args == second.args:
            return True
        return any(self.match(a, "eq") == (b, ZERO) and self.ranges(b).boolean for a, b in ((x, y), (y, x)))

    def _fold_select(self, condition: Operand, yes: Operand, no: Operand) -> Operand | None:
        if (truth := self._truth(condition)) != condition:
            return self.op("select", truth, yes, no)
        if (test := self.match(condition, "eq")) and test[1] == ZERO:
            return self.op("select", test[0], no, yes)
        if no == ZERO and isinstance(yes, Value) and self._guards.get(yes) == condition:
            return yes
        if {yes, no} == {ZERO, ONE}:
            return self.op("ne" if yes == ONE else "eq", condition, ZERO)
        if (inner := self.match(no, "select")) and self._are_opposite(condition, inner[0]):
            return self.op("select", condition, yes, inner[1])
        return None

    def _fold_min_max_abs(self, condition: Operand, yes: Operand, no: Operand) -> Operand | None:
        """Recognise a `select` between the operands of its own comparison, or between their differences."""
        test = self.definition(condition)
        if test is None or test.opcode not in _MIN_OR_MAX:
            return None
        for opcode, (x, y) in ((test.opcode, test.args), (MIRRORED[test.opcode], test.args[::-1])):
            if (yes, no) == (x, y):
                return self.op(_MIN_OR_MAX[opcode], x, y)
            if opcode in ("gt", "ge") and self._is_difference(yes, x, y) and self._is_difference(no, y, x):
                return self.op("abs", no if x == ZERO else yes)
        return None

    def _fold_clamp(self, condition: Operand, yes: Operand, no: Operand) -> Operand | None:
        """Recognise a limit that is taken when `x` passes it, in place of `x` or of its other clamp."""
        test = self.definition(condition)
        if test is None or test.opcode not in _SAME_LIMITS:
            return None
        opcode, (x, threshold) = test.opcode, test.args
        if isinstance(no, Const):
            opcode, yes, no = INVERSE[opcode], no, yes
        limit, bound = constant_int(yes), constant_int(threshold)
        if limit is None or bound is None or limit - bound not in _SAME_LIMITS[opcode]:
            return None
        rest = no if no.type is x.type else next(iter(self.match(no, "low")), no)
        clamp = "min" if opcode in ("gt", "ge") else "max"
        if rest != x:
            other = self.match(rest, "max" if clamp == "min" else "min")
            other_limit = constant_int(other[1]) if other and other[0] == x else None
            if other_limit is None or (other_limit > limit if clamp == "min" else other_limit < limit):
                return None
        clamped = self.op(clamp, rest, Const(limit, x.type))
        return clamped if rest.type is no.type else self.op("low", clamped)

    def _is_difference(self, value: Operand, x: Operand, y: Operand) -> bool:
        """Return whether the value is `x - y`, by a subtraction from or of zero or one that cannot wrap."""
        if ZERO in (x, y):
            return value == x if y == ZERO else self.match(value, "neg") == (y,)
        small = self.ranges(x).magnitude + self.ranges(y).magnitude <= x.type.max
        return small and self.match(value, "sub") == (x, y)

    def _fold_with_constant(self, opcode: str, x: Operand, constant: int) -> Operand | None:
        inner = self.definition(x)
        if (opcode, constant) in (("eq", 0), ("xor", 1)) and inner and inner.opcode in INVERSE:
            return self.op(INVERSE[inner.opcode], *inner.args)
        is_power_of_two = constant > 0 and constant.bit_count() == 1
        if opcode in ("div", "rem") and is_power_of_two and self.ranges(x).low >= 0:
            if opcode == "div":
                return self.op("sar", x, Const(constant.bit_length() - 1))
            return self.op("and", x, Const(constant - 1, x.type))
        if (opcode, constant) == ("mul", -1):
            return self.op("neg", x)
        return self._fold_narrowing(opcode, constant, inner) if inner and len(inner.args) == 2 else None

    def _fold_narrowing(self, opcode: str, constant: int, inner: Op) -> Operand | None:
        """Recognise a sign extension made of two shifts, and a saturation made of `min` and `max`."""
        other = constant_int(inner.args[1])
        if (opcode, inner.opcode) == ("sar", "shl") and constant == other:
            extension = f"i{inner.result.type.bits - constant}"
            if extension in CONVERSIONS:
                return self._narrow(extension, "low", inner.args[0])
        if {opcode: constant, inner.opcode: other} == {
            "max": I32.min,
            "min": I32.max,
        } and inner.result.type is I64:
            return self.op("sext", self.op("sat32", inner.args[0]))
        for name, element in SATURATIONS.items():
            low, high = element.limits
            if {opcode: constant, inner.opcode: other} == {"max": low, "min": high}:
                return self._narrow(name, "sat32", inner.args[0])
        return None

    def _narrow(self, opcode: str, to_word: str, x: Operand) -> Operand:
        """Apply a conversion of words. A double word first goes through `to_word`, and keeps its type."""
        return self.op(opcode, x) if x.type is I32 else self.op("sext", self.op(opcode, self.op(to_word, x)))

    def _fold_binary(self, opcode: str, x: Operand, y: Operand) -> Operand | None:
        if opcode in _SIGNED and min(self.ranges(x).low, self.ranges(y).low) >= 0:
            return self.op(_SIGNED[opcode], x, y)
        if opcode == "sub" and constant_int(x) == 0:
            return self.op("neg", y)
        if opcode in ("max", "ssub") and self._exceeds(x, y):  # as in the count of `for k in j..j + 4`
            return x if opcode == "max" else self.op("sub", x, y)
        if opcode in ("or", "and") and self._are_opposite(x, y):
            return ONE if opcode == "or" else ZERO
        if opcode in ("add", "sub") and (negated := self.match(y, "neg")):
            return self.op("sub" if opcode == "add" else "add", x, *negated)
        if opcode in ("or", "xor", "add"):  # all the same, when no bit is set on both sides
            return self._fold_rotation(x, y) or self._fold_rotation(y, x)
        return None

    def _exceeds(self, x: Operand, y: Operand) -> bool:
        """Return whether `x` is `y` plus something that is not negative, and does not make it wrap."""
        terms = self.match(x, "add")
        if y not in terms:
            return False
        gap = self.ranges(terms[1] if terms[0] == y else terms[0])
        return gap.low >= 0 and self.ranges(y).high + gap.high <= y.type.max

    def _fold_rotation(self, high: Operand, low: Operand) -> Operand | None:
        """Recognise the two halves of a rotation, `x << k` and `x >>> (width - k)`."""
        left, right = self.match(high, "shl"), self.match(low, "shr")
        if not left or not right or left[0] != right[0] or high.type is not I32:
            return None
        total_shift = (constant_int(left[1]) or 0) + (constant_int(right[1]) or 0)
        return self.op("rotl", *left) if total_shift == high.type.bits else None
