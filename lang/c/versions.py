"""Makes a linked function right for any pointers that C allows, and fast for the usual ones.

The function is translated up to three times, and a test on entry chooses, as in LLVM's loop versioning.

| Version | Runs if | Reaches the caller's memory as |
|---|---|---|
| fast | the arrays are apart, and those that it streams through are aligned | a kernel does |
| unaligned | they are apart | an array at address zero for each pointer |
| safe | they overlap, or that cannot be told | one such array for them all, so every dependence is assumed |
"""

from __future__ import annotations

from collections.abc import Iterator

from lang.c.branching import only_if
from lang.c.builder import Builder
from lang.c.extents import Extents
from lang.c.overlap import Overlaps, find_overlaps, union
from lang.c.recover import recover
from lang.c.translate.kernel import Translation
from lang.c.translate.regions import Region
from lang.c.translate.storage import Placement
from lang.c.tree import (
    ZERO,
    Array,
    Block,
    Const,
    Expr,
    For,
    Load,
    Set,
    Store,
    assigned,
    breaks,
    has_loop,
    walk,
)
from lang.diagnostics import Span
from lang.signature import Role
from lang.translation import CChoices
from lang.types import I32

_LONGEST_STRIDE = 4  # in elements; accesses that are further apart are seldom made together


class Versions:
    """Builds the versions. Afterwards, `alignment` is what the back end may assume of array parameters."""

    def __init__(self, translation: Translation, choices: CChoices, private: set[Region]) -> None:
        self._translation, self._choices, self._private = translation, choices, private
        self._memory, self._span = translation.translator.memory, translation.function.span
        self._build = Builder(self._span)
        # The arrays of numbers that pointers and globals are. Those in structs lie wherever C puts them.
        self._arrays = [region for region in self._memory.used if region.shape and not region.parent]
        self.alignment = choices.alignment

    def body(self, plain: Block, extents: Extents) -> Block:
        """Return a body with every version, given one that assumes no overlap and no alignment."""
        overlaps = Overlaps([], None)
        if not self._choices.no_alias:
            overlaps = find_overlaps(self._translation, plain, extents, self._private)
        if overlaps.regions and overlaps.sign is None:
            return self._safe(overlaps)
        fast, low_bits = self._aligned(plain)
        if overlaps.sign is None and low_bits is None:
            return fast
        build = self._build
        sign = build.let(overlaps.sign or ZERO, "overlap")
        is_odd = build.let(
            build.op("|", build.op(">>", sign, Const(I32.bits - 1)), low_bits or ZERO), "unusual"
        )
        slow = self._safe(overlaps) if overlaps.sign else self._unaligned()
        if overlaps.sign and low_bits:
            slow = (
                only_if(build.op("<", sign, ZERO), slow, self._span),
                only_if(build.op(">=", sign, ZERO), self._unaligned(), self._span),
            )
        # The fast version comes last, so that it need not keep the arguments for the others.
        build.emit(only_if(build.op("!=", is_odd, ZERO), slow, self._span, is_fallback=True))
        build.emit(only_if(build.op("==", is_odd, ZERO), fast, self._span))
        return tuple(build.block)

    def _version(self, moved: dict[Region, Placement]) -> Block:
        return recover(self._translation.again(moved), self._translation.result, self._span)

    def _aligned(self, plain: Block) -> tuple[Block, Expr | None]:
        """Return the fast version, and any low bits of addresses that must be zero for it to run."""
        promised, preferred = self._choices.alignment, self._choices.preferred_alignment
        aligned, tested = self._arrays, []
        if promised < preferred:
            streams = set(_streams(plain, self._span))
            arrays = self._memory.storage.arrays
            aligned = [
                each for each in aligned if each.scalar.size < preferred and arrays.get(each) in streams
            ]
            if not aligned:
                return plain, None
            self.alignment = preferred
            tested = [self._memory.storage.base(each) for each in aligned if each not in self._private]
        moved = {each: _apart(each, self.alignment) for each in aligned if each.holder and self.alignment > 1}
        moved |= {each: _apart(each) for each in self._claimed() if each not in aligned}
        low_bits = self._build.op("&", union(self._build, tested), Const(preferred - 1)) if tested else None
        return self._version(moved) if moved else plain, low_bits

    def _claimed(self) -> list[Region]:
        """Return the arrays to which the back end would give more alignment than they are known to have."""
        if self.alignment == self._choices.alignment:
            return []
        own = (each for each in self._arrays if not each.holder and each not in self._private)
        return [each for each in own if each.scalar.size < self.alignment]

    def _unaligned(self) -> Block:
        return self._version({region: _apart(region) for region in self._claimed()})

    def _safe(self, overlaps: Overlaps) -> Block:
        """Return the version in which memory is an array of the narrowest element. Floats have their own."""
        moved = {region: _apart(region) for region in self._claimed()}
        for name, is_float in (("<memory>", False), ("<float memory>", True)):
            group = [region for region in overlaps.regions if region.scalar.is_float == is_float]
            if group:
                narrowest = min(group, key=lambda region: region.scalar.size)
                array = Array(name, narrowest.scalar.element, Role.IN, (None,), narrowest.span)
                moved.update(dict.fromkeys(group, Placement(array)))
        return self._version(moved)


def _apart(region: Region, alignment: int = 1) -> Placement:
    return Placement(Array(region.name, region.scalar.element, Role.IN, (None,), region.span), alignment)


def _streams(body: Block, span: Span) -> Iterator[Array]:
    """Yield the arrays that wide accesses might suit: those that a plain loop steps through closely."""
    build = Builder(span)
    indices = {each.index for each in walk(body) if isinstance(each, For)}
    for each in walk(body):
        if isinstance(each, Set) and not each.variable.mutable:
            build.define(each.variable, each.value)
    for loop in walk(body):
        if not isinstance(loop, For) or has_loop(loop.body) or breaks(loop.body):
            continue
        nodes = (each.value if isinstance(each, Set) else each for each in walk(loop.body))
        accesses = [
            (each.array, build.polynomial(each.subscripts[-1]))
            for each in nodes
            if isinstance(each, Load | Store)
        ]
        inside = assigned(loop.body)
        if any(variable in inside for _, subscript in accesses for variable in subscript.variables):
            continue  # it gathers or scatters
        for array, subscript in accesses:
            strides = (subscript.split(atom)[1].constant for atom in subscript.atoms if atom in indices)
            if any(stride and abs(stride) <= _LONGEST_STRIDE for stride in strides):
                yield array
