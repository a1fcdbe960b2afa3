"""Puts temporaries back into the expressions that use them, and finds each variable a place to be declared.

Afterwards the first `Set` of a variable, in the order of the text, is in a block that holds all its uses.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial

from lang.c.recover.dead_code import live_on_entry
from lang.c.tree import (
    Block,
    Const,
    Expr,
    If,
    Load,
    Op,
    Set,
    Statement,
    Var,
    assigned,
    blocks_of,
    is_total,
    map_blocks,
    map_operands,
    operands,
    parts,
    reads,
    stored,
    substitute,
    variables_in,
)
from lang.diagnostics import Span

_FURTHEST_MOVE = 40  # in statements
_LARGEST_EXPRESSION = 40  # in operators and operands


def tidy(block: Block, result: Var | None, span: Span) -> Block:
    """Return the block as a person would have written it."""
    block = (*(_zeroing(variable, span) for variable in live_on_entry(block, result)), *block)
    block = _inline(block, Counter(reads(block)))
    return _declare(block, [variable for variable in assigned(block) if variable.mutable], result)


def _zeroing(variable: Var, span: Span) -> Set:
    return Set(variable, Const(variable.type.number(0), variable.type), span)


def _inline(block: Block, uses: Counter[Var]) -> Block:
    rest: list[Statement] = []
    for each in reversed(block):
        each = map_blocks(each, partial(_inline, uses=uses))
        if isinstance(each, Set) and not each.variable.mutable:
            if isinstance(each.value, Var):
                rest[:] = _forward(tuple(rest), each.variable, each.value, uses)
                if not uses[each.variable]:
                    continue
            elif uses[each.variable] == 1 and _move_to_use(each, rest):
                continue
        elif isinstance(each, Set) and isinstance(value := each.value, Var) and not value.mutable:
            uses[value] -= 1  # so that only later uses are looked for
            if value.name == each.variable.name:
                rest[:] = _forward(tuple(rest), value, each.variable, uses)
            uses[value] += 1
        rest.insert(0, each)
    return tuple(rest)


def _forward(block: Block, copy: Var, original: Var, uses: Counter[Var]) -> Block:
    """Read a variable in place of its copy, for as long as the two are equal."""

    def replace(value: Expr) -> Expr:
        count = variables_in(value).count(copy)
        uses[copy] -= count
        uses[original] += count
        return substitute(value, {copy: original}) if count else value

    changed: list[Statement] = []
    for position, each in enumerate(block):
        if not uses[copy]:
            return (*changed, *block[position:])
        is_changed = original in assigned([each])
        each = map_operands(each, replace)
        if isinstance(each, If) or not is_changed:
            each = map_blocks(each, lambda inner: _forward(inner, copy, original, uses))
        changed.append(each)
        if is_changed:
            return (*changed, *block[position + 1 :])
    return tuple(changed)


def _move_to_use(definition: Set, rest: list[Statement]) -> bool:
    """Write a value where its one use is, if it is the same there and no name of the user's is lost."""
    variable, value = definition.variable, definition.value
    for position, each in enumerate(rest[:_FURTHEST_MOVE]):
        if variable in variables_in(*operands(each)):
            is_copy = isinstance(each, Set) and each.value is variable
            size = sum(1 for _ in parts(value, *operands(each)))
            if not is_copy and (variable.name or size > _LARGEST_EXPRESSION):
                return False
            # A load in an arm of `?:` would have to wait for the condition.
            if not is_total(value) and variable not in _always_evaluated(*operands(each)):
                return False
            rest[position] = map_operands(each, lambda operand: substitute(operand, {variable: value}))
            return True
        if isinstance(value, Load) and value.array in stored([each]):
            return False
        if not assigned([each]).keys().isdisjoint(variables_in(value)):
            return False
    return False


def _always_evaluated(*expressions: Expr) -> Iterator[Expr]:
    for each in expressions:
        yield each
        if isinstance(each, Op):
            yield from _always_evaluated(*(each.args[:1] if each.name in ("?:", "&&", "||") else each.args))
        elif isinstance(each, Load):
            yield from _always_evaluated(*each.subscripts)


def _mentions(block: Block) -> set[Var]:
    return {*reads(block), *assigned(block)}


def _declare(block: Block, variables: list[Var], result: Var | None = None) -> Block:
    """Give each variable, all of whose mentions are in the block, a first `Set` that is in scope at them."""
    mentions = [_mentions((each,)) for each in block]
    declared: list[Statement] = []
    for position, each in enumerate(block):
        new = [variable for variable in variables if variable in mentions[position]]
        variables = [variable for variable in variables if variable not in mentions[position]]
        wider = {result, *variables_in(*operands(each))}.union(*mentions[position + 1 :]) if new else set()
        inner = [_mentions(side) for side in blocks_of(each)] if new else []
        within = [v for v in new if v not in wider and sum(v in side for side in inner) == 1]
        if not isinstance(each, Set):
            declared += (_zeroing(variable, each.span) for variable in new if variable not in within)
        declared.append(map_blocks(each, partial(_declare, variables=within)) if within else each)
    return tuple(declared)
