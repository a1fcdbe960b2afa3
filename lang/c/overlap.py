"""Makes a linked function right when its pointers overlap.

The function is translated twice. The fast version keeps each pointer's array apart, as the kernel language
does. In the safe one they are all a single array, the whole of memory, so every dependence is assumed. A test
on entry chooses between them, as in LLVM's loop versioning. Where the bytes that a pointer reaches cannot be
bounded, there is only the safe version.
"""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

from lang.c import ctype, syntax
from lang.c.branching import only_if
from lang.c.builder import Builder
from lang.c.extents import Extents
from lang.c.footprints import DOWN, UP, Footprint, Footprints
from lang.c.polynomial import Polynomial
from lang.c.recover import recover
from lang.c.translate.kernel import Translation
from lang.c.translate.regions import Home, Region
from lang.c.tree import ZERO, Array, Block, Const, Expr, Set, Var
from lang.limits import MAX_ELEMENTS
from lang.signature import Role
from lang.types import I32


class _Reach(NamedTuple):
    """The addresses that the kernel may touch in one object, unless it is too long for them to be trusted."""

    start: Expr
    end: Expr
    slack: Expr | None = None  # negative if it is


def allow_overlaps(translation: Translation, fast: Block, extents: Extents, private: set[Region]) -> Block:
    """Return a body that is right for any pointers. No pointer can lead to the `private` globals."""
    span = translation.function.span
    used = list(translation.translator.memory.used)
    roots = [root for root in dict.fromkeys(each.root for each in used) if root not in private]
    pairs = [(a, b) for a, b in combinations(roots, 2) if _may_conflict(a, b, used)]
    if not pairs:
        return fast
    involved = dict.fromkeys(root for pair in pairs for root in pair)
    bounds = _Bounds(translation, fast, extents)
    reaches = {root: reach for root in involved if (reach := bounds.reach(root))}
    shared = _shared_arrays([each for each in used if each.root in involved])
    safe = recover(translation.again(shared), translation.result, span)
    if len(reaches) < len(involved):
        return safe
    build = bounds.footprints
    # Two stretches overlap if each starts before the other ends. Signs say so without any predicate register.
    signs = [reach.slack for reach in reaches.values() if reach.slack]
    for a, b in pairs:
        gaps = (reaches[a].start, reaches[b].end), (reaches[b].start, reaches[a].end)
        signs.append(build.op("&", *(build.op("-", *ends) for ends in gaps)))
    overlap = Var("overlap", I32, span)
    return (
        Set(overlap, _union(build, signs), span),
        # The fast version comes last, so that it need not keep the arguments for the other.
        only_if(build.op("<", overlap, ZERO), safe, span, is_unusual=True),
        only_if(build.op(">=", overlap, ZERO), fast, span),
    )


def _union(build: Builder, words: list[Expr]) -> Expr:
    """Return the `|` of the words, as a balanced tree."""
    half = len(words) // 2
    return build.op("|", _union(build, words[:half]), _union(build, words[half:])) if half else words[0]


def _may_conflict(a: Region, b: Region, used: list[Region]) -> bool:
    if a.home is b.home is Home.GLOBAL or any(root.variable and root.variable.is_restrict for root in (a, b)):
        return False
    for x in (each for each in used if each.root is a):
        for y in (each for each in used if each.root is b):
            if (x.is_written or y.is_written) and x.scalar.is_float == y.scalar.is_float:
                return True
    return False


def _shared_arrays(regions: list[Region]) -> dict[Region, Array]:
    """Return the array that stands for memory, whose element is the narrowest. Floats have their own."""
    shared = {}
    for name, is_float in (("memory", False), ("float memory", True)):
        group = [region for region in regions if region.scalar.is_float == is_float]
        if group:
            narrowest = min(group, key=lambda region: region.scalar.size)
            array = Array(f"<{name}>", narrowest.scalar.element, Role.IN, (None,), narrowest.span)
            shared.update(dict.fromkeys(group, array))
    return shared


class _Bounds:
    def __init__(self, translation: Translation, body: Block, extents: Extents) -> None:
        self._translation, self._extents = translation, extents
        self._storage = translation.translator.memory.storage
        self.footprints = Footprints(body, translation.function.span, assume_positive=False)

    def reach(self, root: Region) -> _Reach | None:
        build = self.footprints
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
