"""Rebuilds straight code and branches with every constant and copy propagated, and each load made once.

Each value gets an immutable variable, as in SSA form. A mutable one is still assigned, and is read again only
where paths have joined. A branch that only computes becomes a choice between values.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from attrs import evolve

from lang.c.builder import Builder
from lang.c.tree import (
    Block,
    Const,
    Expr,
    For,
    If,
    Load,
    Loop,
    Op,
    Set,
    Statement,
    Store,
    Var,
    always_jumps,
    assigned,
    is_total,
    stored,
)
from lang.diagnostics import Span


class _Side(NamedTuple):
    block: Block
    state: dict[Var, Expr]


class Forwarder(Builder, ABC):
    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self.names: dict[Var, Expr] = {}  # what each immutable variable has become
        self.state: dict[Var, Expr] = {}  # the value of each mutable one
        # Any store forgets them all, so that nothing here relies on two arrays being apart.
        self.loads: dict[Load, Expr] = {}

    @abstractmethod
    def loop(self, loop: Loop | For) -> None:
        """Rebuild a loop."""

    def run(self, block: Block) -> None:
        for statement in block:
            if always_jumps(tuple(self.block[-1:])):
                return
            self.span = statement.span
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Set(variable):
                value = self.rewrite(statement.value, variable.name)
                self.span = statement.span
                self.assign(variable, self._shortened(value))
            case Store(array):
                subscripts, value = self._subscripts(statement.subscripts), self.rewrite(statement.value)
                self.span, self.loads = statement.span, {}
                self.store(array, subscripts, value)
            case If():
                self._branch(statement)
            case Loop() | For():
                self.loop(statement)
            case _:
                self.emit(statement)

    def _shortened(self, value: Expr) -> Expr:
        """Return a difference without the terms that cancel, as in `n - left` once `left` is `n - i`."""
        if not isinstance(value, Op) or value.name != "-" or value.type.is_float:
            return value
        terms = self.polynomial(value).terms
        is_short = sum(map(len, terms)) <= 1 and all(isinstance(atom, Var) for each in terms for atom in each)
        return self.canonical(value) if is_short else value

    def current(self, variable: Var) -> Expr:
        return self.state.get(variable) or Const(variable.type.number(0), variable.type)

    def assign(self, variable: Var, value: Expr) -> None:
        value = self.let(value, variable.name)
        if variable.mutable:
            self.state[variable] = value
            self.emit(Set(variable, value, self.span))
        else:
            self.names[variable] = value

    def read_again(self, variable: Var) -> Var:
        """Take the value of a mutable variable that is no longer known."""
        value = self.state[variable] = self.let(variable, variable.name)
        assert isinstance(value, Var)
        return value

    def rewrite(self, value: Expr, name: str = "") -> Expr:
        match value:
            case Var():
                return self.current(value) if value.mutable else self.names.get(value, value)
            case Op():
                args = [self.rewrite(arg) for arg in value.args]
                self.span = value.span
                return self.op(value.name, *args)
            case Load():
                load = evolve(value, subscripts=self._subscripts(value.subscripts))
                if load not in self.loads:
                    self.span = value.span
                    self.loads[load] = self.load(load.array, load.subscripts, name)
                return self.loads[load]
        return value

    def _subscripts(self, subscripts: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(self.plain(self.rewrite(subscript)) for subscript in subscripts)

    def _branch(self, branch: If) -> None:
        condition = self.truth(self.rewrite(branch.condition))
        if isinstance(condition, Const):
            self.run(branch.then if condition.value else branch.otherwise)
            return
        then, otherwise = self._side(branch.then), self._side(branch.otherwise)
        self.span = branch.span
        if stored(then.block + otherwise.block):
            self.loads = {}
        if always_jumps(otherwise.block) or (not then.block and not _only_computes(otherwise.block)):
            condition, then, otherwise = self.op("!", condition), otherwise, then
            branch = evolve(branch, is_dispatch=False)
        if always_jumps(then.block):
            self.emit(If(condition, then.block, (), branch.span), *otherwise.block)
            self.state = otherwise.state
        elif _only_computes(then.block + otherwise.block):
            self._speculate(condition, then, otherwise)
        else:
            self.emit(evolve(branch, condition=condition, then=then.block, otherwise=otherwise.block))
            self._join(then, otherwise)

    def _side(self, block: Block) -> _Side:
        state, loads = self.state, self.loads
        self.state, self.loads = dict(state), dict(loads)
        with self.into([]) as rebuilt:
            self.run(block)
        side = _Side(tuple(rebuilt), self.state)
        self.state, self.loads = state, loads
        return side

    def _differences(self, then: _Side, otherwise: _Side) -> list[tuple[Var, Expr, Expr]]:
        """Return each variable that a branch may change, with its value after either side."""
        found = []
        for variable in then.state | otherwise.state:
            before = self.current(variable)
            yes, no = then.state.get(variable, before), otherwise.state.get(variable, before)
            if yes != before or no != before:
                found.append((variable, yes, no))
        return found

    def _common_value(self, yes: Expr, no: Expr) -> Expr | None:
        """Return what both sides give, as when both step a pointer."""
        if yes == no:
            return yes
        if not yes.type.is_float and self.polynomial(yes) == self.polynomial(no):
            return self.canonical(yes)
        return None

    def _speculate(self, condition: Expr, then: _Side, otherwise: _Side) -> None:
        both = then.block + otherwise.block
        self.emit(*(each for each in both if isinstance(each, Set) and not each.variable.mutable))
        condition = self.let(condition)
        made = assigned(both)
        for variable, yes, no in self._differences(then, otherwise):
            for side in (yes, no):
                if isinstance(side, Var) and side in made and side.name == variable.name:
                    side.name = ""  # the name passes to the choice
            self.assign(variable, self._common_value(yes, no) or self.op("?:", condition, yes, no))

    def _join(self, then: _Side, otherwise: _Side) -> None:
        for variable, yes, no in self._differences(then, otherwise):
            if common := self._common_value(yes, no):
                self.assign(variable, common)
            else:
                self.read_again(variable)


def _only_computes(block: Block) -> bool:
    return all(isinstance(each, Set) and is_total(each.value) and not _is_reread(each) for each in block)


def _is_reread(statement: Set) -> bool:
    return isinstance(statement.value, Var) and statement.value.mutable
