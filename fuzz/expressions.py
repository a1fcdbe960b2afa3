"""Random expressions that never fault: subscripts, divisors and shift counts are in range by construction."""

from __future__ import annotations

from random import Random

from attrs import define, evolve, frozen

from fuzz.tree import Phrase, phrase

_INFIX = ["+", "-", "*", "&", "|", "^", "<", "<=", ">", ">=", "==", "!=", "&&", "||"]
_CALLS = {
    1: "abs i8 u8 i16 u16 sat8 sat16 qround clz popcount bitrev",
    2: "min max sadd ssub qmul mulhi ult qmul31 rotl",
    3: "mac msu qmac qmsu clamp",
}
# In these templates `{}` is any operand; `{shift}` and `{divisor}` are safe in those roles.
INTEGER_FORMS = [
    *(f"({{}} {operator} {{}})" for operator in _INFIX),
    *(f"{name}({', '.join(['{}'] * arity)})" for arity, names in _CALLS.items() for name in names.split()),
    *("(-{})", "(~{})", "(!{})", "({} ? {} : {})"),
    *("({} << {shift})", "({} >> {shift})", "({} >>> {shift})", "({} / {divisor})", "({} % {divisor})"),
]
COMMON_FORMS = ["({} + {})", "({} + {})", "({} - {})", "({} * {})", "mac({}, {}, {})", "({} >> {shift})"]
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
        parts = [self.value(scope, depth - 1, floating) for _ in range(form.count("{}"))]
        if "{shift}" in form:
            varying = phrase("({} & 31)", self.leaf(scope))
            parts.append(varying if self.chance(0.25) else Phrase(str(self.random.randrange(32))))
        if "{divisor}" in form:
            constant = Phrase(str(self.random.choice([1, 2, 3, 4, 7, 10, 16, 255, 65536, -1, -2, -5])))
            parts.append(phrase("({} | 1)", self.leaf(scope)) if self.chance(0.4) else constant)
        return phrase(form.replace("{shift}", "{}").replace("{divisor}", "{}"), *parts)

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
