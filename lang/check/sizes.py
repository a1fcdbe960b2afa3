"""Array sizes as text, for messages and for the signature that travels with a kernel's assembly."""

from __future__ import annotations

import math

from lang.diagnostics import Diagnostic
from lang.typed import Apply, Constant, Expression, Read, View, bracketed
from lang.types import I32, I64

# The binary operators, from the loosest to the tightest.
_LEVELS = ("?:", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >> >>>", "+ -", "* / %")
PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}


def describe_view(view: View) -> str:
    """Return the type of an array or a row as it is written, as in `i16[n][4]`."""
    sizes = [size_text(size) for size in view.array.sizes[len(view.subscripts) :]]
    if cut := view.cut:
        known = isinstance(cut.length, Constant)
        sizes[0] = size_text(cut.length) if known else f"{cut.start.span.text}..{cut.end.span.text}"
    return view.array.element.value + bracketed(sizes)


def size_text(node: Expression, context: int = 0) -> str:
    """Return a size as source text, in parentheses only if the precedence `context` needs them."""
    match node:
        # The text is evaluated without declarations, so an `i64` is written in a way that shows its type.
        case Constant(int(value)) if node.type.scalar is I64:
            return f"zext({value})" if 0 <= value <= I32.mask else hex(value & I64.mask)
        case Read(variable) if variable.type.scalar is I64:
            return f"i64({variable.name})"
        case Constant(value):
            # The language has no literal for NaN or infinity, so write what evaluates to them.
            return "(0.0 / 0.0)" if math.isnan(value) else repr(value).replace("inf", "1e39")
        case Read(variable):
            return variable.name
        case Apply(name, args) if name.isidentifier():
            return f"{name}({', '.join(size_text(arg) for arg in args)})"
        case Apply(name, (operand,)):
            return name + size_text(operand, len(_LEVELS))
        case Apply(name, args):
            level = PRECEDENCE[name]
            if name == "?:":
                text = f"{size_text(args[0], 1)} ? {size_text(args[1])} : {size_text(args[2])}"
            else:
                text = f"{size_text(args[0], level)} {name} {size_text(args[1], level + 1)}"
            return f"({text})" if level < context else text
    raise Diagnostic("a size is an expression of constants and earlier scalar parameters", node.span)
