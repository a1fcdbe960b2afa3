"""A machine's vector and matrix instructions, found by their meanings.

Element-wise expressions are covered with the fewest instructions, by dynamic programming over the tree
(Aho, Ganapathi and Tjiang, 1989), so a fused instruction is used wherever it fits.
"""

from __future__ import annotations

from collections.abc import Iterator

from attrs import frozen

from isa.meaning import Apply, Expr, Literal, Ref, VectorOp
from isa.model import Instruction, Machine, RegisterKind
from lang.middle.algebra import MIRRORED
from lang.middle.ir import Const, Operand
from lang.middle.lower.tensors import Tensor
from lang.middle.opcodes import OPCODES
from lang.signature import Element
from lang.types import literal_type

MEMORY = ""


@frozen(eq=False)
class VectorPattern:
    opcode: int  # the instruction's position among the machine's
    instruction: Instruction
    effect: VectorOp


@frozen(eq=False)
class VectorTerm:
    """An opcode on each element. An `Operand` among its arguments is the same in every place."""

    opcode: str
    args: tuple[Part, ...]


Part = VectorTerm | Tensor | Operand
Bindings = dict[str, Part]


@frozen
class VectorMatch:
    native: VectorPattern
    bindings: Bindings  # by the name of a scalar operand, or of a source's address
    cost: int


class VectorPatterns:
    """Those with no guard, whose operands are all single registers."""

    def __init__(self, machine: Machine) -> None:
        self._all = [
            VectorPattern(opcode, instruction, effect)
            for opcode, instruction in enumerate(machine.instructions)
            for effect in instruction.effects
            if isinstance(effect, VectorOp) and effect.guard is None
            if all(isinstance(o.kind, RegisterKind) and o.kind.lanes == 1 for o in instruction.operands)
        ]
        self._covers: dict[tuple[VectorTerm, str], VectorMatch | None] = {}
        # The scratchpads that vectors and matrices are loaded into, by rank.
        self.spaces = {
            rank: pad
            for rank in (1, 2)
            for pad in reversed(list(machine.scratchpads))
            if self.move(pad, MEMORY, Element.I32, rank)
        }

    @property
    def usable(self) -> bool:
        """Whether vectors can be loaded, stored, copied and made from a scalar."""
        pad = self.spaces.get(1)
        return bool(
            pad and self.splat(pad) and all(self.move(to, pad, Element.I32, 1) for to in (pad, MEMORY))
        )

    def move(self, target: str, source: str, element: Element, rank: int) -> VectorPattern | None:
        """A transfer of a matrix must take a pitch, so that it serves for a tile as well."""
        for native in self._all:
            effect = native.effect
            if isinstance(effect.value, Ref) and [s.address for s in effect.sources] == [effect.value.name]:
                ends = (effect.target, effect.sources[0])
                outer = next((end for end in ends if end.space == MEMORY), None)
                if (ends[0].space, ends[1].space, len(ends[0].sizes)) == (target, source, rank) and (
                    outer is None
                    or (_suits(outer.element, element, target == MEMORY) and (rank == 1 or outer.pitch))
                ):
                    return native
        return None

    def splat(self, space: str) -> VectorPattern | None:
        found = (n for n in self._within(space) if isinstance(n.effect.value, Ref) and not n.effect.sources)
        return next(found, None)

    def combining(self, name: str, floating: bool) -> VectorPattern | None:
        """A product or reduction that finds and leaves each operand in the scratchpad for its rank."""
        for native in self._all:
            effect = native.effect
            placed = all(
                e.space == self.spaces.get(len(e.sizes) or 1) for e in (effect.target, *effect.sources)
            )
            if effect.value == name and effect.floating == floating and placed:
                return native
        return None

    def cover(self, term: VectorTerm, space: str) -> VectorMatch | None:
        """The first instruction of the cheapest way to compute the term in that scratchpad."""
        if (term, space) not in self._covers:
            covers = (
                self._priced(native, bindings, space)
                for native in self._within(space)
                if isinstance(native.effect.value, Apply)
                for bindings in _matches(native.effect.value, term, {})
            )
            self._covers[term, space] = min(filter(None, covers), key=lambda cover: cover.cost, default=None)
        return self._covers[term, space]

    def _within(self, space: str) -> Iterator[VectorPattern]:
        return (n for n in self._all if all(e.space == space for e in (n.effect.target, *n.effect.sources)))

    def _priced(self, native: VectorPattern, bindings: Bindings, space: str) -> VectorMatch | None:
        cost, vectors = 1, [source.address for source in native.effect.sources]
        for name, part in bindings.items():
            if isinstance(part, Operand):
                if name in vectors and not self.splat(space):
                    return None
                cost += name in vectors
            elif name not in vectors:
                return None
            elif isinstance(part, VectorTerm):
                if (inner := self.cover(part, space)) is None:
                    return None
                cost += inner.cost
        return VectorMatch(native, bindings, cost)


def _suits(offered: Element, wanted: Element, storing: bool) -> bool:
    return offered is wanted or (offered.size == wanted.size and (storing or wanted.size == 4))


def _matches(pattern: Expr, part: Part, bindings: Bindings) -> Iterator[Bindings]:
    if isinstance(pattern, Ref):
        if bindings.get(pattern.name, part) == part:
            yield bindings | {pattern.name: part}
    elif isinstance(pattern, Literal):
        if part == Const(pattern.value, literal_type(pattern.value)):
            yield bindings
    elif isinstance(pattern, Apply) and isinstance(part, VectorTerm):
        swapped = part.opcode if OPCODES[part.opcode].commutative else MIRRORED.get(part.opcode)
        for opcode, args in ((part.opcode, part.args), (swapped, part.args[::-1])):
            if opcode == pattern.opcode:
                found = [bindings]
                for inner, arg in zip(pattern.args, args, strict=True):
                    found = [more for known in found for more in _matches(inner, arg, known)]
                yield from found
