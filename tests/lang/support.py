"""Short ways to run a kernel's text, and random kernels full of overlapping vector loads and stores."""

import random

from lang.check import check
from lang.diagnostics import Source
from lang.inputs import checked_inputs
from lang.interpreter import interpret


def checked(text, **options):
    return check(Source("test.k", text), **options)


def run(text, **inputs):
    kernel = checked(text)
    return interpret(kernel, checked_inputs(kernel.signature, inputs))


def random_vector_kernel(seed, most=5):
    """Valid for 0 <= n <= 3. No vector is longer than `most`."""
    return _Writer(random.Random(seed), most).kernel()


class _Writer:
    def __init__(self, rng, most):
        self.rng, self.pick = rng, rng.choice
        self.lengths = [rng.randint(1, most), most]
        self.size = most + 4
        self.names, self.indices, self.count = [], [], 0

    def kernel(self):
        size = self.size
        return (
            f"fn bump(inout t: i32[{size}]) -> i32 {{ t[1] += 3; return t[0] }}\n"
            f"kernel k(n: i32, x: i8[{size}], inout a: i32[{size}], inout b: i16[{size}],"
            f" w: u8[{size}][{size}], inout m: i32[{size}][{size}]) -> i32 {{\n"
            f"var s = 1\n{self.block(2, 5)}\nreturn s }}"
        )

    def block(self, depth, most):
        known = len(self.names)
        text = "\n".join(self.statement(depth) for _ in range(self.rng.randint(1, most)))
        del self.names[known:]
        return text

    def statement(self, depth):
        roll, shape = self.rng.random(), self.shape()
        self.count += 1
        if roll < 0.2 and depth:
            self.indices.append(f"i{self.count}")
            head = f"for {self.indices[-1]} in 0..{self.pick(['n', 'n', 3])}"
            body = self.block(depth - 1, 3)
            self.indices.pop()
            return f"{head} {{\n{body} }}"
        if roll < 0.28 and depth:
            return f"if {self.scalar(1)} & 1 {{\n{self.block(depth - 1, 2)} }}"
        if roll < 0.31 and self.indices:
            return f"if {self.scalar(1)} & 1 {{ break }}"
        if roll < 0.5:
            keyword, value = self.pick(["let", "let", "var"]), self.tensor(shape, 2)
            self.names.append((f"v{self.count}", shape, keyword))
            return f"{keyword} v{self.count} = {value}"
        if roll < 0.6 and (variables := [entry for entry in self.names if entry[2] == "var"]):
            name, shape, _ = self.pick(variables)
            return f"{name} {self.pick(['=', '+='])} {self.tensor(shape, 2)}"
        if roll < 0.72:
            return (
                f"{self.pick(['s', 's', f'a[{self.start()}]', f'm[1][{self.start()}]'])} += {self.scalar(2)}"
            )
        if len(shape) == 2:
            return f"MSTORE(m, {self.start()}, {self.start()}, {self.tensor(shape, 2)})"
        array = self.pick(["a", "a", "b", f"m[{self.start()}]"])
        return f"VSTORE({array}, {self.start()}, {self.tensor(shape, 2)})"

    def shape(self):
        return tuple(self.pick(self.lengths) for _ in range(self.pick([1, 1, 1, 2])))

    def start(self):
        return self.pick([0, 0, 1, 2, "n", *self.indices, *self.indices])

    def scalar(self, depth):
        roll, shape = self.rng.random(), (self.pick(self.lengths),)
        if roll < 0.5 or not depth:
            return self.pick(["s", "n", "3", "-7", f"a[{self.start()}]", f"x[{self.start()}]"])
        one, other = self.tensor(shape, depth - 1), self.tensor(shape, depth - 1)
        return self.pick([f"VDOT({one}, {other})", f"VSUM({one})", f"VMAX({one})", f"{one}[0]", "bump(a)"])

    def tensor(self, shape, depth):
        roll, inner = self.rng.random(), (self.pick(self.lengths),)
        if roll < 0.3 or not depth:
            return self.leaf(shape)
        if roll < 0.45 and len(shape) == 2:
            return f"OP({self.tensor(shape[:1], depth - 1)}, {self.tensor(shape[1:], depth - 1)})"
        if roll < 0.38:
            return f"MMV({self.tensor(shape + inner, depth - 1)}, {self.tensor(inner, depth - 1)})"
        if roll < 0.45:
            return f"VMM({self.tensor(inner, depth - 1)}, {self.tensor(inner + shape, depth - 1)})"
        forms = [
            "{0} + {1}",
            "{0} - {1}",
            "{0} * {1}",
            "{0} + {2}",
            "{2} - {0}",
            "{0} * {2}",
            "VGTM({0}, {1})",
        ]
        forms += ["sat8({0} >> 2)", "{0} > {1} ? {0} : {2}", "{2} & 1 ? {0} : {1}", "mac({0}, {1}, {2})"]
        forms += [
            "clamp({0}, 0, 99)",
            "{0} ^ ~{1}",
            "popcount({0})",
            "{0} / ({1} | 1)",
            "abs({0}) <= {1}",
            "-{0}",
        ]
        parts = self.tensor(shape, depth - 1), self.tensor(shape, depth - 1), self.scalar(depth - 1)
        return f"({self.pick(forms).format(*parts)})"

    def leaf(self, shape):
        if self.rng.random() < 0.6 and (names := [name for name, own, _ in self.names if own == shape]):
            return self.pick(names)
        if len(shape) == 2:
            return f"MLOAD({self.pick('wm')}, {self.start()}, {self.start()}, {shape[0]}, {shape[1]})"
        if self.rng.random() < 0.1:
            return f"VSPLAT({self.scalar(0)}, {shape[0]})"
        return f"VLOAD({self.pick(['x', 'a', 'a', 'b', f'm[{self.start()}]'])}, {self.start()}, {shape[0]})"
