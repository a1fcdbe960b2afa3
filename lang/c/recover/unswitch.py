"""Gives an innermost loop a copy for each array that one of its pointers may point into throughout.

A cascade that reads its input and then its own output has such a pointer, and so do ping-pong buffers.
"""

from __future__ import annotations

from lang.c.tree import (
    Block,
    Expr,
    For,
    If,
    Loop,
    Statement,
    assigned,
    has_loop,
    map_blocks,
    variables_in,
    walk,
)
from lang.diagnostics import Span

_MOST_CHOICES = 3  # for one loop, each of which doubles it


def unswitch_loops(block: Block, span: Span) -> Block:
    """Return the block with its loops unswitched, or itself if there is nothing to do."""
    return _unswitch_all(block) if any(map(_choices, walk(block))) else block


def _unswitch_all(block: Block) -> Block:
    return tuple(_unswitch(map_blocks(each, _unswitch_all), _MOST_CHOICES) for each in block)


def _unswitch(loop: Statement, room: int) -> Statement:
    choices = _choices(loop)
    if not choices or not room:
        return loop
    yes, no = (_decide((loop,), choices[0], answer)[0] for answer in (True, False))
    return If(choices[0], (_unswitch(yes, room - 1),), (_unswitch(no, room - 1),), loop.span)


def _choices(loop: Statement) -> list[Expr]:
    """Return the invariant conditions under which an innermost loop picks an array."""
    if not isinstance(loop, Loop | For) or has_loop(loop.body):
        return []
    inside = assigned([loop])
    conditions = (each.condition for each in walk(loop.body) if isinstance(each, If) and each.is_dispatch)
    return [each for each in conditions if not any(variable in inside for variable in variables_in(each))]


def _decide(block: Block, condition: Expr, answer: bool) -> Block:
    decided: list[Statement] = []
    for each in block:
        if isinstance(each, If) and each.condition == condition:
            decided += _decide(each.then if answer else each.otherwise, condition, answer)
        else:
            decided.append(map_blocks(each, lambda inner: _decide(inner, condition, answer)))
    return tuple(decided)
