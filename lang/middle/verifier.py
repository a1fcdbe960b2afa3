"""Checks the IR's own rules: one definition per value, uses within its scope, and matching types.

A breach is a fault in a pass, never in the user's kernel.
"""

from __future__ import annotations

from collections.abc import Iterator

from lang.middle import ir
from lang.middle.analysis.affine import INDEX_TYPE
from lang.middle.ir import Body, If, Kernel, Load, Loop, Node, Op, Operand, Store, Value
from lang.middle.opcodes import OPCODES
from lang.types import I32, I64, Type


class MalformedIR(Exception):
    """A pass has broken a rule of the IR."""


def verify_ir(kernel: Kernel) -> Kernel:
    """Return the kernel itself if it is well formed, and otherwise raise `MalformedIR`."""
    verifier = _Verifier(kernel)
    verifier.define(*kernel.scalars.values(), *kernel.addresses.values())
    if kernel.core is not None:
        verifier.define(kernel.core)
    verifier.check_body(kernel.body)
    if kernel.result is not None:
        verifier.use(kernel.result)
    return kernel


class _Verifier:
    def __init__(self, kernel: Kernel) -> None:
        self.arrays = set(kernel.arrays)
        self.span = kernel.span
        self.defined: set[Value] = set()
        self.visible: dict[Value, None] = {}  # in order, so that leaving a loop can pop its values

    def require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise MalformedIR(f"{self.span}: {complaint}")

    def define(self, *values: Value) -> None:
        for value in values:
            self.require(value not in self.defined, f"`{value.name}` is defined twice")
            self.defined.add(value)
            self.visible[value] = None

    def use(self, *used: Operand) -> None:
        for operand in used:
            if isinstance(operand, Value):
                self.require(operand in self.visible, f"`{operand.name}` is used out of its scope")

    def check_body(self, body: Body) -> None:
        for node in body:
            self.span = node.span
            if isinstance(node, Loop):
                self.check_loop(node)
            elif isinstance(node, If):
                self.use(node.condition, *(merged.before for merged in node.merged))
                self.check_scope(node)
            else:
                self.use(*ir.operands(node))
            for operand, kind in _required_types(node):
                self.require(operand.type is kind, "types do not match")
            if isinstance(node, Load | Store):
                place = node.place
                self.require(place.array in self.arrays, f"`{place.array.name}` is not declared")
                self.require(
                    len(place.subscripts) == len(place.sizes) == (1 if place.run else place.array.rank),
                    "wrong rank",
                )
            self.define(*ir.results(node))

    def check_loop(self, loop: Loop) -> None:
        self.require(loop.count is not None or loop.keep_going is not None, "a loop has no way out")
        if loop.count is not None:
            self.use(loop.count)
        self.use(*(carried.init for carried in loop.carried))
        self.check_scope(loop)

    def check_scope(self, node: Loop | If) -> None:
        outside = len(self.visible)
        self.define(*ir.block_arguments(node))
        self.check_body(node.body)
        self.use(*ir.operands(node))
        while len(self.visible) > outside:
            self.visible.popitem()


def _required_types(node: Node) -> Iterator[tuple[Operand, Type]]:
    """Yield the node's operands and results, each with the type that it must have."""
    if isinstance(node, Op):
        opcode = OPCODES[node.opcode]
        first, last = node.args[0].type, node.args[-1].type
        own = last if opcode.gives == "*" else I64 if first is I64 else I32
        yield from zip(node.args, opcode.operand_types(own), strict=True)
        yield node.result, opcode.result_type(first, last)
    elif isinstance(node, Loop):
        if node.count is not None:
            yield node.count, INDEX_TYPE
        for carried in node.carried:
            for end in (carried.init, carried.next, carried.result):
                yield end, carried.value.type
    elif isinstance(node, Load | Store):
        yield node.result if isinstance(node, Load) else node.value, node.place.type
        if node.guard is not None:
            yield node.guard, I32
        for subscript in node.place.subscripts:
            yield subscript, INDEX_TYPE
