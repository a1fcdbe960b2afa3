"""Memory dependences of a hand-written loop.

Each address is followed as a sum of what registers held when the iteration began. Two that differ by a
constant have exact distances, if their pointers step by constants. Any other two are dependent, unless an
`.independent` directive names the pointers of both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from attrs import frozen

from asm.program import Operation, Program
from backend.handwritten.liveness import writes
from backend.mir import Access, MemoryEdge
from isa.meaning import Apply, Assign, Expr, Literal, Load, Ref, Store, refs
from isa.model import Register
from lang.diagnostics import Span
from lang.middle.analysis.affine import Polynomial
from lang.middle.analysis.distance import dependence_distance
from lang.middle.ir import Array, Value
from lang.signature import Element, Role


@frozen
class _Touch:
    node: int
    access: Access
    pointers: frozenset[Register]
    address: Polynomial
    size: int


def memory_order(
    operations: Sequence[Operation], program: Program, span: Span
) -> tuple[dict[int, Access], tuple[MemoryEdge, ...]]:
    """The access of each operation that has one, by position, and the edges between them."""
    start: defaultdict[Register, Value] = defaultdict(Value)
    held: dict[Register, Polynomial] = {}

    def evaluate(expr: Expr, operation: Operation) -> Polynomial:
        match expr:
            case Literal(int(number)):
                return Polynomial.of(number)
            case Ref() if isinstance(constant := operation[expr.name], int):
                return Polynomial.of(constant)
            case Ref() if register := _register(expr, operation):
                return held.get(register, Polynomial.of(start[register]))
            case Apply("add" | "sub", (left, right)):
                return evaluate(left, operation) + evaluate(right, operation) * (
                    1 if expr.opcode == "add" else -1
                )
        return Polynomial.of(Value())

    memory = Array("memory", Element.I8, 1, Role.INOUT, span)
    touches = []
    for node, operation in enumerate(operations):
        effects = operation.instruction.effects
        if moves := [effect for effect in effects if isinstance(effect, Load | Store)]:
            pointers = frozenset(filter(None, (_register(ref, operation) for ref in refs(moves[0].address))))
            access = Access(memory, operation.instruction.stores)
            touches += [
                _Touch(node, access, pointers, evaluate(m.address, operation), m.element.size) for m in moves
            ]
        new = {register: Polynomial.of(Value()) for register in sorted(writes(operation))}
        for effect in effects:
            if (
                isinstance(effect, Assign)
                and not effect.guard
                and (target := _register(effect.target, operation))
            ):
                new[target] = evaluate(effect.value, operation)
        held.update(new)
    steps = {v: (held[r] - Polynomial.of(v)).constant if r in held else 0 for r, v in start.items()}
    edges = dict.fromkeys(_edges(touches, steps, program.independent))
    return {touch.node: touch.access for touch in touches}, tuple(edges)


def _register(ref: Ref, operation: Operation) -> Register | None:
    base = operation[ref.name]
    return Register(base.file, base.index + ref.lane) if isinstance(base, Register) else None


def _edges(
    touches: list[_Touch], steps: Mapping[Value, int | None], independent: Sequence[Sequence[Register]]
) -> Iterator[MemoryEdge]:
    for first, second in product(touches, touches):
        if not (first.access.store or second.access.store):
            continue
        gap = (second.address - first.address).constant
        least = int(second.node <= first.node)
        if gap is None and any(_apart(first.pointers, second.pointers, set(group)) for group in independent):
            continue
        if gap is None:
            yield MemoryEdge(first.access, second.access, least, False)
        elif (stride := _stride(first.address, steps)) is None:
            meet = not least and -second.size < gap < first.size
            yield MemoryEdge(first.access, second.access, int(not meet), meet)
        else:
            distance = dependence_distance(
                gap=gap, stride=stride, source_size=first.size, sink_size=second.size, least=least
            )
            if distance is not None:
                yield MemoryEdge(first.access, second.access, distance, True)


def _apart(one: frozenset[Register], other: frozenset[Register], group: set[Register]) -> bool:
    return bool(one & group and other & group and not one & other & group)


def _stride(address: Polynomial, steps: Mapping[Value, int | None]) -> int | None:
    total = 0
    for (variable,), factor in address.symbolic.terms:
        if (step := steps.get(variable)) is None:
            return None
        total += factor * step
    return total
