"""Random C expressions without side effects, each of which is defined under `-fwrapv` for any data."""

from __future__ import annotations

from random import Random

LENGTH = 64  # of every array that the function is given
TYPES = ("int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "uint32_t", "int64_t", "uint64_t")
_WEIGHTS = (1, 2, 4, 2, 6, 4, 1, 1)
_CONSTANTS = ("0", "1", "2", "3", "7", "-1", "-5", "100", "255", "32767", "-32768", "65536", "1u", "16u")
_EXTREMES = ("INT32_MAX", "INT32_MIN", "0x80000000u", "UINT32_MAX", "0x100000001LL", "UINT64_MAX", "'a'")
_ON_BITS = (
    *("popcount({0})", "clz({0} | 1)", "ctz({0} | 256)", "bswap32({0})", "parity({0})", "clrsb({0})"),
    *("ffs({0})", "popcountll({0})", "clzll({0} | 1)", "bswap16({0})", "abs((int16_t){0})"),
)
_THROUGH_FLOAT = (
    "(int32_t)((float)(int16_t){0} * 0.37f)",
    "(uint32_t)((float)(uint32_t){0} * 0.75f)",
    "(int64_t)((float)(int64_t){0} * 0.5f)",
    "(uint64_t)((float)(uint64_t){0} * 0.75f)",
    "((float){0} > 2.5f)",
    "(int)floorf((int16_t){0} / 8.0f)",
    "(int)roundf((int16_t){0} / 4.0f)",
)


class Expressions:
    """Knows what is in scope."""

    def __init__(self, random: Random, floats: bool) -> None:
        self.random, self._floats = random, floats
        self.values: list[str] = []  # what can be read as it stands
        self.arrays: list[str] = []  # each has `LENGTH` elements
        self.indices: list[str] = []  # each lies from 0 to 15
        self.helpers: list[str] = []  # each takes two numbers, and changes nothing

    def pick(self, *choices: str) -> str:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def type(self) -> str:
        return self.random.choices(TYPES, _WEIGHTS)[0]

    def subscript(self) -> str:
        if self.indices and self.chance(0.75):
            first, second = self.pick(*self.indices), self.pick(*self.indices)
            return self.pick(
                first, f"{first} + 3", f"2 * {first} + {second}", f"20 - {first}", f"3 * {first} + 1"
            )
        return (
            str(self.random.randrange(LENGTH)) if self.chance(0.6) else f"{self.expression(1)} & {LENGTH - 1}"
        )

    def element(self, *arrays: str) -> str:
        array, subscript = self.pick(*(arrays or self.arrays)), self.subscript()
        return f"{array}[{subscript}]" if self.chance(0.8) else f"(*({array} + ({subscript})))"

    def leaf(self) -> str:
        roll = self.random.random()
        if roll < 0.2:
            return f"({self.pick(*(_CONSTANTS if roll < 0.16 else _EXTREMES))})"
        if roll < 0.5 and self.arrays:
            return self.element()
        return self.pick(*self.values, *self.indices)

    def condition(self, depth: int = 1) -> str:
        comparison = self.pick("<", "<=", ">", ">=", "==", "!=")
        test = f"({self.expression(depth)} {comparison} {self.expression(0)})"
        if self.chance(0.25):
            return f"({test} {self.pick('&&', '||')} {self.condition(0)})"
        return self.pick(test, test, test, f"(!{test})", f"({self.leaf()} & 1)")

    def expression(self, depth: int = 2) -> str:
        if depth <= 0 or self.chance(0.15):
            return self.leaf()
        left, right = self.expression(depth - 1), self.expression(depth - 1)
        roll = self.random.random()
        if roll < 0.45:
            return f"({left} {self.pick('+', '+', '-', '-', '*', '*', '&', '|', '^')} {right})"
        if roll < 0.55:
            return (
                f"({left} {self.pick('<<', '>>', '>>')} {self.pick('1', '3', '15', '31', f'({right} & 31)')})"
            )
        if roll < 0.62:
            return (
                f"({left} {self.pick('/', '%')} {self.pick('3', '4', '8u', '10u', f'(({right} & 63) + 1)')})"
            )
        if roll < 0.72:
            return f"({self.pick('-', '~', '(_Bool)', *(f'({each})' for each in TYPES))}{left})"
        return self._compound(left, right)

    def _compound(self, left: str, right: str) -> str:
        roll, order = self.random.random(), self.pick("<", "<=", ">", ">=")
        if roll < 0.2:
            return f"({left} {order} {right} ? {self.pick(f'{left} : {right}', f'{right} : {left}')})"
        if roll < 0.3:
            low, high = self.pick("-128", "-32768", "0", "9"), self.pick("127", "32767", "5")
            return f"({left} {order} {high} ? {high} : {left} {self.pick('<', '>')} {low} ? {low} : {left})"
        if roll < 0.5:
            return f"({self.condition(0)} ? {left} : {right})"
        if roll < 0.6:
            return self.condition(0)
        if roll < 0.7:
            return "__builtin_" + self.pick(*_ON_BITS).format(left)
        if roll < 0.8 and self._floats:
            return f"({self.pick(*_THROUGH_FLOAT).format(left)})"
        return f"{self.pick(*self.helpers)}({left}, {right})" if self.helpers else left
