"""Guesses how often each loop runs, where the count is only known at run time.

The guess follows a count's arithmetic from a typical value of each unknown, so that it stays consistent when
a loop is unrolled. Only the choice among correct programs depends on it.
"""

from __future__ import annotations

from collections.abc import Callable

from lang.middle.algebra import constant_int
from lang.middle.ir import Body, Const, Kernel, Loop, Op, Operand, loops
from lang.types import I32

_TYPICAL = (1024, 1024, 48, 32)  # a size, by how many loops of unknown length are nested
_ARITHMETIC: dict[str, Callable[..., float]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: max(a - b, a / 8),
    "sadd": lambda a, b: a + b,
    "ssub": lambda a, b: max(a - b, a / 8),
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / max(b, 1),
    "shl": lambda a, b: a * 2 ** min(abs(b), 5),
    "sar": lambda a, b: a / 2 ** min(abs(b), 5),
    "shr": lambda a, b: a / 2 ** min(abs(b), 5),
    "min": min,
    "max": max,
    "select": lambda _, a, b: max(a, b),
}


def typical_size(body: Body) -> int:
    return _TYPICAL[min(_unknown_depth(body), len(_TYPICAL) - 1)]


def guessed_trips(kernel: Kernel, typical: int) -> dict[Loop, float]:
    values: dict[Operand, float] = {}
    trips: dict[Loop, float] = {}

    def value(operand: Operand) -> float:
        return operand.value if isinstance(operand, Const) else values.get(operand, typical)

    def visit(body: Body, leftover: bool) -> None:
        for node in body:
            if isinstance(node, Op) and node.opcode in _ARITHMETIC and node.result.type is I32:
                values[node.result] = max(-1e9, min(1e9, _ARITHMETIC[node.opcode](*map(value, node.args))))
            elif isinstance(node, Loop):
                trips[node] = min(max(value(node.count), 1), node.info.max_trips or float("inf"))
                if node.info.is_remainder and not leftover and constant_int(node.count) is None:
                    trips[node] = (
                        node.info.max_trips or 1
                    ) / 8  # sizes are round numbers more often than not
                values[node.index] = trips[node] / 2
                visit(node.body, node.info.is_remainder)

    visit(kernel.body, False)
    return trips


def _unknown_depth(body: Body) -> int:
    own = (node for node in body if isinstance(node, Loop))
    return max(((constant_int(loop.count) is None) + _unknown_depth(loop.body) for loop in own), default=0)


def shares(kernel: Kernel, nests: list[Loop], typical: int) -> dict[Loop, float]:
    """Each nest's fraction of the operations that all of them run."""
    trips = guessed_trips(kernel, typical)
    runs = dict(trips)  # of each loop's body, over the whole kernel
    for loop in loops(kernel.body):
        runs.update((inner, runs[loop] * trips[inner]) for inner in loop.body if isinstance(inner, Loop))
    work = {nest: 1 + sum(runs[loop] * len(loop.body) for loop in loops((nest,))) for nest in nests}
    total = sum(work.values())
    return {nest: own / total for nest, own in work.items()}
