"""Finds whether code writes every element of an array before it reads it.

What is sure to have been written is kept as sections: one interval of each dimension, with symbolic ends. A
loop sweeps the sections of its body into larger ones. This is the test of array privatisation (Tu and Padua,
1993).
"""

from __future__ import annotations

from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.inequalities import Inequalities
from lang.middle.ir import Array, Body, Const, Load, Loop, Place, Store

_Section = tuple[tuple[Polynomial, Polynomial], ...]  # the first and last subscript of each dimension
_MAX_SECTIONS = 64  # a bound on compile time; forgetting a section is safe


def filled_array(loop: Loop) -> Array | None:
    """Return the array, if all that the nest does is to store one constant to each of its elements."""
    indices, counts = [], []
    node: ir.Node = loop
    while isinstance(node, Loop) and len(node.body) == 1 and not node.carried:
        indices.append(node.index)
        counts.append(node.count)
        node = node.body[0]
    if not isinstance(node, Store) or node.guard is not None or not isinstance(node.value, Const):
        return None
    # A dimension of one element needs no loop.
    long = [pair for pair in zip(node.place.subscripts, node.place.sizes, strict=True) if pair[1] != Const(1)]
    return node.place.array if long == list(zip(indices, counts, strict=True)) else None


def is_written_before_read(array: Array, body: Body, affine: AffineAnalysis) -> bool:
    """Return whether one run of the body reads only elements that it has written itself."""
    return _Coverage(array, affine).covers_reads(body, [])


class _Coverage:
    def __init__(self, array: Array, affine: AffineAnalysis) -> None:
        self.array = array
        self.affine = affine
        self.prove = Inequalities(affine)

    def covers_reads(self, body: Body, written: list[_Section]) -> bool:
        """Return whether each load finds its element written, given what is written before the body."""
        for node in body:
            if isinstance(node, Load) and node.place.array is self.array:
                if not any(self._holds(section, node.place) for section in written):
                    return False
            elif isinstance(node, Loop) and self._reads(node):
                earlier_iterations = self._sweep(node, Polynomial.of(node.index))
                if not self.covers_reads(node.body, self._union(written, earlier_iterations)):
                    return False
            written = self._union(written, self._writes(node))
        return True

    def _reads(self, loop: Loop) -> bool:
        return any(isinstance(node, Load) and node.place.array is self.array for node in ir.walk(loop.body))

    def _holds(self, section: _Section, place: Place) -> bool:
        """Return whether the element is in the section. It is in the array, or else it is not read."""
        for (first, last), operand, size in zip(section, place.subscripts, place.sizes, strict=True):
            subscript = self.prove.exact(operand)
            if subscript is None:
                return False
            if not any(self.prove.is_at_most(first, limit) for limit in (Polynomial(), subscript)):
                return False
            if not any(self.prove.is_at_most(limit, last) for limit in (self.affine(size) - 1, subscript)):
                return False
        return True

    def _writes(self, node: ir.Node) -> list[_Section]:
        """Return the sections that the node is sure to write."""
        if isinstance(node, Store) and node.place.array is self.array and node.guard is None:
            subscripts = [found for found in map(self.prove.exact, node.place.subscripts) if found]
            if len(subscripts) == self.array.rank:
                return [tuple((subscript, subscript) for subscript in subscripts)]
        if isinstance(node, Loop) and node.count is not None and (count := self.prove.exact(node.count)):
            return self._sweep(node, count)
        return []

    def _sweep(self, loop: Loop, count: Polynomial) -> list[_Section]:
        """Return the sections that the first `count` iterations are sure to write."""
        if loop.keep_going is not None:
            return []
        each: list[_Section] = []
        for node in loop.body:
            each = self._union(each, self._writes(node))
        swept = (self._sweep_section(section, loop, count) for section in each)
        return [section for section in swept if section is not None]

    def _sweep_section(self, section: _Section, loop: Loop, count: Polynomial) -> _Section | None:
        """Return the section stretched along the dimension in which it moves, unless it leaves gaps."""
        runs = self.prove.least(count) >= 1
        moving = [
            at for at, ends in enumerate(section) if not all(self.affine.invariant(x, loop) for x in ends)
        ]
        if not moving:
            return section if runs else None
        at = moving[0]
        lower, upper = (self.affine.linear(end, loop) for end in section[at])
        if len(moving) > 1 or lower is None or upper is None or lower[1] != upper[1]:
            return None
        (first, stride), (last, _) = lower, upper
        step, width = stride.constant, (last - first + 1).constant
        # Where the pieces abut exactly, no iterations give an empty interval.
        if step is None or width is None or abs(step) > width or (abs(step) < width and not runs):
            return None
        travel = (count - 1) * step
        ends = (first, last + travel) if step > 0 else (first + travel, last)
        return (*section[:at], ends, *section[at + 1 :])

    def _union(self, sections: list[_Section], more: list[_Section]) -> list[_Section]:
        """Return both lists as one, with neighbours joined."""
        for section in more:
            apart = []
            for other in sections:
                if joined := self._join(section, other) or self._join(other, section):
                    section = joined
                else:
                    apart.append(other)
            sections = [*apart, section][-_MAX_SECTIONS:]
        return sections

    def _join(self, lower: _Section, upper: _Section) -> _Section | None:
        """Return the two as one section, if they differ in one dimension and `upper` goes on from `lower`."""
        differing = [at for at in range(len(lower)) if lower[at] != upper[at]]
        if len(differing) != 1:
            return None if differing else lower
        at = differing[0]
        (first, middle), (resumed, last) = lower[at], upper[at]
        if resumed != middle + 1:
            return None
        return (*lower[:at], (first, last), *lower[at + 1 :])
