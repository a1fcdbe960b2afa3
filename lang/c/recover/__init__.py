"""Recovers what a C programmer meant: counted loops with affine subscripts, each written once.

The middle end could not do this later. It would see a loop without a count, and could not tell a loop that a
library unrolled by hand from one whose iterations differ.
"""

from __future__ import annotations

from lang.c.recover.dead_code import remove_dead_code
from lang.c.recover.propagate import Propagator
from lang.c.recover.reroll import reroll_loops
from lang.c.recover.unswitch import unswitch_loops
from lang.c.tree import Block, Var
from lang.diagnostics import Span

_MOST_ROUNDS = 20  # each sees one level further into a nest


def recover(body: Block, result: Var | None, span: Span) -> Block:
    """Return a body that does the same, where only `result` is read afterwards."""
    body = _simplify(body, result, span)
    for transform in (unswitch_loops, reroll_loops):
        changed = transform(body, span)
        if changed is not body:
            body = _simplify(changed, result, span)
    return remove_dead_code(body, result)


def _simplify(body: Block, result: Var | None, span: Span) -> Block:
    for _ in range(_MOST_ROUNDS):
        propagator = Propagator(span)
        propagator.run(remove_dead_code(body, result, keep_updates=True))
        body = tuple(propagator.block)
        if not propagator.has_changed:
            break
    return remove_dead_code(body, result, keep_updates=True)
