"""Chooses, from the helpers in `prelude.k`, the cheapest way to build an operation that a machine lacks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

from attrs import frozen

from backend.select.repertoire import Repertoire
from lang import typed
from lang.check import check_helpers
from lang.files import read_source
from lang.middle.dead import pruned
from lang.middle.ir import Body, Kernel, Loop, Op
from lang.middle.lower import lower
from lang.middle.ranges import Ranges, value_ranges

TYPICAL_COUNT = 32  # of a helper's loop


@frozen(eq=False)
class Helper:
    kernel: Kernel
    ranges: Ranges


@lru_cache(maxsize=4096)
def expansion(repertoire: Repertoire, opcode: str, barred: frozenset[str]) -> tuple[float, Helper | None]:
    """The cheapest helper and its cost. What is `barred` is under expansion already."""
    if opcode in barred:
        return math.inf, None
    priced = (
        (_cost(helper.kernel.body, helper.ranges, repertoire, barred | {opcode}), helper)
        for helper in _helpers(opcode)
    )
    return min([(math.inf, None), *priced], key=lambda choice: choice[0])


def _cost(body: Body, ranges: Ranges, repertoire: Repertoire, barred: frozenset[str]) -> float:
    total = 0.0
    for node in body:
        if isinstance(node, Loop):
            total += TYPICAL_COUNT * _cost(node.body, ranges, repertoire, barred)
        elif isinstance(node, Op):
            native = repertoire.cost(node.opcode, node.args, ranges)
            total += native if native < math.inf else expansion(repertoire, node.opcode, barred)[0]
        if total == math.inf:
            break
    return total


@cache
def _helpers(opcode: str) -> list[Helper]:
    checked = _checked()
    kernels = [pruned(lower(checked[name])) for name in checked if name.startswith(f"{opcode}_by_")]
    return [Helper(kernel, value_ranges(kernel)) for kernel in kernels]


@cache
def _checked() -> Mapping[str, typed.Kernel]:
    return check_helpers(read_source(Path(__file__).with_name("prelude.k")))
