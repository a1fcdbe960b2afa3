"""Restates a kernel's `assume` statements as conditions on its scalar parameters, for its signature.

The kernel is run symbolically, with its helpers inlined. A promise that is made only on some path becomes
`!path || condition`. One that depends on an array, a `var` or a loop's variable, or whose path does, has no
such form. It stays out of the signature, so only the interpreter checks it, and no pass relies on it.
"""

from __future__ import annotations

import os
from itertools import islice

from attrs import evolve

from lang import typed
from lang.check.operators import check_operator
from lang.check.sizes import size_text
from lang.diagnostics import Diagnostic
from lang.signature import Promise
from lang.typed import Apply, Constant, Expression, Read, ValueType, Variable
from lang.types import I32

_MAX_NODES = 80  # in one formula; a chain of `let`s can double it at each step

# The condition on the parameters under which control surely comes to a point, or None if none is known.
_Path = Expression | None


def find_promises(kernel: typed.Function) -> tuple[tuple[Promise, ...], frozenset[typed.Assume]]:
    """Return what every call of the kernel promises, and the statements that this covers in full.

    Each side of an `&&` is a promise of its own.
    """
    functions = dict.fromkeys([kernel, *(call.helper for call in typed.calls(kernel))])
    if not any(isinstance(node, typed.Assume) for each in functions for node in typed.walk(*each.body)):
        return (), frozenset()
    finder = _PromiseFinder(kernel)
    finder.function(kernel, Constant(1, ValueType(I32), kernel.span))
    return tuple(finder.promises.values()), frozenset(finder.seen - finder.uncovered)


class _PromiseFinder:
    def __init__(self, kernel: typed.Function) -> None:
        self.promises: dict[str, Promise] = {}  # by condition
        self.seen: set[typed.Assume] = set()
        self.uncovered: set[typed.Assume] = set()  # those of which some use has no formula
        # What each variable holds, in terms of the kernel's parameters.
        self._formulas: dict[Variable, Expression | None] = {}
        for parameter in kernel.parameters:
            if isinstance(parameter, Variable):
                self._formulas[parameter] = Read(parameter, parameter.span)

    def function(self, function: typed.Function, path: _Path) -> Expression | None:
        """Visit a function whose parameters are bound, and return the formula for its result, if any."""
        path = self._block(function.body, path)
        result = self._expression(function.result, path) if function.result else None
        return None if typed.returns_early(function.body) else result

    def _block(self, block: typed.Block, path: _Path) -> _Path:
        """Visit a block, and return the path that leads out of its end."""
        for statement in block:
            path = self._statement(statement, path)
        return path

    def _statement(self, node: typed.Statement, path: _Path) -> _Path:
        match node:
            case typed.Assume():
                for part in typed.conjuncts(node.condition):
                    self._promise(node, self._expression(part, path), path)
            case typed.Let(variable, value):
                formula = self._expression(value, path)
                self._formulas[variable] = None if variable.mutable else formula
            case typed.Break() | typed.Continue() | typed.Return():
                self._children(node, path)
                return None
            case typed.If():
                return self._branch(node, path)
            case typed.For():
                low, high = self._expression(node.low, path), self._expression(node.high, path)
                downward = isinstance(node.step, int) and node.step < 0
                self._block(node.body, _both(path, _apply(">" if downward else "<", low, high)))
                return None if typed.returns_early(node.body) else path
            case typed.While():
                self._block(node.body, _both(path, self._expression(node.condition, path)))
                return None if typed.returns_early(node.body) else path
            case typed.Invoke():
                self._expression(node, path)
            case _:
                self._children(node, path)
        return path

    def _branch(self, node: typed.If, path: _Path) -> _Path:
        condition = self._expression(node.condition, path)
        entries = _both(path, condition), _both(path, _apply("!", condition))
        ends = self._block(node.then, entries[0]), self._block(node.otherwise, entries[1])
        if not _may_jump((node,)):
            return path
        return _apply("||", *ends) if all(ends) else ends[0] or ends[1]

    def _children(self, node: typed.Node, path: _Path) -> list[Expression | None]:
        return [
            self._expression(child, path) for child in typed.children(node) if isinstance(child, Expression)
        ]

    def _expression(self, node: Expression, path: _Path) -> Expression | None:
        """Visit the calls in an expression, and return its formula, if it has one."""
        match node:
            case Constant():
                return node
            case Read(variable):
                return self._formulas.get(variable)
            case Apply("?:" | "&&" | "||", (first, *rest)):
                test = self._expression(first, path)
                sides = [_both(path, test), _both(path, _apply("!", test))]
                paths = sides[1:] if node.name == "||" else sides
                return _apply(node.name, test, *map(self._expression, rest, paths))
            case Apply():
                return _apply(node.name, *self._children(node, path))
            case typed.Invoke(helper):
                for parameter, arg in zip(helper.parameters, self._children(node, path), strict=True):
                    if isinstance(parameter, Variable):
                        self._formulas[parameter] = arg
                return self.function(helper, None if 0 in node.each else path)
        self._children(node, path)
        return None

    def _promise(self, node: typed.Assume, condition: Expression | None, path: _Path) -> None:
        origin = node.span.source.imported_as or os.path.basename(node.span.source.name)
        self.seen.add(node)
        for part in typed.conjuncts(condition) if condition else [None]:
            whole = part if _is_true(path) else _apply("||", _apply("!", path), part)
            if whole is None:
                self.uncovered.add(node)
            if isinstance(whole, Constant) and not whole.value:
                raise Diagnostic("this promise is broken on every call", node.span)
            if whole and not isinstance(whole, Constant) and not _is_true(part):
                text = size_text(whole)
                self.promises.setdefault(text, Promise(text, f"{origin}:{node.span.line}", node.span))


def _may_jump(block: typed.Block) -> bool:
    """Return whether control may leave the block anywhere but at its end."""
    for node in block:
        if isinstance(node, typed.Jump):
            return True
        if isinstance(node, typed.If) and _may_jump(node.then + node.otherwise):
            return True
    return typed.returns_early(block)


def _is_true(formula: Expression | None) -> bool:
    return isinstance(formula, Constant) and formula.value != 0


def _both(first: _Path, second: _Path) -> _Path:
    if _is_true(first) or _is_true(second):
        return second if _is_true(first) else first
    return _apply("&&", first, second)


def _apply(name: str, *args: Expression | None) -> Expression | None:
    """Return the folded formula for an operation, unless an operand has none or it would be too long."""
    # A constant has its type by now, and must not be taken for a literal that may still change it.
    known = [evolve(arg, literal=None) if isinstance(arg, Constant) else arg for arg in args if arg]
    if len(known) < len(args) or any(islice(typed.walk(*known), _MAX_NODES, None)):
        return None
    return check_operator(name, known, known[0].span)
