"""Checks the IR's own rules: one definition per value, uses within its scope, and matching types.

A breach is a fault in a pass, never in the user's kernel.
"""

from __future__ import annotations

from lang.middle.ir import (
    Body,
    Fence,
    Kernel,
    Load,
    Loop,
    Node,
    Op,
    Operand,
    Store,
    Value,
    operands,
    results,
)
from lang.middle.opcodes import OPCODES
from lang.types import F32, I32, Type


class Malformed(Exception):
    pass


def verify_ir(kernel: Kernel) -> Kernel:
    """The kernel itself, if it is well formed."""
    checker = _Checker(kernel)
    checker.define(*kernel.scalars.values(), *filter(None, [kernel.core]))
    checker.body(kernel.body)
    if kernel.result is not None:
        checker.use(kernel.result)
    return kernel


class _Checker:
    def __init__(self, kernel: Kernel) -> None:
        self.arrays = set(kernel.arrays)
        self.span = kernel.span
        self.defined: set[Value] = set()
        self.visible: dict[Value, None] = {}

    def require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise Malformed(f"{self.span}: {complaint}")

    def define(self, *values: Value) -> None:
        for value in values:
            self.require(value not in self.defined, f"`{value.name}` is defined twice")
            self.defined.add(value)
            self.visible[value] = None

    def use(self, *used: Operand) -> None:
        for operand in used:
            if isinstance(operand, Value):
                self.require(operand in self.visible, f"`{operand.name}` is used out of its scope")

    def body(self, body: Body) -> None:
        for node in body:
            self.span = node.span
            if isinstance(node, Loop):
                self.loop(node)
            else:
                self.use(*operands(node))
            self.require(all(operand.type is kind for operand, kind in _typing(node)), "types do not match")
            if isinstance(node, Load | Store):
                place = node.place
                self.require(place.array in self.arrays, f"`{place.array.name}` is not declared")
                self.require(len(place.subscripts) == len(place.sizes) == place.array.rank, "wrong rank")
            self.define(*results(node))

    def loop(self, loop: Loop) -> None:
        self.use(loop.count, *(carried.init for carried in loop.carried))
        outside = len(self.visible)
        self.define(loop.index, *(carried.value for carried in loop.carried))
        self.body(loop.body)
        self.use(*operands(loop))
        while len(self.visible) > outside:
            self.visible.popitem()


def _typing(node: Node) -> list[tuple[Operand, Type]]:
    """The type that each of the node's operands and results must have."""
    if isinstance(node, Op):
        opcode, kinds = OPCODES[node.opcode], {"i": I32, "f": F32, "*": node.result.type}
        letters = opcode.takes + opcode.gives
        return [(x, kinds[letter]) for x, letter in zip((*node.args, node.result), letters, strict=True)]
    if isinstance(node, Loop):
        ends = [(end, c.value.type) for c in node.carried for end in (c.init, c.next, c.result)]
        return [(node.count, I32), *ends]
    if isinstance(node, Fence):
        return []
    data = node.result if isinstance(node, Load) else node.value
    return [(data, node.place.array.element.promoted), *((x, I32) for x in node.place.subscripts)]
