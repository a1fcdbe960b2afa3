"""A strict evaluator of the IR, and random kernels that crowd their accesses onto the same elements."""

import itertools
import math
import random
from collections import Counter

from lang.check import check
from lang.diagnostics import Source
from lang.middle.analysis.ranges import CONVERSIONS
from lang.middle.ir import Const, Load, Loop, Op, Store, is_innermost, loops
from lang.middle.lower import lower
from lang.middle.opcodes import evaluate
from lang.signature import Element, Role


def lowered(text):
    return lower(check(Source("test.k", text)))


def hot(kernel):
    """The first innermost loop."""
    return next(filter(is_innermost, loops(kernel.body)))


def census(body):
    """How many loads, stores, loops and operations of each kind the body itself holds."""
    return Counter(node.opcode if isinstance(node, Op) else type(node).__name__.lower() for node in body)


class Run:
    """One run on seeded arrays. `n` is every scalar, or a dict. Stops on a stray or undefined access."""

    def __init__(self, kernel, n, leave_early=False, ranges=None):
        self.values = {value: n[name] if isinstance(n, dict) else n for name, value in kernel.scalars.items()}
        self.leave_early, self.ranges = leave_early, ranges
        self.stored = {}
        self.trace = []  # of (access, element, the indices of the loops around it)
        self.body(kernel.body, ())
        kept = (Role.OUT, Role.INOUT)
        changed = {
            at: value for at, value in self.stored.items() if at[0].role in kept and value != first(*at)
        }
        self.outputs = {(array.name, at): value for (array, at), value in changed.items()}
        self.outputs["return"] = None if kernel.result is None else self.get(kernel.result)

    def get(self, operand):
        return operand.value if isinstance(operand, Const) else self.values[operand]

    def set(self, value, number):
        if self.ranges and isinstance(number, int):
            known = self.ranges(value)
            assert known.low <= number <= known.high and number % 2**known.zeros == 0, (value, known, number)
        self.values[value] = number

    def element(self, access, indices):
        place, position = access.place, 0
        for subscript, size in zip(map(self.get, place.subscripts), map(self.get, place.sizes), strict=True):
            assert 0 <= subscript < size, f"{place.array.name}[{subscript}] of {size}"
            position = position * size + subscript
        self.trace.append((access, (place.array, position), indices))
        return place.array, position

    def body(self, body, indices):
        for node in body:
            if isinstance(node, Op):
                self.set(node.result, evaluate(node.opcode, *map(self.get, node.args)))
            elif isinstance(node, Loop):
                self.loop(node, indices)
            elif node.guard is not None and not self.get(node.guard):
                if isinstance(node, Load):
                    self.set(node.result, 0.0 if node.place.array.element is Element.F32 else 0)
            elif isinstance(node, Store):
                kind, value = node.place.array.element.value, self.get(node.value)
                self.stored[self.element(node, indices)] = (
                    evaluate(kind, value) if kind in CONVERSIONS else value
                )
            else:
                at = self.element(node, indices)
                assert at in self.stored or at[0].role is not Role.LOCAL, f"{at[0].name} is undefined"
                self.set(node.result, self.stored[at] if at in self.stored else first(*at))

    def loop(self, loop, indices):
        current = [self.get(carried.init) for carried in loop.carried]
        if loop.count is not None:
            assert self.get(loop.count) <= (math.inf if loop.info.max_trips is None else loop.info.max_trips)
        leaves = loop.keep_going is not None and (self.leave_early or loop.count is None)
        for index in itertools.count() if loop.count is None else range(self.get(loop.count)):
            self.set(loop.index, index)
            for carried, value in zip(loop.carried, current, strict=True):
                self.set(carried.value, value)
            self.body(loop.body, (*indices, index))
            current = [self.get(carried.next) for carried in loop.carried]
            if leaves and not self.get(loop.keep_going):
                break
        for carried, value in zip(loop.carried, current, strict=True):
            self.set(carried.result, value)


def first(array, position):
    """What an element holds at the start."""
    if array.data:
        return array.data[position]
    noise = (position * 7 + sum(array.name.encode())) ** 3 * 2654435761 >> 7
    if array.element is Element.F32:
        return float(noise % 17 - 8)
    low, high = array.element.limits
    return 0 if array.role is Role.SCRATCH else low + noise % (high - low + 1)


def assert_same(before, after, sizes=(0, 1, 2, 5, 9)):
    for n in sizes:
        assert Run(after, n, leave_early=n % 2).outputs == Run(before, n).outputs, f"n = {n}"


def random_kernel(seed):
    return _Writer(random.Random(seed)).kernel()


class _Writer:
    """Indices stay below n + 4, and the arrays are sized so that every subscript is then in range."""

    def __init__(self, rng):
        self.rng, self.pick = rng, rng.choice
        self.variables = rng.sample(["s", "t", "u"], rng.randint(1, 3))
        self.arrays = rng.sample(["a", "b", "m", "w"], rng.randint(1, 3))
        self.wild = rng.random() < 0.5

    def kernel(self):
        kind = self.pick(["i32", "i16", "u8"])
        size = "4 * n + 24"
        return (
            f"kernel k(n: i32, x: i16[{size}], inout a: i32[{size}], inout b: {kind}[{size}],"
            f" inout m: i32[{size}][{size}]) -> i32 {{\nvar s = 1; var t = n; var u = 0; var w: {kind}[4]\n"
            f"{self.block([], 2)}\n{self.loop([])}\n{self.block([], 1)}\nreturn s + 3 * t + 5 * u + w[1] }}"
        )

    def block(self, indices, most):
        return "\n".join(self.statement(indices) for _ in range(self.rng.randint(bool(indices), most)))

    def loop(self, indices):
        name = "ijk"[len(indices)]
        span = self.pick(["0..n", "0..n", "0..n", "1..n", "0..3", "0..4", "0..n - 2", "n - 1..-1 step -1"])
        span = self.pick([span] * 6 + ["0..n step 2"] + [f"{outer}..n" for outer in indices])
        inner = [*indices, name]
        body = self.block(inner, 3)
        if len(inner) < 3 and self.rng.random() < 0.4:
            own = self.pick(self.variables)
            private = f"var {own} = 0\n{self.loop(inner)}\nm[{name}][{self.pick([*inner, 0])}] = {own}"
            body = self.pick([private, self.loop(inner), f"{body}\n{self.loop(inner)}"])
        return f"{self.pick([''] * 12 + ['unroll(2) ', 'unroll(3) '])}for {name} in {span} {{\n{body} }}"

    def statement(self, indices):
        roll, variable = self.rng.random(), self.pick(self.variables)
        if roll < 0.15 and self.wild:
            other = self.pick(["", f" else {{ {self.statement(indices)} }}"])
            return f"if {self.condition(indices)} {{ {self.statement(indices)} }}{other}"
        if roll < 0.22 and self.wild and "w" in self.arrays and len(indices) < 2:
            inner = self.pick([self.loop(indices), self.statement(indices)])
            return f"if {self.pick(['1', self.condition(indices)])} {{ var w: i16[4]; {inner}; t += w[1] }}"
        if roll < 0.27 and self.wild and indices:
            return f"if {self.condition(indices)} {{ break }}"
        if roll < 0.65:
            target = self.place(indices, self.pick(self.arrays))
            return f"{target} {self.pick(['=', '+='])} {self.value(indices)}"
        form = self.pick(
            [
                "{0} + {1}",
                "{0} - {1}",
                "{1} - {0}",
                "{0} ^ {1}",
                "max({0}, {1})",
                "{0} * 3 + {1}",
                "({0} << 2) - ({1} - {0}) * n",
                "{1}",
            ]
        )
        return f"{variable} = {form.format(variable, self.value(indices))}"

    def condition(self, indices):
        return f"{self.value(indices, 1)} {self.pick(['<', '>=', '& 1 &', '!='])} {self.value(indices, 0)}"

    def place(self, indices, array):
        if array == "w":
            return f"w[{self.pick([0, 1, 1, 2, self.subscript(indices) + ' & 3'])}]"
        return array + "".join(f"[{self.subscript(indices)}]" for _ in range(1 + (array == "m")))

    def subscript(self, indices):
        i, j = (indices[-1], self.pick(indices)) if indices else ("0", "n")
        forms = [i] * 8 + [j, "0", "n"]
        if self.wild:
            forms += [f"2 * {i}", f"n + 4 - {i}", f"{i} + {j}", f"{i} + n", f"(x[{i}] & 3)"]
        return f"{self.pick(forms)} + {self.pick([0, 0, 1, 2, 3])}"

    def value(self, indices, depth=2):
        if depth == 0 or self.rng.random() < 0.2:
            places = [self.place(indices, array) for array in ("x", "x", *self.arrays)]
            return self.pick(
                [*places, *places, self.pick(self.variables), *indices, self.pick(["0", "1", "255"])]
            )
        forms = ["{0} + {1}", "{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} ^ {1}"]
        if self.wild:
            forms += ["min({0}, {1})", "{0} >> 3", "i8({0})", "{0} > {1} ? {0} : {1}", "{0} < 0 ? -{0} : {0}"]
            forms += [
                "{0} & {1}",
                "{0} | {1}",
                "{0} / 4",
                "{0} % 8",
                "{0} << 5 | {0} >>> 27",
                "!{0}",
                "{0} && {1}",
            ]
            forms += ["{0} > {1} ? {0} - {1} : {1} - {0}", "clamp({0}, -128, 127)", "{0} << 16 >> 16"]
        return f"({self.pick(forms).format(self.value(indices, depth - 1), self.value(indices, depth - 1))})"
