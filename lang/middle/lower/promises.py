"""Finds the low bits that an `assume` says are zero.

A promise that is made on every path is a fact of the whole kernel, and needs nothing from lowering. One under
a condition, as in a helper that a loop calls, holds only there, whereas a value's range must hold everywhere.
So the code after it uses a copy of the variable with those bits cleared, whose range shows them for all to
see.
"""

from __future__ import annotations

from collections.abc import Iterator

from lang import typed
from lang.typed import Apply, Constant, Read


def alignments(promise: typed.Assume) -> Iterator[tuple[typed.Variable, int]]:
    """Yield each variable that is promised to be a multiple of some power of two, with that power."""
    for part in typed.conjuncts(promise.condition):
        match part:
            case Apply("==", (zero, Constant(0))) | Apply("!", (zero,)):
                match zero:
                    case Apply("%", (Read(variable), Constant(int(divisor)))) if divisor:
                        yield variable, divisor & -divisor
                    case Apply("&", (Read(variable), Constant(int(mask)))) if mask != -1:
                        yield variable, ~mask & (mask + 1)
