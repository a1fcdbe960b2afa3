"""Removes what cannot affect a store or the result, by a backward analysis of strong liveness."""

from __future__ import annotations

from attrs import evolve

from lang.c.tree import Block, Break, For, If, Loop, Set, Statement, Var, operands, variables_in


def remove_dead_code(block: Block, result: Var | None, keep_updates: bool = False) -> Block:
    """Return the block without dead code.

    `keep_updates` spares every assignment to a variable that its loop carries, since those show where one
    copy of an unrolled body ends.
    """
    return _Sweeper(keep_updates).block(block, {result} if result else set(), set(), set())


def live_on_entry(block: Block, result: Var | None) -> list[Var]:
    """Return the mutable variables that may be read before they are set."""
    live = {result} if result else set()
    _Sweeper(keep_updates=False).block(block, live, set(), set())
    return sorted((variable for variable in live if variable.mutable), key=lambda variable: variable.serial)


class _Sweeper:
    def __init__(self, keep_updates: bool) -> None:
        self._keep_updates = keep_updates
        self._heads: dict[Statement, set[Var]] = {}  # what is live where each loop's body starts

    def block(self, block: Block, live: set[Var], after_loop: set[Var], carried: set[Var]) -> Block:
        """Sweep a block. `live` holds what is live after it, and is left holding what is live before."""
        kept: list[Statement] = []
        for statement in reversed(block):
            swept = self._statement(statement, live, after_loop, carried)
            if swept:
                live.update(variables_in(*operands(swept)))
                kept.append(swept)
        return tuple(reversed(kept))

    def _statement(
        self, statement: Statement, live: set[Var], after_loop: set[Var], carried: set[Var]
    ) -> Statement | None:
        match statement:
            case Set(variable):
                if variable not in live and variable not in carried:
                    return None
                live.discard(variable)
            case Break():
                live.clear()
                live.update(after_loop)
            case If():
                other = set(live)
                then = self.block(statement.then, live, after_loop, carried)
                otherwise = self.block(statement.otherwise, other, after_loop, carried)
                live.update(other)
                return evolve(statement, then=then, otherwise=otherwise) if then or otherwise else None
            case Loop() | For():
                return self._loop(statement, live)
        return statement

    def _loop(self, loop: Loop | For, live: set[Var]) -> Statement | None:
        after = set(live)
        head = self._heads.setdefault(loop, set())  # an outer loop's next pass starts from this one's answer
        while True:
            inside = head | after if isinstance(loop, For) else set(head)
            body = self.block(loop.body, inside, after, head if self._keep_updates else set())
            if isinstance(loop, For):
                inside.discard(loop.index)
            if inside <= head:
                break
            head.update(inside)
        if isinstance(loop, Loop):
            live.clear()
        live.update(head)
        return evolve(loop, body=body) if body or isinstance(loop, Loop) else None
