"""Recognises a `while` that only counts, so that it is optimised as the `for` that it stands for."""

from __future__ import annotations

from lang import typed
from lang.types import I32

# The step for each comparison and update. A longer one could wrap past the bound, and so go on.
_STEPS = {("<", "+"): 1, (">", "-"): -1}


def as_counted(loop: typed.While) -> typed.For | None:
    """Return the `for` that does what `while i < n { ...; i += 1 }` does, or its downward twin."""
    match loop.condition, loop.body[-1:]:
        case (
            typed.Apply(comparison, (typed.Read(counter) as start, bound)),
            (typed.Assign(target, typed.Apply(update, (typed.Read(source), typed.Constant(1)))),),
        ) if counter is target is source and counter.type.scalar is I32:
            step = _STEPS.get((comparison, update))
        case _:
            return None
    if step is None or typed.continues(loop.body) or counter in typed.written(*loop.body[:-1]):
        return None
    if not _is_invariant(bound, loop.body):
        return None
    index = typed.Variable(counter.name, counter.type, counter.span)
    body = (typed.Assign(counter, typed.Read(index, start.span), start.span), *loop.body)
    return typed.For(index, start, bound, step, None, body, loop.breaks, loop.span)


def _is_invariant(bound: typed.Expression, body: typed.Block) -> bool:
    """Return whether the bound is arithmetic on variables that the body leaves alone."""
    written = typed.written(*body)
    for node in typed.walk(bound):
        if not isinstance(node, typed.Constant | typed.Read | typed.Apply):
            return False
        if isinstance(node, typed.Read) and node.variable in written:
            return False
    return True
