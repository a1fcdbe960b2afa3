"""Random uses of what libraries are made of: imports, slices, helpers on vectors, and promises."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

from attrs import evolve, frozen

from fuzz.expressions import Array, Expressions, Scope, Size, Variable, Vector
from fuzz.tree import Block, Phrase, phrase

IMPORT = Phrase("import {}", (Phrase(json.dumps(Path(__file__).with_name("library.k").as_posix())),))
IMPORTED_FORMS = ["bit_length({})", "first_above({})", "scaled({})", "LIBRARY_STEPS[{} & 3]"]
PROMISES = [
    *("n % 2 == 0", "n % 4 == 0", "n % 4 == 0 && n <= 16", "n % 3 == 1", "(n & 7) == 0", "m % 2 == 0"),
    *("n > 0", "n >= 4", "n <= 5", "n != 2", "m == 3", "m >= 1 && m <= 4", "m <= n", "n < 4 || m > 2"),
]
_IN_HELPER = Scope((Variable("a"), Variable("b", mutable=True)))


@frozen
class Helpers:
    """Writes helpers into the file's `items`, and returns statements that call them."""

    make: Expressions
    items: list[Phrase]
    name: Callable[[str], str]  # makes a new name from a stem
    body: Callable[[Scope], Block]  # writes statements for a scope

    def call_on_slices(self, scope: Scope) -> tuple[list[Phrase], Scope]:
        """Return a call that passes slices of an array that is written, and of another that is not."""
        choose = self.make.random.choice
        written = choose([array for array in scope.arrays if array.writable])
        others = [array for array in scope.arrays if array is not written]
        size = Size(0, "n") if self.make.chance(0.5) else Size(choose([1, 2, 4, 8]))
        statements: list[Phrase] = []
        formals, arguments = [], []
        for name, array in zip("ts", [written, *([choose(others)] if others else [])], strict=False):
            if argument := self._slice(scope, array, size, statements):
                formals.append(Array(name, array.element, (size,), array is written))
                arguments.append(argument)
        if (
            len(formals) == 1
            and formals[0].writable
            and written.sizes[0].pad >= 8
            and len(written.sizes) == 1
        ):
            # These two overlap for some sizes only.
            formals = [Array(name, written.element, (Size(4),), name == "t") for name in "ts"]
            arguments = [Phrase(f"{written.name}[{at}..({at}) + 4]") for at in ("n & 3", "m & 3")]
        result = Variable(self.name("v"), mutable=True)
        helper = self._scalar_helper(formals)
        call = f"var {result.name} = {helper}(n, m, {{}}{', {}' * len(arguments)})"
        return [*statements, phrase(call, self.make.value(scope, 1), *arguments)], scope.plus(result)

    def on_vector(self, scope: Scope, vector: Phrase, length: int) -> Phrase:
        """Return a call that takes the vector whole or element by element, and gives another as long."""
        if self.make.chance(0.5):
            return phrase(f"{self._scalar_helper([])}(n, m, {{}})", vector)
        helper, table = self.name("helper"), Array("t", "i32", (Size(length),))
        inside = Scope((Variable("a"),), (table,), vectors=(Vector("t", length),))
        body = Block((phrase("return {}", self.make.vector(inside, length, 2)),))
        self.items.append(phrase(f"fn {helper}(t: {table.type}, a: i32) -> {table.type} {{}}", body))
        return phrase(f"{helper}({{}}, {{}})", vector, self.make.leaf(scope))

    def _slice(self, scope: Scope, array: Array, size: Size, statements: list[Phrase]) -> Phrase | None:
        """Return a slice of this size from the array or a row of it. Its start may need a statement."""
        last = array.sizes[-1]
        row = self.make.element(scope, evolve(array, sizes=array.sizes[:-1]))
        if size.symbol:
            start = Phrase(str(self.make.random.randint(0, last.pad))) if last.symbol == size.symbol else None
        else:
            start = self.make.subscript(scope, last, size.pad)
        if not (row and start):
            return None
        at = self.name("at")
        statements.append(phrase(f"let {at} = {{}}", start))
        return phrase(f"{{}}[{at}..{at} + {size}]", row)

    def _scalar_helper(self, arrays: list[Array]) -> str:
        """Write a helper or a kernel of `n`, `m`, `a` and these arrays, and return its name."""
        helper = self.name("helper")
        inside = evolve(_IN_HELPER, arrays=tuple(arrays))
        body = [Phrase("var b = a + 1")]
        if arrays or self.make.chance(0.5):  # otherwise it is nothing but arithmetic
            if not any(array.writable for array in arrays):
                inside = inside.plus(Array("u", "i32", (Size(2),), True))
                body.append(Phrase("var u: i32[2]"))
            body += self.body(inside).parts
        body.append(phrase("return {}", self.make.value(inside, 2)))
        formals = "".join(f", {'inout ' * array.writable}{array.name}: {array.type}" for array in arrays)
        word = "kernel" if self.make.chance(0.3) else "fn"
        head = f"{word} {helper}(n: i32, m: i32, a: i32{formals}) -> i32 {{}}"
        self.items.append(phrase(head, Block(tuple(body))))
        return helper
