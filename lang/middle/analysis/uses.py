"""Counts the readers of each value."""

from __future__ import annotations

from collections import defaultdict

from lang.middle import ir
from lang.middle.ir import Body, Operand, Value


def use_counts(body: Body, *also: Operand | None) -> dict[Value, int]:
    """Return how often each value is read, at any depth or in `also`. A value that is never read gives 0."""
    counts: defaultdict[Value, int] = defaultdict(int)
    for operand in (*also, *ir.all_operands(body)):
        if isinstance(operand, Value):
            counts[operand] += 1
    return counts
