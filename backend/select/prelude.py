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
from lang.middle.ir import Body, Kernel, Loop, Op, loops
from lang.middle.lower import lower
from lang.middle.transforms.dead_code import eliminate_dead_code

LOOP_OVERHEAD = 3  # the operations that count a helper's loop


@frozen(eq=False)
class Helper:
    """A function of the prelude, as IR."""

    kernel: Kernel
    ranges: Ranges


def mirror_greater(opcode: str, args: Args) -> tuple[str, Args]:
    """Turn `>` and `>=` into their mirror images, which are the ones that have helpers."""
    if opcode in ("gt", "ge", "fgt", "fge"):
        return MIRRORED[opcode], args[::-1]
    return opcode, args


@lru_cache(maxsize=1024)
def cheapest_helper(instr_info: InstrInfo, opcode: str, compact: bool) -> tuple[float, Helper | None]:
    """Return the cost of an opcode's cheapest helper, and that helper. With `compact`, cost is code size.

    Helpers lean on each other, even in circles, so costs are relaxed until they settle, as by Bellman and
    Ford. A circle only adds to a cost, and so the helpers chosen never form one.
    """
    best: dict[str, tuple[float, Helper | None]] = {opcode: (math.inf, None)}
    trips = 1 if compact else ASSUMED.rough

    def cost_of(body: Body, ranges: Ranges) -> float:
        total = 0.0
        for node in body:
            if isinstance(node, Loop):
                total += LOOP_OVERHEAD + cost_of(node.body, ranges) * trips
            elif isinstance(node, Op):
                cost = instr_info.cost(node.opcode, node.args, ranges)
                if cost == math.inf:
                    missing, _ = mirror_greater(node.opcode, node.args)
                    cost, _ = best.setdefault(missing, (math.inf, None))
                total += cost
        return total

    before = None
    while best != before:
        before = dict(best)
        for name in reversed(before):
            priced = [(cost_of(helper.kernel.body, helper.ranges), helper) for helper in _helpers(name)]
            best[name] = min([best[name], *priced], key=lambda choice: choice[0])
    return best[opcode]


def expansion_cost(instr_info: InstrInfo, opcode: str, args: Args, ranges: Ranges) -> float:
    """Return the cost of an operation's instruction or, if it has none, of its fastest helper."""
    cost = instr_info.cost(opcode, args, ranges)
    if cost == math.inf:
        cost, _ = cheapest_helper(instr_info, mirror_greater(opcode, args)[0], False)
    return cost


def expansion_loops(instr_info: InstrInfo, opcode: str, args: Args, ranges: Ranges) -> bool:
    """Return whether the machine needs a loop to do an operation."""
    is_missing = instr_info.cost(opcode, args, ranges) == math.inf
    return is_missing and _helper_loops(instr_info, mirror_greater(opcode, args)[0])


@lru_cache(maxsize=1024)
def _helper_loops(instr_info: InstrInfo, opcode: str) -> bool:
    _, helper = cheapest_helper(instr_info, opcode, False)
    if helper is None:
        return False
    body = helper.kernel.body
    operations = (node for node in body if isinstance(node, Op))
    return bool(loops(body)) or any(
        expansion_loops(instr_info, op.opcode, op.args, helper.ranges) for op in operations
    )


@cache
def _helpers(opcode: str) -> list[Helper]:
    helpers = []
    for name, function in _read_prelude().items():
        if name.startswith(f"{opcode}_by_"):
            kernel = eliminate_dead_code(lower(function))
            helpers.append(Helper(kernel, value_ranges(kernel)))
    return helpers


@cache
def _read_prelude() -> Mapping[str, typed.Kernel]:
    return check_helpers(read_source(Path(__file__).with_name("prelude.k")))
