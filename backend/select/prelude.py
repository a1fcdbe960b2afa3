"""Chooses, from the helpers in `prelude.k`, the cheapest way to build an operation that a machine lacks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

from attrs import frozen

from backend.select.instr_info import InstrInfo
from backend.select.matching import Args
from lang import typed
from lang.check import check_helpers
from lang.files import read_source
from lang.middle.algebra import MIRRORED
from lang.middle.analysis.ranges import Ranges, value_ranges
from lang.middle.analysis.trip_counts import ASSUMED
from lang.middle.ir import Body, Kernel, Loop, Op
from lang.middle.lower import lower
from lang.middle.transforms.dead_code import eliminate_dead_code

LOOP_OVERHEAD = 3  # operations that count it


@frozen(eq=False)
class Helper:
    kernel: Kernel
    ranges: Ranges


def upright(opcode: str, args: Args) -> tuple[str, Args]:
    """`>` and `>=` as their mirror images, which are the ones that have helpers."""
    return (MIRRORED[opcode], args[::-1]) if opcode.removeprefix("f") in ("gt", "ge") else (opcode, args)


@lru_cache(maxsize=1024)
def expansion(instr_info: InstrInfo, opcode: str) -> tuple[float, Helper | None]:
    """The cheapest helper and its cost.

    Helpers lean on each other, even in circles, so costs are relaxed until they settle. A circle only adds
    to a cost, and so the helpers chosen never form one.
    """
    best: dict[str, tuple[float, Helper | None]] = {opcode: (math.inf, None)}

    def cost(body: Body, ranges: Ranges) -> float:
        total = 0.0
        for node in body:
            if isinstance(node, Loop):
                total += LOOP_OVERHEAD + cost(node.body, ranges) * (
                    1 if instr_info.compact else ASSUMED.rough
                )
            elif isinstance(node, Op):
                native = instr_info.cost(node.opcode, node.args, ranges)
                lacking, _ = upright(node.opcode, node.args)
                total += native if native < math.inf else best.setdefault(lacking, (math.inf, None))[0]
        return total

    before = None
    while best != before:
        before = dict(best)
        for name in reversed(before):
            priced = ((cost(helper.kernel.body, helper.ranges), helper) for helper in _helpers(name))
            best[name] = min([best[name], *priced], key=lambda choice: choice[0])
    return best[opcode]


@cache
def _helpers(opcode: str) -> list[Helper]:
    checked = _checked()
    kernels = [
        eliminate_dead_code(lower(checked[name])) for name in checked if name.startswith(f"{opcode}_by_")
    ]
    return [Helper(kernel, value_ranges(kernel)) for kernel in kernels]


@cache
def _checked() -> Mapping[str, typed.Kernel]:
    return check_helpers(read_source(Path(__file__).with_name("prelude.k")))
