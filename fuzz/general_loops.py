"""Random `while` loops, each of which ends whatever its body does."""

from __future__ import annotations

from collections.abc import Callable

from attrs import evolve

from fuzz.expressions import Expressions, Index, Scope, Variable
from fuzz.tree import Block, Phrase, phrase

Body = Callable[[Scope], Block]  # writes statements for a scope


def random_while(make: Expressions, scope: Scope, name: str, body: Body) -> tuple[list[Phrase], Scope]:
    """Return a loop that is steered by the new variable `name`, and the scope after it."""
    kinds = [_shifting, _endless]
    if sum(index.symbol == "n" for index in scope.indices) < 2:
        kinds += [_striding, _striding, _counting, _counting]
    inside = evolve(scope, loops=scope.loops + 1, may_continue=True)
    start, condition, statements = make.random.choice(kinds)(make, inside, name, body)
    loop = phrase("while {} {}", condition, Block(statements))
    return [phrase(f"var {name} = {{}}", start), loop], scope.plus(Variable(name))


# Each kind of loop returns its variable's first value, its condition and its statements.
_Parts = tuple[Phrase, Phrase, tuple[Phrase, ...]]


def _counting(make: Expressions, scope: Scope, name: str, body: Body) -> _Parts:
    """Step an index at the end of the body, which therefore must not `continue`."""
    inside = evolve(scope.plus(Index(name, "n")), may_continue=False)
    start, test, sign = make.random.choice(
        [("0", "< n", "+"), ("1", "< n", "+"), ("n - 1", "> -1", "-"), ("n - 1", ">= 0", "-")]
    )
    advance = Phrase(f"{name} {sign}= {make.random.choice([1, 1, 1, 2, 3])}")
    return Phrase(start), _and_perhaps_more(make, inside, f"{name} {test}"), (*body(inside).parts, advance)


def _striding(make: Expressions, scope: Scope, name: str, body: Body) -> _Parts:
    """Step an index at the top of the body, by an amount that may depend on the data."""
    index = Index(f"{name}_was", "n")
    inside = scope.plus(index)
    stride = phrase("({} & 3) + 1", make.leaf(inside)) if make.chance(0.5) else make.random.randint(1, 3)
    advance = Phrase(f"let {index.name} = {name}"), phrase(f"{name} += {{}}", stride)
    condition = _and_perhaps_more(make, scope.plus(Index(name, "n")), f"{name} < n")
    return Phrase(str(make.random.randint(0, 1))), condition, (*advance, *body(inside).parts)


def _shifting(make: Expressions, scope: Scope, name: str, body: Body) -> _Parts:
    """Shift a value out, in at most eight iterations."""
    inside = scope.plus(Variable(name))
    test = make.random.choice([name, f"{name} != 0", f"{name} > 2", f"ult(1, {name})"])
    advance = Phrase(f"{name} >>>= {make.random.randint(4, 12)}")
    return make.value(scope, 1), _and_perhaps_more(make, inside, test), (advance, *body(inside).parts)


def _endless(make: Expressions, scope: Scope, name: str, body: Body) -> _Parts:
    """Leave only by a `break`."""
    advance = Phrase(f"{name} += 1"), Phrase(f"if {name} > (n & 7) {{{{ break }}}}")
    return Phrase("0"), Phrase("1"), (*advance, *body(scope.plus(Index(name, most=7))).parts)


def _and_perhaps_more(make: Expressions, scope: Scope, test: str) -> Phrase:
    """Return the test, or the test and a condition that usually holds and may read what the test protects."""
    if make.chance(0.6):
        return Phrase(test)
    return phrase(f"{test} && ({{}} & 7) != 3", make.value(scope, 1))
