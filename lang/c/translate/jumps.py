"""Removes forward jumps: `goto`, and the `continue`, `return` and `break` that are translated to it.

What follows a jump moves into the other side of its `if` where it can. Elsewhere a flag skips it, as in
Erosa and Hendren, "Taming control flow" (1994).
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from lang.c.tree import (
    ONE,
    ZERO,
    Block,
    Break,
    Goto,
    If,
    Loop,
    Op,
    Set,
    Statement,
    Var,
    always_jumps,
    map_blocks,
    walk,
)
from lang.diagnostics import Span
from lang.types import I32

_MOST_COPIED = 6  # simple statements that may be copied into both sides of an `if`


def land_jumps(block: Sequence[Statement], label: object, span: Span) -> Block:
    """Return the block without its jumps to a label that stands at its end."""
    return _JumpRemover(label, span).to_end(tuple(block))


class _JumpRemover:
    def __init__(self, label: object, span: Span) -> None:
        self._label, self._span = label, span
        self._flag = Var("skipping", I32, span, mutable=True, limits=(0, 1))

    def _split(self, block: Block) -> tuple[Block, Statement | None, Block]:
        """Return the first statement that holds a jump, with what stands before it and after."""
        for position, statement in enumerate(block):
            if any(isinstance(each, Goto) and each.label == self._label for each in walk([statement])):
                return block[:position], statement, block[position + 1 :]
        return block, None, ()

    def to_end(self, block: Block) -> Block:
        """Rewrite a block at whose end the label stands."""
        before, jumper, rest = self._split(block)
        if jumper is None or isinstance(jumper, Goto):
            return before
        if isinstance(jumper, If) and (
            _is_short(rest) or any(map(always_jumps, (jumper.then, jumper.otherwise)))
        ):
            return *before, map_blocks(
                jumper, lambda side: self.to_end(side if always_jumps(side) else side + rest)
            )
        flagged = self._with_flag((jumper,), in_loop=False)
        return *before, Set(self._flag, ZERO, self._span), *flagged, *self._if_flag("==", self.to_end(rest))

    def _with_flag(self, block: Block, in_loop: bool) -> Block:
        """Rewrite a block so that a jump sets the flag, and then leaves the block or its loop."""
        before, jumper, rest = self._split(block)
        if jumper is None:
            return before
        if isinstance(jumper, Goto):
            leave = (Break(jumper.span),) if in_loop else ()
            return *before, Set(self._flag, ONE, jumper.span), *leave
        rest = self._with_flag(rest, in_loop)
        if isinstance(jumper, Loop):
            jumper = evolve(jumper, body=self._with_flag(jumper.body, in_loop=True))
            if in_loop:
                rest = *self._if_flag("!=", (Break(self._span),)), *rest
        else:
            jumper = map_blocks(jumper, lambda side: self._with_flag(side, in_loop))
        return *before, jumper, *(rest if in_loop else self._if_flag("==", rest))

    def _if_flag(self, comparison: str, block: Block) -> Block:
        if not block:
            return ()
        value = Var("", I32, self._span)
        condition = Op(comparison, (value, ZERO), I32, self._span)
        return Set(value, self._flag, self._span), If(condition, block, (), self._span)


def _is_short(block: Block) -> bool:
    return len(block) <= _MOST_COPIED and all(isinstance(each, Set | Goto) for each in block)
