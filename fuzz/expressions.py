"""Random expressions that never fault: subscripts, divisors and shift counts are in range by construction."""

from __future__ import annotations

import re
from collections.abc import Callable
from random import Random

from attrs import define, evolve, frozen

from fuzz.tree import Phrase, phrase

_PLACE = re.compile(r"\{(\w*)\}")
_INFIX = ["+", "-", "*", "&", "|", "^", "<", "<=", ">", ">=", "==", "!=", "&&", "||"]
_CALLS = {
    1: "abs i8 u8 i16 u16 sat8 sat16 qround clz popcount bitrev",
    2: "min max sadd ssub qmul mulhi umulhi ult qmul31 rotl",
    3: "mac msu qmac qmsu clamp",
}
# In these templates `{}` is any operand; `{shift}` and `{divisor}` are safe in those roles.
DIVISION_FORMS = ["({} / {divisor})", "({} % {divisor})", "udiv({}, {divisor})", "umod({}, {divisor})"]
INTEGER_FORMS = [
    *(f"({{}} {operator} {{}})" for operator in _INFIX),
    *(f"{name}({', '.join(['{}'] * arity)})" for arity, names in _CALLS.items() for name in names.split()),
    *("(-{})", "(~{})", "(!{})", "({} ? {} : {})"),
    *("({} << {shift})", "({} >> {shift})", "({} >>> {shift})"),
    *DIVISION_FORMS,
]
COMMON_FORMS = ["({} + {})", "({} + {})", "({} - {})", "({} * {})", "mac({}, {}, {})", "({} >> {shift})"]
# In these `{wide}` is an `i64`, `{far}` is a shift count up to 63, and `{}` is still an `i32`.
_WIDE_FORMS = [
    *(f"({{wide}} {operator} {{wide}})" for operator in "++--*&|^"),
    *("({wide} + {})", "({} - {wide})", "({wide} * {})", "(-{wide})", "(~{wide})", "({} ? {wide} : {wide})"),
    *("({wide} << {far})", "({wide} >> {far})", "({wide} >> {far})", "({wide} >>> {far})"),
    *("i64({})", "zext({})", "(i64({}) * {})", "(i64({}) * {})", "(zext({}) * zext({}))"),
    *("mac({wide}, {}, {})", "msu({wide}, {}, {})", "mac({wide}, i16({}), i16({}))", "abs({wide})"),
    *("min({wide}, {wide})", "max({wide}, {})", "clamp({wide}, {wide}, {wide})"),
]
_WIDE_DIVISIONS = ["({wide} / {divisor})", "({wide} % {divisor})", "({wide} / ({wide} | 1))"]
_NARROWING_FORMS = [
    *("i32({wide})", "i32({wide} >> 32)", "i32({wide} >> {far})", "sat32({wide})", "sat32({wide} >> {far})"),
    *("sat16({wide})", "sat8({wide})", "u16({wide})", "i8({wide})", "clz({wide})", "(!{wide})"),
    *(f"({{wide}} {operator} {{wide}})" for operator in ("<", "<=", ">", "==", "!=", "&&")),
    *("({wide} < {})", "({wide} >= 0)", "({wide} ? {} : {})"),
    # Fixed-point idioms, and their near misses.
    *("i32((i64({}) * {}) >> {near})", "i32((i64({}) * i16({})) >> {near})", "sat32(i64({}) + {})"),
    *("sat32(i64({}) - {})", "sat32((i64({}) * {} + 0x40000000) >> {near})", "sat32(i64({}) << {shift})"),
    *("i32((i64({}) * i16({}) + 0x4000) >> {near})", "sat16((i16({}) * i16({}) + 0x4000) >> 15)"),
    *("i32((zext({}) * zext({})) >> {near})", "i32(clamp(i64({}) + {}, -0x7FFFFFFF - 1, 0x7FFFFFFF))"),
]
_DIVISORS = [1, 2, 3, 4, 7, 10, 16, 255, 641, 65536, 0x7FFFFFFF, 0x80000000, 0x80000001, -1, -2, -5]
_FLOAT_FORMS = [
    *(f"({{}} {sign} {{}})" for sign in "++-**/"),
    "min({}, {})",
    "max({}, {})",
    "mac({}, {}, {})",
]
_FLOAT_FORMS += ["(-{})", "abs({})", "sqrt(abs({}))"]
_SIDE_EFFECTS = [
    "{}",
    "{}",
    "ARRAY[{} & 3]",
    "(ARRAY[LANE] - {})",
    "({} - ARRAY[LANE])",
    "VLOAD(ARRAY)[{} & 3]",
    "VSUM(VLOAD(ARRAY) * {})",
    "(ARRAY[LANE] > 0 && {} > 0)",
    "(ARRAY[LANE] & 1 ? {} : ARRAY[LANE])",
]
EDGES = [127, 128, 255, 256, 32767, 32768, 65535, 65536, 0x7FFFFFFF, -128, -129, -32768, -32769, -0x80000000]
WIDE_EDGES = [1 << 31, (1 << 32) - 1, 1 << 32, (1 << 32) + 1, 1 << 62, (1 << 63) - 1]
WIDE_EDGES += [~edge for edge in WIDE_EDGES]


@frozen
class Size:
    """The size `scale * symbol + window + pad`, without the names that are None."""

    pad: int
    symbol: str | None = None
    scale: int = 1
    window: str | None = None

    def __str__(self) -> str:
        if self.symbol is None:
            return str(self.pad)
        scaled = self.symbol if self.scale == 1 else f"{self.scale} * {self.symbol}"
        return " + ".join(str(term) for term in (scaled, self.window, self.pad) if term)


@frozen
class Array:
    """An array that generated code may read, and perhaps write."""

    name: str
    element: str
    sizes: tuple[Size, ...]
    writable: bool = False

    @property
    def type(self) -> str:
        return self.element + "".join(f"[{size}]" for size in self.sizes)


@frozen
class Index:
    """A value from 0 up to `symbol - 1`, or without a symbol up to `most`."""

    name: str
    symbol: str | None = None
    most: int = 0


@frozen
class Variable:
    """A named scalar."""

    name: str
    floating: bool = False
    mutable: bool = False


@frozen
class Vector:
    """A named vector."""

    name: str
    length: int


@frozen
class Scope:
    """What generated code may use at one place, and how many loops enclose that place."""

    variables: tuple[Variable, ...] = ()
    arrays: tuple[Array, ...] = ()
    indices: tuple[Index, ...] = ()
    vectors: tuple[Vector, ...] = ()
    loops: int = 0
    bumped: Array | None = None  # the array that the helper `bump` writes
    wides: tuple[Variable, ...] = ()  # these and the next are `i64`, and in no other field
    wide_arrays: tuple[Array, ...] = ()
    may_continue: bool = True  # whether the loop around, if any, would still end
    has_result: bool = True  # whether a `return` takes a value

    def plus(self, new: Variable | Array | Index) -> Scope:
        if isinstance(new, Variable):
            return evolve(self, variables=(*self.variables, new))
        if isinstance(new, Array):
            return evolve(self, arrays=(*self.arrays, new))
        return evolve(self, indices=(*self.indices, new))


@define
class Expressions:
    """The generator of one kernel's expressions.

    Each kernel draws only a few forms and features, which tests better than a little of all (swarm testing,
    Groce and others 2012).
    """

    random: Random
    features: frozenset[str]
    forms: list[str]

    def chance(self, probability: float, feature: str | None = None) -> bool:
        """Return True with this probability, but never for a feature that the kernel lacks."""
        return (feature is None or feature in self.features) and self.random.random() < probability

    def value(self, scope: Scope, depth: int, floating: bool = False) -> Phrase:
        if depth <= 0 or self.chance(0.15):
            return self.leaf(scope, floating)
        if not floating and self.chance(0.25, "i64"):
            return self.fill(self.random.choice(_NARROWING_FORMS), scope, depth)
        if self.chance(0.15, "f32"):
            if floating:
                return phrase("f32({})", self.value(scope, depth - 1))
            form = self.random.choice(["i32({})", "({} < {})", "({} >= {})", "({} == {})", "({} != {})"])
            return self.fill(form, scope, depth, True)
        if floating and self.chance(0.1):
            return phrase("({} ? {} : {})", self.condition(scope), *(self.leaf(scope, True) for _ in "ab"))
        return self.fill(self.random.choice(_FLOAT_FORMS if floating else self.forms), scope, depth, floating)

    def fill(self, form: str, scope: Scope, depth: int, floating: bool = False) -> Phrase:
        """Return a template with a random operand in each of its places."""
        makers: dict[str, Callable[[], Phrase | int]] = {
            "": lambda: self.value(scope, depth - 1, floating),
            "wide": lambda: self.wide(scope, depth - 1),
            "shift": lambda: self.shift(scope, 32),
            "far": lambda: self.shift(scope, 64),
            "near": lambda: self.random.choice([14, 15, 15, 16, 16, 30, 31, 31, 32, 32, 33]),
            "divisor": lambda: self.divisor(scope),
        }
        return phrase(_PLACE.sub("{}", form), *(makers[role]() for role in _PLACE.findall(form)))

    def shift(self, scope: Scope, bits: int) -> Phrase | int:
        if self.chance(0.25):
            return phrase(f"({{}} & {bits - 1})", self.leaf(scope))
        return self.random.randrange(bits)

    def divisor(self, scope: Scope) -> Phrase | int:
        """Return a constant, an invariant or any other value, but never zero."""
        if self.chance(0.5):
            return self.random.choice([*_DIVISORS, self.random.randint(2, 0xFFFFFFFF)])
        invariants = [variable.name for variable in scope.variables if not variable.floating]
        odd = self.random.choice(invariants[:3]) if self.chance(0.5) else self.leaf(scope)
        return phrase("({} | 1)", odd) if self.chance(0.7) else phrase("({} & -2 | 256)", odd)

    def wide(self, scope: Scope, depth: int) -> Phrase:
        """Return an `i64`."""
        if depth > 0 and self.chance(0.85):
            forms = _WIDE_DIVISIONS if self.chance(0.2, "division") else _WIDE_FORMS
            return self.fill(self.random.choice(forms), scope, depth)
        array = self.random.choice(scope.wide_arrays) if scope.wide_arrays and self.chance(0.5) else None
        if array and (element := self.element(scope, array)):
            return element
        if scope.wides and self.chance(0.6):
            return Phrase(self.random.choice(scope.wides).name)
        if self.chance(0.3):
            bits = self.random.choice([*WIDE_EDGES, self.random.getrandbits(64)]) % (1 << 64)
            return Phrase(hex(bits) if bits >> 32 else f"zext({hex(bits)})")
        return self.fill(self.random.choice(["i64({})", "zext({})", "(i64({}) * {})"]), scope, 1)

    def condition(self, scope: Scope) -> Phrase:
        form = self.random.choice(
            ["({} < {})", "({} > {})", "({} & 1)", "({} >= 0)", "(({} & 3) == 0)", "{}"]
        )
        return self.fill(form, scope, self.random.randint(1, 2))

    def leaf(self, scope: Scope, floating: bool = False) -> Phrase:
        if scope.bumped and not floating and self.chance(0.3):
            return self.side_effect(scope, scope.bumped.name)
        if self.chance(0.55) and (element := self.load(scope, floating)):
            return element
        if scope.vectors and not floating and self.chance(0.2):
            vector = self.random.choice(scope.vectors)
            return phrase(f"{vector.name}[{{}}]", self.subscript(scope, Size(vector.length)) or 0)
        names = [variable.name for variable in scope.variables if variable.floating == floating]
        if not floating and scope.indices and self.chance(0.15):
            return Phrase(self.random.choice(scope.indices).name)
        if names and self.chance(0.7):
            return Phrase(self.random.choice(names[-4:] if self.chance(0.6) else names))
        return Phrase(self.constant(floating))

    def side_effect(self, scope: Scope, array: str) -> Phrase:
        """Return a call that writes `array` or a read of it, so that the order of evaluation shows."""
        call = phrase(f"bump({array}, {{}})", self.leaf(evolve(scope, bumped=None)))
        form = self.random.choice(_SIDE_EFFECTS)
        return phrase(form.replace("ARRAY", array).replace("LANE", str(self.random.randrange(4))), call)

    def constant(self, floating: bool = False) -> str:
        if floating:
            return self.random.choice(["0.0", "1.0", "0.5", "-2.0", "0.1", "3.25", "1e-3", "1000.0"])
        if self.chance(0.3, "wide constants"):
            return hex(self.random.choice([*EDGES, self.random.getrandbits(32)]) & 0xFFFFFFFF)
        return str(self.random.randint(-4, 12))

    def load(self, scope: Scope, floating: bool) -> Phrase | None:
        arrays = [array for array in scope.arrays if (array.element == "f32") == floating]
        if not arrays:
            return None
        array = self.random.choice(arrays)
        size = array.sizes[0]
        along = [index.name for index in scope.indices if index.symbol and index.symbol == size.symbol]
        if along and len(array.sizes) == 1 and self.chance(0.2, "guarded loads"):
            i, k = along[-1], self.random.randint(1, 3)
            guard, at = self.random.choice(
                [(f"{i} >= {k}", f"{i} - {k}"), (f"{i} + {k} < {size}", f"{i} + {k}")]
            )
            return phrase(f"({guard} ? {array.name}[{at}] : {{}})", self.constant(floating))
        return self.element(scope, array)

    def element(self, scope: Scope, array: Array) -> Phrase | None:
        subscripts = [found for size in array.sizes if (found := self.subscript(scope, size))]
        complete = len(subscripts) == len(array.sizes)
        return phrase(array.name + "[{}]" * len(subscripts), *subscripts) if complete else None

    def subscript(self, scope: Scope, size: Size, length: int = 1) -> Phrase | None:
        """Return a position from which `length` elements surely lie inside `size`, if there is one."""
        terms: list[Phrase | str | int] = []
        room = size.pad - length
        along = [index.name for index in scope.indices if index.symbol and index.symbol == size.symbol]
        if along and (room < 0 or self.chance(0.9)):
            name = along[-1] if self.chance(0.7) else self.random.choice(along)
            name = f"({size.symbol} - 1 - {name})" if self.chance(0.25, "reversed") else name
            stride = size.scale if self.chance(0.8) else 1
            terms.append(name if stride == 1 else f"{stride} * {name}")
            room += size.scale
        elif size.symbol and room >= 0 and self.chance(0.3):
            terms.append(size.symbol)
        if room < 0:
            return None
        if size.window and self.chance(0.7):
            lags = [index.name for index in scope.indices if index.symbol == size.window]
            lag = lags[-1] if lags else self.random.choice([size.window, f"{size.window} / 2"])
            terms.append(f"({size.window} - {lag})" if lags and self.chance(0.5, "reversed") else lag)
        for index in reversed(scope.indices):
            stride = self.random.choice([1, 1, 1, 2, 4])
            if index.symbol is None and stride * index.most <= room and self.chance(0.7):
                name = f"({index.most} - {index.name})" if self.chance(0.25, "reversed") else index.name
                terms.append(name if stride == 1 else f"{stride} * {name}")
                room -= stride * index.most
        if room and self.chance(0.25, "indirect"):
            bits = (room + 1).bit_length() - 1  # of the widest mask that is no greater than `room`
            terms.append(phrase(f"({{}} & {(1 << bits) - 1})", self.leaf(scope)))
        elif not terms or (room and self.chance(0.6)):
            terms.append(self.random.randint(0, min(room, 3) if self.chance(0.6) else room))
        position = phrase(" + ".join(["{}"] * len(terms)), *terms)
        if self.chance(0.3, "wrapping subscripts"):
            names = [variable.name for variable in scope.variables if not variable.floating]
            far = self.random.choice([*names, f"({names[0]} + 0x7FFFFFFF)"])
            return phrase(f"{far} + ({{}}) - {far}", position)
        return position

    def vector(self, scope: Scope, length: int, depth: int) -> Phrase:
        if depth > 0 and self.chance(0.7):
            form = self.random.choice(
                ["({} + {})", "({} * {})", "VGTM({}, {})", "sat8({} - {})", "({} ^ {})"]
            )
            other = self.vector(scope, length, depth - 1) if self.chance(0.7) else self.leaf(scope)
            return phrase(form, self.vector(scope, length, depth - 1), other)
        if held := [vector.name for vector in scope.vectors if vector.length == length and self.chance(0.6)]:
            return Phrase(held[-1])
        array = self.random.choice(scope.arrays)
        if array.element != "f32" and len(array.sizes) == 2 and depth > 0:
            inner, product = self.random.randint(1, 4), self.chance(0.5)
            shape = (length, inner) if product else (inner, length)
            corner = [self.subscript(scope, size, k) for size, k in zip(array.sizes, shape, strict=True)]
            if corner[0] and corner[1]:
                tile = phrase(
                    f"MLOAD({array.name}, {{}}, {{}}, {shape[0]}, {shape[1]})", corner[0], corner[1]
                )
                other = self.vector(scope, inner, depth - 1)
                return phrase("MMV({}, {})", tile, other) if product else phrase("VMM({}, {})", other, tile)
        if array.element != "f32" and (address := self.vector_address(scope, array, length)):
            return phrase(f"VLOAD({{}}, {length})", address)
        return phrase(f"VSPLAT({{}}, {length})", self.leaf(scope))

    def vector_address(self, scope: Scope, array: Array, length: int) -> Phrase | None:
        """Return the array or row, and the start, for a vector load or store."""
        start = self.subscript(scope, array.sizes[-1], length)
        row = self.element(scope, evolve(array, sizes=array.sizes[:-1]))
        return phrase("{}, {}", row, start) if row and start else None
