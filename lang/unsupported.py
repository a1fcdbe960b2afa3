"""Words that other languages have and this one lacks, with what to write in their place.

None of them is reserved. They are looked up only once a program has been found wrong, so that its message
names the missing feature rather than a spelling mistake.
"""

from __future__ import annotations

_LOOPS = "write `for i in 0..n` or `while condition`"
_DECLARE = "write `var x = 0`, or `let x = 0` if it never changes"
_IMPORT = 'write `import "file.k"`, which brings in all of that file'

# Words that would begin a statement or an item.
STATEMENTS = {
    "do": _LOOPS,
    "loop": _LOOPS,
    "elif": "write `else if`",
    "switch": "write `if` and `else if`",
    **dict.fromkeys(("import", "include", "use", "from"), _IMPORT),
    "def": "a helper starts with `fn`, and a kernel with `kernel`",
    **dict.fromkeys(("int", "float", "i32", "i64", "f32"), _DECLARE),
}

# Words that would stand between or before operands.
OPERATORS = {
    "and": "write `&&`",
    "or": "write `||`",
    "not": "write `!`",
    "as": "convert with a call, as in `f32(x)`",
}

# Types, built-ins and constants.
NAMES = {
    "u64": "the only 64-bit type is `i64`, which `>>>` shifts as unsigned",
    "u32": "it is only a type of array elements, which load as the `i32` with the same bits",
    **dict.fromkeys(("f16", "f64", "double"), "the only floating-point type is `f32`"),
    **dict.fromkeys(("bool", "true", "false"), "a condition is an `i32`, and any value but 0 is true"),
    "assert": "write `assume(condition)`, which the interpreter checks and the compiler relies on",
    "file": 'it gives a table its entries, and its path is in quotes: `const W: i8[4] = file("w.npy")`',
}
