"""A formula in conjunctive normal form, solved by CaDiCaL within a budget of conflicts.

A budget in conflicts, unlike one in seconds, gives the same answer on every machine.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations

from attrs import frozen

TRUE, FALSE = 1, -1  # literals that are constants
MAX_PAIRWISE = 5  # up to this many literals, forbidding each pair takes fewer clauses than a counter


@frozen
class SatResult:
    """A model, a refutation, or neither if the budget ran out."""

    model: frozenset[int] | None  # the literals that hold
    refuted: bool = False  # it is proven that there is no model


class Formula:
    """Clauses over numbered variables. A literal is a variable or its negative, as in DIMACS."""

    def __init__(self) -> None:
        self.variables = 1
        self.clauses: list[Sequence[int]] = [(TRUE,)]

    def variable(self) -> int:
        """Return a new variable."""
        self.variables += 1
        return self.variables

    def add(self, *literals: int) -> None:
        """Require at least one of the literals to hold."""
        if TRUE not in literals:
            self.clauses.append(literals)

    def at_most(self, literals: Sequence[int], count: int) -> None:
        """Allow at most `count` of the literals to hold, by a sequential counter (Sinz 2005).

        A literal that is repeated counts each time.
        """
        if len(literals) <= count:
            return
        if count == 1 and len(literals) <= MAX_PAIRWISE:
            self.clauses += [(-one, -other) for one, other in combinations(literals, 2)]
            return
        at_least = [TRUE] + [FALSE] * count  # item `k` holds if `k` of the literals so far do
        for literal in literals:
            self.add(-literal, -at_least[count])
            for k in range(count, 0, -1):
                if at_least[k - 1] != FALSE:
                    before, at_least[k] = at_least[k], self.variable()
                    self.add(-before, at_least[k])
                    self.add(-literal, -at_least[k - 1], at_least[k])

    def solve(self, conflicts: int, phases: Iterable[int] = ()) -> SatResult:
        """Search for a model, trying the literals in `phases` first."""
        # The solver is imported here to keep start-up light.
        import pysolvers  # type: ignore[import-not-found]
        from pysat.solvers import Cadical195

        with Cadical195(bootstrap_with=self.clauses) as solver:
            solver.set_phases(list(phases))
            solver.conf_budget(conflicts)
            try:
                satisfied = solver.solve_limited()
            except pysolvers.error:  # how the library reports Ctrl-C
                raise KeyboardInterrupt from None
            model = frozenset(solver.get_model()) if satisfied else None
        return SatResult(model, refuted=satisfied is False)
