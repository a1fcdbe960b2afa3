"""Finds which of a linked function's pointers may overlap, and how to test on entry whether they do."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

from lang.c import ctype, syntax
from lang.c.builder import Builder
from lang.c.extents import Extents
from lang.c.footprints import DOWN, UP, Footprint, Footprints
from lang.c.polynomial import Polynomial
from lang.c.translate.kernel import Translation
from lang.c.translate.regions import Home, Region
from lang.c.tree import ONE, ZERO, Block, Const, Expr
from lang.limits import MAX_ELEMENTS


class _Reach(NamedTuple):
    """The addresses that the kernel may touch in one object, unless it is too long for them to be trusted."""

    start: Expr
    end: Expr
    slack: Expr | None = None  # negative if it is


class Overlaps(NamedTuple):
    """The regions that may share memory, and a word that is negative if they do, where that can be told."""

    regions: list[Region]
    sign: Expr | None


def find_overlaps(translation: Translation, body: Block, extents: Extents, private: set[Region]) -> Overlaps:
    """Look for conflicts in a body that keeps its arrays apart. No pointer leads to the `private` globals."""
    used = list(translation.translator.memory.used)
    roots = [root for root in dict.fromkeys(each.root for each in used) if root not in private]
    pairs = [(a, b) for a, b in combinations(roots, 2) if _may_conflict(a, b, used)]
    involved = dict.fromkeys(root for pair in pairs for root in pair)
    regions = [each for each in used if each.root in involved]
    bounds = _Bounds(translation, body, extents)
    reaches = {root: reach for root in involved if (reach := bounds.reach(root))}
    if not pairs or len(reaches) < len(involved):
        return Overlaps(regions, None)
    build = bounds.footprints
    # Two stretches overlap if each starts before the other ends. Signs say so without any predicate register.
    signs = [reach.slack for reach in reaches.values() if reach.slack]
    for a, b in pairs:
        gaps = (reaches[a].start, reaches[b].end), (reaches[b].start, reaches[a].end)
        signs.append(build.op("&", *(build.op("-", *ends) for ends in gaps)))
    return Overlaps(regions, union(build, signs))


def union(build: Builder, words: list[Expr]) -> Expr:
    """Return the `|` of the words, as a balanced tree."""
    half = len(words) // 2
    return build.op("|", union(build, words[:half]), union(build, words[half:])) if half else words[0]


def _may_conflict(a: Region, b: Region, used: list[Region]) -> bool:
    if a.home is b.home is Home.GLOBAL or any(root.variable and root.variable.is_restrict for root in (a, b)):
        return False
    for x in (each for each in used if each.root is a):
        for y in (each for each in used if each.root is b):
            if (x.is_written or y.is_written) and x.scalar.is_float == y.scalar.is_float:
                return True
    return False


class _Bounds:
    def __init__(self, translation: Translation, body: Block, extents: Extents) -> None:
        self._translation, self._extents = translation, extents
        self._storage = translation.translator.memory.storage
        self.footprints = Footprints(body, translation.function.span, assume_positive=False)

    def reach(self, root: Region) -> _Reach | None:
        build = self.footprints
        if self._may_run_on(root):
            return None
        unit, footprint = self._measured(root)
        if not root.shape or root.shape[0] is not None or not footprint.is_complete:
            stated = self._stated(root)
            if stated is None:
                return None
            unit, footprint = self._row_size(root), stated
        base = build.polynomial(self._storage.base(root))
        if not footprint.highs:
            return _Reach(ZERO, ZERO)
        low = build.polynomial(build.extreme(footprint.lows, DOWN))
        high = build.polynomial(build.extreme(footprint.highs, UP)) + 1
        slack = None
        may_wrap = not footprint.is_tight or len(footprint.lows + footprint.highs) > 2
        if may_wrap and (high - low).constant is None:
            slack = build.op("|", build.expression(high - low), build.expression(low - high + MAX_ELEMENTS))
        return _Reach(build.expression(base + low * unit), build.expression(base + high * unit), slack)

    def _may_run_on(self, root: Region) -> bool:
        """Return whether the kernel uses a last member such as `v[]` or `v[1]`, which outgrows its struct."""
        region = root
        while isinstance(region.type, ctype.Record) and region.type.fields:
            last = region.members.get(region.type.fields[-1])
            if last is None:
                return False
            if last.dimensions[:1] in ((None,), (ZERO,), (ONE,)):
                return True
            region = last
        return False

    def _row_size(self, root: Region) -> Polynomial:
        """Return the bytes from one of an object's first subscripts to the next."""
        size = Polynomial.of(ctype.constant_size(root.type) or 1)
        for length in root.shape[1:]:
            size *= self.footprints.polynomial(length or ZERO)
        return size

    def _measured(self, root: Region) -> tuple[Polynomial, Footprint]:
        """Return the footprint of all an object's members, and the bytes that it counts in."""
        build, storage = self.footprints, self._storage
        arrays = [
            array for region, array in storage.arrays.items() if region.root is root and array in build.of
        ]
        if len(arrays) == 1 and len(arrays[0].sizes) > 1:
            return self._row_size(root), build.of[arrays[0]]
        unit = min((array.element.size for array in arrays), default=1)
        whole = Footprint()
        for array in arrays:
            own, scale = build.of[array], array.element.size // unit
            origin = build.polynomial(storage.origins[array])
            whole.lows = build.undominated([*whole.lows, *((low - origin) * scale for low in own.lows)], DOWN)
            highs = ((high - origin + 1) * scale - 1 for high in own.highs)
            whole.highs = build.undominated([*whole.highs, *highs], UP)
            whole.is_complete &= own.is_complete
            whole.is_tight &= own.is_tight
        return Polynomial.of(unit), whole

    def _stated(self, root: Region) -> Footprint | None:
        """Return the rows that an object has by its declaration, or by the user's word."""
        polynomial = self.footprints.polynomial
        if extent := self._extents.of(self._translation, root):
            return Footprint([polynomial(extent.first)], [polynomial(extent.end) - 1])
        length = root.shape[0] if root.shape else Const(1)
        if length is None and root.variable and root.variable.storage is syntax.Storage.AUTOMATIC:
            length = self._translation.declared_length(root.variable)
        return Footprint([Polynomial()], [polynomial(length) - 1]) if length else None
