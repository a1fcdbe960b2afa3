"""Rebuilds loops: one with a countable test becomes a `For`, and each linear variable a formula of its index.

After a loop that does not break, such a variable has a formula too. That makes it linear in the loop around.
What uses a formula sees it only in the next round.
"""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from lang.c.polynomial import Polynomial
from lang.c.recover.counting import Counter, Range
from lang.c.recover.forward import Forwarder
from lang.c.recover.inductions import Carried, Inductions, Linear
from lang.c.tree import (
    ONE,
    ZERO,
    Block,
    Break,
    Expr,
    For,
    If,
    Load,
    Loop,
    Set,
    Statement,
    Var,
    always_jumps,
    assigned,
    breaks,
    has_loop,
    map_blocks,
    reads,
    stored,
    variables_in,
)
from lang.types import I32

_INDEX_NAMES = "ijklm"


class Propagator(Forwarder):
    has_changed = False  # whether another round may find more
    _depth = 0

    def loop(self, loop: Loop | For) -> None:
        if isinstance(loop, For):
            self._counted(loop)
            return
        body, carried = self._iteration(loop)
        if always_jumps(body) and not breaks(body[:-1]) and isinstance(body[-1], Break):
            self.has_changed = True
            self.run(body[:-1])
            return
        body = self._hoist_invariants(body)
        inductions = Inductions(self, carried, assigned(body))
        inductions.add_followers()
        if not any(self._count(loop, body, position, inductions) for position in _test_positions(body)):
            self.emit(Loop(self._with_formulas(body, inductions, None), loop.span))
            self._forget(carried)

    def _iteration(self, loop: Loop | For) -> tuple[Block, list[Carried]]:
        """Rebuild a loop's body, and return it with the variables that it carries."""
        variables = [variable for variable in assigned(loop.body) if variable.mutable]
        state, loads = self.state, {} if stored(loop.body) else self.loads
        firsts = list(map(self.current, variables))
        self.state, self.loads = dict(state), dict(loads)
        self._depth += 1
        with self.into([]) as body:
            heads = list(map(self.read_again, variables))
            self.run(loop.body)
        self._depth -= 1
        carried = list(map(Carried, variables, firsts, heads, map(self.current, variables)))
        self.state, self.loads, self.span = state, loads, loop.span
        return tuple(body), carried

    def _hoist_invariants(self, body: Block) -> Block:
        """Move out the invariant values that come before the first test, such as a bound that is loaded."""
        inside, written = assigned(body), stored(body)
        kept: list[Statement] = []
        for position, each in enumerate(body):
            if not isinstance(each, Set):
                return (*kept, *body[position:])
            is_stale = isinstance(each.value, Load) and each.value.array in written
            if each.variable.mutable or is_stale or any(v in inside for v in variables_in(each.value)):
                kept.append(each)
            else:
                del inside[each.variable]
                self.emit(each)
        return tuple(kept)

    def _counted(self, loop: For) -> None:
        low, high = (self.canonical(self.rewrite(bound)) for bound in (loop.low, loop.high))
        if self.op("<", low, high) == ZERO:
            return
        self.names[loop.index] = index = self._new_index(loop.index.name, low, high)
        body, carried = self._iteration(loop)
        inductions = Inductions(self, carried, {index, *assigned(body)})
        inductions.linear[index] = Linear(self.polynomial(low), Polynomial.of(1))
        self._emit_for(evolve(loop, index=index, low=low, high=high, body=body), inductions)

    def _new_index(self, name: str, low: Expr, high: Expr) -> Var:
        index, least = Var(name, I32, self.span), self.limits(low)[0]
        self.restrict(index, (least, max(least, self.limits(high)[1] - 1)))
        return index

    def _emit_for(self, loop: For, inductions: Inductions) -> None:
        inductions.add_followers()
        self.emit(
            evolve(loop, body=self._with_formulas(loop.body, inductions, self.op("-", loop.index, loop.low)))
        )
        self._forget(inductions.carried)
        if breaks(loop.body):
            return
        trips = Range(loop.low, loop.high, loop.is_exact).length(self)
        narrowings = {narrow.carried.head: narrow.narrowing for narrow in inductions.narrow}
        for each in inductions.carried:
            if form := inductions.linear.get(each.head):
                last = form.at(self, trips, each.head.type)
                self.assign(
                    each.variable, self.op(narrowings[each.head], last) if each.head in narrowings else last
                )

    def _forget(self, carried: list[Carried]) -> None:
        for each in carried:
            self.read_again(each.variable)

    def _with_formulas(self, body: Block, inductions: Inductions, iteration: Expr | None) -> Block:
        """Replace the reading of each linear variable or, with no iteration number, each constant one."""
        values: dict[Var, Expr] = {}
        for each in inductions.carried:
            form = inductions.linear.get(each.head)
            if each.next in (each.head, each.first) or (form and form.step.constant == 0):
                values[each.head] = each.first
            elif form and iteration:
                values[each.head] = form.at(self, iteration, each.head.type)
        self.has_changed |= not values.keys().isdisjoint(reads(body))
        return tuple(
            evolve(each, value=values[each.variable])
            if isinstance(each, Set) and each.variable in values
            else each
            for each in body
        )

    def _count(self, loop: Loop, body: Block, position: int, inductions: Inductions) -> bool:
        """Emit the loop as a `For`, if the test at this position can be counted."""
        before, test, after = body[:position], body[position], body[position + 1 :]
        assert isinstance(test, If)
        counter = Counter(self, inductions, may_break=breaks(before + after))
        passes = counter.count(self.op("!", test.condition))
        if passes is None:
            return False
        self.has_changed = True
        low, high, is_exact = passes if after else counter.once_more(passes)
        index = self._new_index(self._index_name(inductions, low), low, high)
        counted = For(index, low, high, before + after, loop.span, is_exact)
        if not after or all(isinstance(each, Set) and not each.variable.mutable for each in before):
            self._emit_for(counted, inductions)
        else:
            self._emit_with_last_test(counted, before, inductions)
        return True

    def _emit_with_last_test(self, loop: For, before_test: Block, inductions: Inductions) -> None:
        """Emit a loop, and then what the test that ends it does, as `while (n--)` changes `n` once more."""
        if not breaks(loop.body):
            self._emit_for(loop, inductions)
            self.run(before_test)
            return
        ran_out = Var("ran_out", I32, loop.span, mutable=True, limits=(0, 1))
        self.assign(ran_out, ONE)
        self._emit_for(
            evolve(loop, body=_before_breaks(loop.body, Set(ran_out, ZERO, loop.span))), inductions
        )
        self.run((If(self.read_again(ran_out), before_test, (), loop.span),))

    def _index_name(self, inductions: Inductions, low: Expr) -> str:
        """Return the name of the source's own counter, if the index has the same values."""
        wanted = Linear(self.polynomial(low), Polynomial.of(1))
        tested = (each for each in inductions.carried if inductions.linear.get(each.head) == wanted)
        names = [each.variable.name for each in tested if len(each.variable.name) <= 2]
        return names[-1] if names else _INDEX_NAMES[self._depth % len(_INDEX_NAMES)]


def _test_positions(body: Block) -> Iterator[int]:
    """Yield the exits that could be counted: the first, unless a loop comes before it, and one at the end."""
    for position, each in enumerate(body[:-1]):
        if _is_exit(each):
            yield position
        if breaks([each]) or has_loop([each]):
            break
    if body and _is_exit(body[-1]):
        yield len(body) - 1


def _is_exit(statement: Statement) -> bool:
    if not isinstance(statement, If) or statement.otherwise:
        return False
    return len(statement.then) == 1 and isinstance(statement.then[0], Break)


def _before_breaks(block: Block, note: Statement) -> Block:
    """Return a loop's body with a statement in front of each of its breaks."""
    changed: list[Statement] = []
    for each in block:
        if isinstance(each, Break):
            changed.append(note)
        changed.append(
            map_blocks(each, lambda side: _before_breaks(side, note)) if isinstance(each, If) else each
        )
    return tuple(changed)
