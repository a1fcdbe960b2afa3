"""Random kernels in the shapes that the restructuring passes look for.

Most are near misses: the statements are those of `random_kernel`, so a dependence often forbids the rewrite.
"""

import random

from tests.lang.middle.support import _Writer

TABLE = "const T: i8[4][4] = [[1, -2, 3, 4], [5, 6, -7, 8], [-128, 0, 127, 9], [2, 2, 3, -3]]\n"


def random_nest(shape, seed):
    return TABLE + _NestWriter(random.Random(f"{shape} {seed}"), shape).kernel()


class _NestWriter(_Writer):
    def __init__(self, rng, shape):
        super().__init__(rng)
        self.arrays = ["a", "b", "m"]
        self.variables = ["s", "t", "u"]
        self.wild = rng.random() < 0.3
        self.shape = getattr(self, shape)

    def loop(self, indices):
        return self.shape()

    def span(self):
        return self.pick(["0..n", "0..n", "0..n", "0..n - 2", "1..n", "0..3", "0..4", "n - 1..-1 step -1"])

    def maybe(self, indices):
        return self.statement(indices) if self.rng.random() < 0.4 else ""

    def pair(self, outer):
        first = self.span()
        second = self.pick([first, first, self.span()])
        one, other = self.block([*outer, "j"], 2), self.block([*outer, "j"], 2)
        return f"for j in {first} {{ {one} }}\n{self.maybe(outer)}\nfor j in {second} {{ {other} }}"

    def neighbours(self):
        return self.pick([self.pair([]), f"for i in {self.span()} {{ {self.pair(['i'])} }}"])

    def adaptive(self):
        span, both = self.span(), ["i", "j"]
        return (
            f"for i in {self.span()} {{ {self.maybe(['i'])}\nvar v = {self.value(['i'], 0)}\n"
            f"for j in {span} {{ v += {self.value(both, 1)} }}\n{self.maybe(['i'])}\n"
            f"for j in {span} {{ {self.place(both, self.pick(self.arrays))} += v }}\n{self.maybe(['i'])} }}"
        )

    def sums(self):
        both = ["i", "j"]
        step = self.pick(["v + {0}", "sadd(v, {0})", "v * 3 - {0}"]).format(f"x[j] * {self.value(both, 1)}")
        return (
            f"for i in {self.span()} {{ {self.maybe(['i'])}\nvar v = {self.value(['i'], 0)}\n"
            f"for j in {self.span()} {{ v = {step} }}\n"
            f"{self.place(['i'], self.pick(self.arrays))} = v\n{self.maybe(['i'])} }}"
        )

    def rows(self):
        return (
            f"for i in {self.span()} {{ {self.maybe(['i'])}\n"
            f"for j in {self.span()} {{ {self.block(['i', 'j'], 2)} }}\n{self.maybe(['i'])} }}"
        )

    def cascade(self):
        source, target = (f"{self.pick('aab')}[j + {self.pick([0, 1, 1, 1, 2])}]" for _ in range(2))
        return (
            f"for i in {self.span()} {{ var v = m[i][{self.pick([0, 0, 0, 'n'])}]\n"
            f"for j in {self.span()} {{ v = v * x[i] + {source}; {target} = v; {self.maybe(['i', 'j'])} }}\n"
            f"m[i + {self.pick([0, 0, 0, 1])}][0] = v\n{self.maybe(['i'])} }}"
        )

    def crowded(self):
        statements = [self.statement(["i"]) for _ in range(5)]
        statements.insert(self.rng.randrange(5), self.pick(["u = t", "t = s", "s = s * n + x[i]"]))
        return f"for i in {self.span()} {{ {'; '.join(statements)} }}"

    def windows(self):
        """A window whose taps are switched off, or clamped, at the ends of one dimension or of two."""
        high, wide = self.pick(["n", "n", "7", "n - 1"]), self.pick(["n", "5", "3", "9"])
        row = f"{self.pick(['', '', '2 * '])}i + p - {self.pick([0, 1, 1, 2])}"
        column = self.pick(["j + q - 1", "j + q - 1", "j - q", "j"])
        inside = self.pick(
            [
                f"r >= 0 && r < {high} && c >= 0 && c < {wide}",
                f"ult(r, {high}) && !(c < 0 || c > {wide} - 1)",
                f"r > 0 && c >= 0 && r <= {high} && c != {wide}",
                "r >= 0 && c >= 0 && c <= i",
            ]
        )
        tap = self.pick(
            [
                f"if {inside} {{ v += m[r][c] * x[3 * p + q] }}",
                f"if {inside} {{ v += m[r][c] }} else {{ v ^= s }}",
                f"v += m[clamp(r, 0, max({high} - 1, 0))][min(abs(c), {wide})] * x[q]",
            ]
        )
        return (
            f"for i in 0..{high} {{ for j in 0..{wide} {{ var v = x[j]\n"
            f"for p in 0..{self.pick([1, 3, 3, 6])} {{ for q in 0..3 {{\n"
            f"let r = {row}; let c = {column}; {tap} }} }}\n"
            f"{self.pick(['a[i + j] += v', 'm[i][j] = v', 'b[j] = v', 's += v'])}\n"
            f"{self.maybe(['i', 'j'])} }} }}"
        )

    def stages(self):
        butterfly = "let v = a[k + gap] * x[k & 7]; a[k + gap] = a[k] - v; a[k] += v; s += gap"
        return self.pick(
            [
                f"for i in 0..{self.pick([3, 4])} {{ let gap = 8 >> i; for j in 0..1 << i {{\n"
                f"for k in 2 * gap * j..2 * gap * j + gap {{ {butterfly} }}; {self.maybe([])} }} }}",
                f"var gap = 1; while gap < {self.pick([16, 9, 'n'])} {{ for j in 0..16 step 2 * gap {{\n"
                f"for k in j..j + gap {{ {butterfly} }} }}; gap *= 2; {self.maybe([])} }}",
                f"for i in 0..3 {{ let gap = 1 << i; for j in 0..{self.pick([8, 8, 6, 'n'])} {{\n"
                f"let k = (j >> i << i + 1) + (j & gap - 1); {butterfly} }} }}",
                f"for i in 0..n {{ for j in 0..i {{ {self.statement(['i', 'j'])} }} }}",
            ]
        )

    def layers(self):
        """Sums of products with an offset, whose weights the outer loop may or may not leave alone."""
        data = self.pick(["m[i][k] + 128", "m[i][k] - n", "t + m[i][k + j]", "m[i][k] - x[j]", "a[i + k]"])
        weight = self.pick(["x[j + k]", "x[k] >> 1", "b[k]", "T[j][k]", "T[j][k] * n", "x[i + k]"])
        product = self.pick([f"({data}) * ({weight})", f"({weight}) * ({data}) + x[k]"])
        step = self.pick(
            [f"v += {product}"] * 3 + [f"v += {product}; u ^= v", f"if k < n {{ v += {product} }}"]
        )
        inner = self.pick(["", "", "unroll "]) + f"for k in 0..{self.pick([4, 4, 'min(n, 3)'])}"
        return (
            f"for i in {self.span()} {{ for j in 0..{self.pick([4, 3, 'min(n, 4)'])} {{\n"
            f"var v = {self.pick(['x[j]', '0', 's', 'a[j]'])}; {inner} {{ {step} }}\n"
            f"{self.pick(['a[i + j]', 'b[i]'])} = v >> clamp(-x[j], 0, 9); {self.maybe(['i', 'j'])} }} }}"
        )

    def fills(self):
        """A local array that is read after loops which may or may not have written all of it."""
        rows, columns = (
            self.pick(["0..6", "0..6", "0..6", "5..-1 step -1", "1..6", "0..min(n, 6)"]) for _ in "rc"
        )
        store = self.pick(["z[i][j] = x[i + j]"] * 3 + ["z[j][i] = n", "z[i][j] += 1", "z[i][0] = j"])
        store = self.pick([store] * 4 + [f"if x[j] > 0 {{ {store} }}", f"{store}; t += z[max(i - 1, 0)][j]"])
        return (
            f"var z: i32[6][6]\nfor i in {rows} {{ for j in {columns} {{ {store} }} }}\n"
            "for i in 0..6 { for j in 0..6 { s = s * 3 + z[j][i] } }"
        )
