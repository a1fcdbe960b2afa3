"""Marks the inner loops that are better branched around than entered with nothing to do.

Lowering turns a condition into guards, and a guarded loop still pays for its set-up, or for one idle
iteration. C's searches and sparse walks skip theirs most of the time. A loop that runs once or never is how
the typed tree asks for a real branch.
"""

from __future__ import annotations

from functools import partial

from lang.c.folding import opposite
from lang.c.limits import COMPARISONS
from lang.c.tree import (
    ZERO,
    Block,
    Break,
    Expr,
    For,
    If,
    Load,
    Loop,
    Op,
    Statement,
    Var,
    breaks,
    has_loop,
    map_blocks,
    parts,
)
from lang.diagnostics import Span
from lang.types import I32


def branch_around_loops(block: Block, in_loop: bool = False) -> Block:
    """Return the block with a branch around each inner `while`, and each inner loop that data decides on."""
    changed = []
    for each in block:
        is_loop = isinstance(each, Loop) or (isinstance(each, For) and bool(each.index.name))
        each = map_blocks(each, partial(branch_around_loops, in_loop=in_loop or is_loop))
        changed.append(_branched(each) if in_loop else each)
    return tuple(changed)


def _branched(statement: Statement) -> Statement:
    match statement:
        case Loop((If(leaves, (Break(),), ()), *_)):
            return only_if(opposite(leaves, statement.span), (statement,), statement.span)
        case If(condition, then, ()) if has_loop(then) and not breaks(then):
            if any(isinstance(part, Load) for part in parts(condition)):
                return only_if(condition, then, statement.span)
    return statement


def only_if(condition: Expr, block: Block, span: Span, is_fallback: bool = False) -> For:
    """Return a loop that runs once if the condition holds."""
    if not (isinstance(condition, Op) and condition.name in (*COMPARISONS, "!", "&&", "||")):
        condition = Op("!=", (condition, ZERO), I32, span)
    return For(Var("", I32, span), ZERO, condition, block, span, is_fallback=is_fallback)
