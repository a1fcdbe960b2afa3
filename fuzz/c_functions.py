"""Random C functions in the styles that libraries use, each of which is defined for any data.

A loop runs at most 15 times, and no walk leaves its array. No statement has two side effects on one object.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from attrs import frozen

from fuzz.c_expressions import LENGTH, Expressions

MOST_COUNT = 13  # of the parameters `n` and `m`
_COUNTERS = ("int", "int", "unsigned", "unsigned", "uint16_t", "int8_t", "long long", "uint64_t", "long")
# Each runs about `{n}` times. `{i}` is its counter, which is a subscript from 0 to 15 if the form is marked.
_LOOPS = (
    (True, "for ({i} = 0; {i} < {n}; {i}++) {body}"),
    (True, "for ({i} = 1; {i} <= {n}; ++{i}) {body}"),
    (True, "for ({i} = 2; {n} > {i}; {i} += 3) {body}"),
    (True, "for ({i} = 0; {i} != {n}; {i}++) {body}"),
    (True, "for ({i} = 0; {i} + 1 < {n}; {i} += 2) {body}"),
    (True, "for ({i} = {n}; {i} > 0; {i}--) {body}"),
    (True, "for ({i} = {n}; {i} >= 2; {i} -= 2) {body}"),
    (True, "for ({i} = {n}; {i}--;) {body}"),
    (True, "for ({i} = {n}; {i}-- > 0;) {body}"),
    (True, "for ({i} = 1; {i} < {n}; {i} <<= 1) {body}"),
    (True, "for ({i} = 0; {i} < {n} && {test}; {i}++) {body}"),
    (True, "for ({i} = 0; {test} && {i} < {n}; {i}++) {body}"),
    (True, "{i} = {n}; while ({i}) {{ {i}--; {body} }}"),
    (True, "{i} = {n} + 1; while (--{i}) {body}"),
    (True, "{i} = {n} + 1; do {body} while (--{i} > 0);"),
    (True, "{i} = {n}; do {body} while ({i}--);"),
    (True, "{i} = 0; do {body} while (++{i} < {n});"),
    (True, "{i} = 0; for (;;) {{ if ({i} >= {n}) break; {i}++; {body} }}"),
    (True, "{{ int up = {n}; for ({i} = 0; (int){i} < up; {i}++, up--) {body} }}"),
    (False, "for ({i} = 250; {i} != (__typeof__({i}))(250 + {n}); {i}++) {body}"),
    (False, "for (int e = ({i} = 0, INT32_MAX - {n}); e < INT32_MAX; e++, {i}++) {body}"),
    (False, "for (unsigned e = ({i} = 0, INT32_MAX - 3u); e < INT32_MAX - 3u + {n}; e++, {i}++) {body}"),
    (False, "for (unsigned e = ({i} = 0, {n} - 1u); e < (unsigned){n}; e--, {i}++) {body}"),
    (False, "for ({i} = 0; {i} < (unsigned)-1; {i}++) {{ if ({i} == {n}) break; {body} }}"),
)


@frozen
class Function:
    """A file that defines `f(n, m, k, a, b, y, z, s)`."""

    text: str
    declarations: str  # of its types, and its prototype
    types: dict[str, str]  # of the elements of `a`, `b`, `y`, `z`, and `s->data`


def random_function(random: Random, floats: bool, small: bool, padded: bool = True) -> Function:
    """Return a function. Unless `padded`, the structs that it copies have no undefined bytes."""
    return _Writer(random, floats).file(2 if small else random.randint(2, 5), padded)


class _Writer(Expressions):
    def __init__(self, random: Random, floats: bool) -> None:
        super().__init__(random, floats)
        first, second = self.type(), self.type()
        self._types = {"a": first, "y": first, "z": first, "b": second, "data": second}
        self._variables = {f"v{number}": self.type() for number in range(3)}
        self._serial = 0
        self._depth = 0  # of loops
        self._labels: list[str] = []  # that lie ahead

    def file(self, statements: int, padded: bool) -> Function:
        types, result = self._types, self.type()
        arrays = ", ".join(f"{'const ' * (name in 'ab')}{types[name]} {name}[{LENGTH}]" for name in "abyz")
        prototype = f"{result} f(int n, unsigned m, {self.type()} k, {arrays}, state *s)"
        real, imaginary = self.type(), self.type()
        declarations = (
            "#include <stdint.h>\n"
            f"typedef struct {{ {real} re; {imaginary if padded else real} im; }} pair;\n"
            f"typedef struct {{ uint16_t count; {self.type()} gain; "
            f"pair pairs[4]; {types['data']} *data; }} state;\n"
        )
        lines = [declarations, "#include <string.h>", "float floorf(float), roundf(float);", *self._helpers()]
        self.values = [*self._variables, "n", "m", "k", "s->gain", "s->count", "s->pairs[2].im", "total"]
        self.arrays = ["a", "b", "y", "s->data", "table"]
        body = [f"{own} {name} = k + {self.pick('0', '1', '77')};" for name, own in self._variables.items()]
        body += (self._statement(3) for _ in range(statements))
        lines += (prototype, "{", *body, f"return {' ^ '.join(self._variables)};", "}", "")
        return Function("\n".join(lines), f"{declarations}{prototype};\n", types)

    def _helpers(self) -> Iterator[str]:
        entries = ", ".join(
            f"[{self.random.randrange(60)}] = {self.random.randrange(99)}, 5" for _ in range(3)
        )
        yield f"static const {self.type()} table[{LENGTH}] = {{1, 2, {entries}}};"
        yield f"{self.type()} total = 3;"
        self.values = ["p", "q"]
        body = f"if {self.condition()} {{ if {self.condition(0)} return {self.leaf()}; p ^= 5; }}"
        yield f"static {self.type()} g({self.type()} p, {self.type()} q)"
        yield f"{{ {body} return {self.expression(1)}; }}"
        self.helpers.append("g")
        own = self._types["a"]
        yield f"static {own} take(const {own} **p) {{ return *(*p)++; }}"
        search = "for (int i = 0; i < n; i++) for (int j = 0; j < 2; j++) if (p[i + j] & 4) return p + i;"
        yield f"static const {own} *find(const {own} *p, int n) {{ {search} return 0; }}"
        yield "static pair swapped(pair p) { pair q = {.im = p.re, .re = p.im}; return q; }"

    def _name(self, stem: str) -> str:
        self._serial += 1
        return f"{stem}{self._serial}"

    def _variable(self) -> str:
        return self.pick(*self._variables)

    def _count(self) -> str:
        return self.pick("n", "n", "m", "m", "5", "(s->count & 7)", "(n >> 1)")

    def _block(self, depth: int) -> str:
        return "{\n" + "\n".join(self._statement(depth - 1) for _ in range(self.random.randint(1, 2))) + "\n}"

    def _statement(self, depth: int) -> str:
        if depth <= 0:
            return self._assignment()
        kinds = [self._branch, self._switch, self._forward_goto, self._jump, self._copy, self._aggregate]
        if self._depth < 2:
            kinds += [
                self._loop,
                self._loop,
                self._loop,
                self._walk,
                self._walk,
                self._unrolled,
                self._either,
            ]
        return self._assignment() if self.chance(0.25) else self.random.choice(kinds)(depth)

    def _assignment(self) -> str:
        member = f"s->pairs[{self.pick('1', f'{self.leaf()} & 3')}].{self.pick('re', 'im')}"
        element = self.element("y", "y", "z", "s->data")
        target = self.pick(self._variable(), self._variable(), element, element, member, "s->gain", "total")
        if self.chance(0.1):
            return f"{target}{self.pick('++', '--')};"
        return f"{target} {self.pick('=', '=', '+=', '+=', '-=', '*=', '^=', '|=')} {self.expression()};"

    def _branch(self, depth: int) -> str:
        otherwise = f" else {self._block(depth)}" if self.chance(0.5) else ""
        return f"if {self.condition()} {self._block(depth)}{otherwise}"

    def _switch(self, depth: int) -> str:
        labels = self.random.sample(["case 0:", "case 1:", "case 2: case 5:", "case 3 ... 4:", "default:"], 3)
        cases = (
            f"{label} {self._statement(depth - 2)} {self.pick('break;', 'break;', '')}" for label in labels
        )
        return f"switch ({self.leaf()} & 7) {{\n" + "\n".join(cases) + "\n}"

    def _forward_goto(self, depth: int) -> str:
        self._labels.append(label := self._name("skip"))
        body = f"if {self.condition(0)} goto {label};\n" * self.chance(0.5) + self._block(
            depth + self.chance(0.5)
        )
        self._labels.pop()
        return f"{{ {body}\n{label}: ; }}"

    def _jump(self, depth: int) -> str:
        jumps = [f"return {self.leaf()};", *(f"goto {label};" for label in self._labels)]
        jumps += ["break;", "break;", "continue;"] * bool(self._depth)
        return f"if {self.condition()} {{ {self._assignment() * self.chance(0.5)} {self.pick(*jumps)} }}"

    @contextmanager
    def _in_loop(self, indices: list[str], values: list[str]) -> Iterator[None]:
        outer = self.indices, self.values
        self.indices, self.values = self.indices + indices, self.values + values
        self._depth += 1
        yield
        self._depth -= 1
        self.indices, self.values = outer

    def _loop(self, depth: int, first: str = "", values: tuple[str, ...] = (), last: str = "") -> str:
        counter, (is_subscript, form) = self._name("i"), self.random.choice(_LOOPS)
        count, test = self._count(), self.condition(0)
        with self._in_loop([counter] * is_subscript, [counter, *values]):
            body = f"{{ {first} {self._block(depth)} {last} }}"
        loop = form.format(i=counter, n=count, body=body, test=test)
        after = f"{self._variable()} += {counter};" * self.chance(0.5)
        return f"{{ {self.pick(*_COUNTERS)} {counter}; {loop}\n{after} }}"

    def _walk(self, depth: int) -> str:
        source, target, own = self._name("p"), self._name("q"), self._types["a"]
        start = f"const {own} *{source} = {self.pick('a', 'y')} + 30; "
        start += f"{own} *{target} = &{self.pick('y', 'z')}[30];"
        read = self.pick(
            f"*{source}++", f"*--{source}", f"take(&{source})", f"*({source} += 2)", f"{source}[-1]"
        )
        write = self.pick(f"*{target}++", f"*{target}--", f"({target} -= 2)[1]")
        step = f"{write} = {read} + {self._variable()};"
        step = f"if {self.condition(0)} {step}" if self.chance(0.2) else step
        if self.chance(0.3):
            end, order = self._name("end"), self.pick("<", "!=")
            with self._in_loop([], [f"(*{source})"]):
                body = f"{{ {write} = *{source}; {self._block(depth)} }}"
            loop = f"for (const {own} *{end} = {source} + {self._count()}; "
            loop += f"{source} {order} {end}; {source}++) {body}"
        else:
            steps = (step, "") if self.chance(0.5) else ("", step)
            loop = self._loop(depth, steps[0], (f"(*{source})",), steps[1])
        return f"{{ {start}\n{loop}\n{self._variable()} += *{source} + {target}[1]; }}"

    def _unrolled(self, depth: int) -> str:
        """Return a loop that is unrolled by hand, in which one copy is sometimes not like the others."""
        source, target, left, own = self._name("p"), self._name("q"), self._name("left"), self._types["a"]
        factor, count, total = self.random.choice([2, 4]), self._count(), self._variable()
        forms = (
            f"*{target}++ = *{source}++ * k;",
            f"{total} += *{source}++ * *{target}++;",
            f"{total} = g({total}, *{source}++); *{target}++ = {total};",
            f"{target}[1] = {target}[0] + *{source}++; {target}++;",
            f"if (*{source} > {total}) {total} = *{source}; {source}++;",
        )
        copies = [self.pick(*forms)] * (factor + 1)
        if self.chance(0.3):
            copies[self.random.randrange(len(copies))] = self.pick(*forms, copies[0] + "k++;")
        main = self.pick(f"{count} / {factor}", f"{count} >> {factor // 2}")
        rest = self.pick(f"{count} % {factor}", f"{count} & {factor - 1}", "0", "1")
        start = f"const {own} *{source} = {self.pick('a', 'y')}; {own} *{target} = {self.pick('y', 'z')} + 1;"
        loops = (
            f"{self.pick('int', 'unsigned')} {left} = {main};",
            f"while ({left} > 0) {{ {' '.join(copies[1:])} {left}--; }}",
            f"{left} = {rest}; while ({left}--) {{ {copies[0]} }}",
        )
        return f"{{ {start}\n" + "\n".join(loops) + f"\n{self._variable()} ^= *{source}; }}"

    def _either(self, depth: int) -> str:
        """Return code with pointers that may point into more than one array."""
        first, second, own = self._name("p"), self._name("q"), self._types["a"]
        if self.chance(0.3):
            found = f"const {own} *{first} = find({self.condition(0)} ? a : y + 2, {self._count()});"
            return f"{{ {found} if ({self.pick(first, f'{first} != 0')}) {self._variable()} += {first}[1]; }}"
        start = f"{own} *{first} = {self.condition(0)} ? y : z, *{second} = z;"
        swap = f"{{ {own} *t = {first}; {first} = {second}; {second} = t; }}"
        copy = f"for (int j = 0; j < {self._count()}; j++) {second}[j] = {first}[j + 1] + 1;"
        same = f"{self._variable()} += {first} == {self.pick(second, 'z')};"
        return f"{{ {start} {self._loop(depth - 1, f'{copy} {swap}')} {same} }}"

    def _copy(self, depth: int) -> str:
        target, at = self.pick("y", "z", "s->data"), self.random.randrange(4)
        size = self.pick(f"({self._count()} & 7) * sizeof *{target}", self._count(), "sizeof(int16_t)", "6")
        own, other = self.type(), self.pick("a", "b", "table", target)
        return self.pick(
            f"memmove({target} + {at}, {other} + 2, {size});",
            f"memmove((char *){target} + {at}, (const char *){other} + 1, {size});",
            f"memset({target} + {at}, {self.pick('0', '-1', self.leaf())}, {size});",
            f"{{ {own} t; memcpy(&t, {other} + {self._count()}, sizeof t); {self._variable()} += t; }}",
            f"{{ {own} t = {self.leaf()}; memcpy({target} + {at}, &t, sizeof t); }}",
            f"((uint8_t *){target})[{self.subscript()}] ^= ((const int8_t *){other})[{self.subscript()}];",
        )

    def _aggregate(self, depth: int) -> str:
        total, value, index = self._variable(), self.expression(1), f"{self.leaf()} & 3"
        words = "union { int64_t all; struct { uint32_t low; int32_t high; } w; uint8_t bytes[8]; } u"
        return self.pick(
            f"{{ {words}; u.all = {value}; u.w.high += 1; u.bytes[{index}] = 9; "
            f"{total} += u.all + u.w.low; }}",
            f"{{ pair p = {{{value}}}; p.im += 2; s->pairs[{index}] = swapped(p); }}",
            f"{{ pair p = s->pairs[{index}], *r = &p; r->re++; {total} += p.re - swapped(*r).re; }}",
            f"{{ {self.type()} t[2][4] = {{{value}, 2, [1] = {{k}}}}; "
            f"t[1][{index}]++; {total} += t[n & 1][m & 3]; }}",
            f"{{ pair *r = s->pairs; for (int j = 0; j < 3; j++, r++) r->re += r[1].im + {value}; }}",
            f"{{ __typeof__({total}) *r = &{total}; *r += {value}; }}",
        )
